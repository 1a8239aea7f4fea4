-- The open calls of each thread's run. Calls that a thread's body holds move here when it is saved.
CREATE TABLE calls (
    thread_id TEXT NOT NULL,
    position TEXT NOT NULL,  -- "2" is the reply's third call, and "2.0" the first of its subagent
    body TEXT NOT NULL,
    PRIMARY KEY (thread_id, position)
);
