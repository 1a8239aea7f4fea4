-- Times are Unix seconds. A `body` is JSON: one of our own records, in which a later release may
-- add a field with a default but never changes the meaning of one.

CREATE TABLE meta (key TEXT PRIMARY KEY, value TEXT NOT NULL);
INSERT INTO meta (key, value) VALUES ('schema', '0'), ('probe', '');

CREATE TABLE timers (
    kind TEXT NOT NULL,
    key TEXT NOT NULL,
    due_at {real} NOT NULL,
    detail TEXT NOT NULL,
    PRIMARY KEY (kind, key)
);
CREATE INDEX timers_due ON timers (due_at);

CREATE TABLE sessions (
    key TEXT PRIMARY KEY,
    thread_id TEXT,
    body TEXT NOT NULL
);

-- The body holds the mode, the grants and the current run with its calls.
CREATE TABLE threads (
    id TEXT PRIMARY KEY,
    resource_id TEXT NOT NULL,
    parent_id TEXT,  -- set on a subagent's thread
    busy_session TEXT,  -- set while there is work that waits for nobody
    updated_at {real} NOT NULL,
    body TEXT NOT NULL
);
CREATE INDEX threads_of_resource ON threads (resource_id);
CREATE INDEX threads_of_parent ON threads (parent_id) WHERE parent_id IS NOT NULL;
CREATE INDEX threads_busy ON threads (busy_session) WHERE busy_session IS NOT NULL;

CREATE TABLE messages (
    thread_id TEXT NOT NULL,
    seq INTEGER NOT NULL,
    body TEXT NOT NULL,
    PRIMARY KEY (thread_id, seq)
);

CREATE TABLE inputs (
    id {serial},
    thread_id TEXT NOT NULL,
    body TEXT NOT NULL
);
CREATE INDEX inputs_of_thread ON inputs (thread_id, id);

-- The id of everything that has arrived, so that a second copy has no effect.
CREATE TABLE receipts (key TEXT PRIMARY KEY, at {real} NOT NULL);

-- How listeners in other processes hear of a change. Empty on SQLite.
CREATE TABLE events (
    session TEXT NOT NULL,
    seq INTEGER NOT NULL,
    thread_id TEXT,
    at {real} NOT NULL,
    type TEXT NOT NULL,
    body TEXT NOT NULL,
    PRIMARY KEY (session, seq)
);

CREATE TABLE conversations (
    key TEXT PRIMARY KEY,
    channel TEXT NOT NULL,
    room TEXT NOT NULL,
    thread TEXT NOT NULL,
    direct INTEGER NOT NULL,
    resource_id TEXT NOT NULL,
    scope TEXT,
    thread_id TEXT,
    last_message TEXT,  -- catching up starts after it
    unread INTEGER NOT NULL,  -- what was said there before the bot was called has yet to be quoted
    active_at {real} NOT NULL
);
CREATE INDEX conversations_active ON conversations (channel, active_at);
CREATE INDEX conversations_of_room ON conversations (channel, room);

-- Words that start no turn, kept as background for the next one.
CREATE TABLE asides (
    id {serial},
    conversation TEXT NOT NULL,
    person TEXT NOT NULL,
    at {real} NOT NULL,
    body TEXT NOT NULL
);
CREATE INDEX asides_of_conversation ON asides (conversation, id);

-- What a chat should show (`body`) and what it does show (`shown`). A row goes once it is final.
CREATE TABLE posts (
    id {serial},
    conversation TEXT NOT NULL,
    key TEXT NOT NULL,
    body TEXT NOT NULL,
    file {blob},
    version INTEGER NOT NULL DEFAULT 1,
    due INTEGER NOT NULL DEFAULT 1,
    shown TEXT NOT NULL DEFAULT '{{}}',
    shown_at {real},
    UNIQUE (conversation, key)
);
CREATE INDEX posts_due ON posts (conversation, id) WHERE due = 1;

-- When a room that was told to wait, or an allowance for progress edits, is free again.
CREATE TABLE pauses (name TEXT PRIMARY KEY, until {real} NOT NULL);

-- The cards that wait: how a button or a short code finds its call.
CREATE TABLE cards (
    id TEXT PRIMARY KEY,
    call_id TEXT NOT NULL,
    conversation TEXT NOT NULL,
    copy TEXT,  -- the conversation that shows a copy
    copy_place TEXT,
    resource_id TEXT NOT NULL,
    scope TEXT,
    thread_id TEXT NOT NULL,
    kind TEXT NOT NULL,
    summary TEXT NOT NULL,
    asked_by TEXT NOT NULL,
    since {real} NOT NULL
);
CREATE INDEX cards_of_conversation ON cards (conversation);
CREATE INDEX cards_of_copy ON cards (copy_place) WHERE copy_place IS NOT NULL;

-- People let in by `gateway pair`, and the codes that strangers were given.
CREATE TABLE members (
    person TEXT PRIMARY KEY,
    name TEXT NOT NULL,
    approver INTEGER NOT NULL,
    since {real} NOT NULL
);
CREATE TABLE pairings (
    person TEXT PRIMARY KEY,
    code TEXT NOT NULL UNIQUE,
    name TEXT NOT NULL,
    expires_at {real} NOT NULL
);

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
