-- Who did what. `details` holds the words and arguments, and is all that forgetting takes away.
CREATE TABLE audit (
    id {serial},
    at {real} NOT NULL,
    kind TEXT NOT NULL,
    person TEXT,
    place TEXT,
    conversation TEXT,
    thread_id TEXT,
    run_id TEXT,
    call_id TEXT,
    name TEXT,
    outcome TEXT,
    details TEXT
);
CREATE INDEX audit_of_conversation ON audit (conversation);

-- What each place has used on each of its own days.
CREATE TABLE spending (
    place TEXT NOT NULL,
    day TEXT NOT NULL,
    tokens BIGINT NOT NULL,
    usd {real} NOT NULL,
    warned INTEGER NOT NULL DEFAULT 0,
    PRIMARY KEY (place, day)
);

-- Each has a timer of the kind `schedule`, under its id.
CREATE TABLE schedules (
    id TEXT PRIMARY KEY,
    scope TEXT NOT NULL,
    person TEXT NOT NULL,
    body TEXT NOT NULL
);
CREATE INDEX schedules_of_scope ON schedules (scope);
