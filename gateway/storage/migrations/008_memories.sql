-- The facts that `remember` has kept for each place.
CREATE TABLE memories (
    id TEXT NOT NULL,
    place TEXT NOT NULL,
    scope TEXT NOT NULL,  -- of the conversation that it came from
    person TEXT,  -- whose request it came from
    text TEXT NOT NULL,
    at {real} NOT NULL,
    PRIMARY KEY (id)
);
CREATE INDEX memories_of_place ON memories (place);
CREATE INDEX memories_of_scope ON memories (scope);
