-- One row for each request that the agent has taken up. Forgetting blanks `name`, `title` and `error`.
CREATE TABLE runs (
    id TEXT PRIMARY KEY,  -- that of the message which began it
    started_at {real} NOT NULL,
    ended_at {real},
    day TEXT NOT NULL,  -- as in `spending`
    place TEXT NOT NULL,
    scope TEXT NOT NULL,
    thread_id TEXT NOT NULL,
    first_seq INTEGER NOT NULL DEFAULT 0,  -- of that message, unless a forgetting has renumbered it
    person TEXT,
    name TEXT,
    title TEXT,
    outcome TEXT NOT NULL,
    error TEXT,
    waited {real} NOT NULL DEFAULT 0,  -- seconds, for approval
    waiting_since {real},
    tokens BIGINT NOT NULL DEFAULT 0,
    usd {real} NOT NULL DEFAULT 0
);
CREATE INDEX runs_started ON runs (started_at);
CREATE INDEX runs_of_scope ON runs (scope, started_at);

-- What those who have decided a card are called.
CREATE TABLE deciders (person TEXT PRIMARY KEY, name TEXT NOT NULL);

CREATE INDEX spending_of_day ON spending (day);
CREATE INDEX audit_of_run ON audit (run_id) WHERE kind IN ('card', 'vote', 'decision');
CREATE INDEX audit_of_pull_requests ON audit (at) WHERE kind = 'pull_request';
