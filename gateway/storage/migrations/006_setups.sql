-- The set-up that was approved for a repository in a place.
CREATE TABLE setups (
    place TEXT NOT NULL,
    repository TEXT NOT NULL,  -- its URL, without credentials
    body TEXT NOT NULL,
    PRIMARY KEY (place, repository)
);
