-- The published pull requests that are followed. Each site has a timer of the kind `pull requests`.
CREATE TABLE pull_requests (
    site TEXT NOT NULL,
    branch TEXT NOT NULL,
    number BIGINT NOT NULL,
    scope TEXT NOT NULL,
    rounds INTEGER NOT NULL DEFAULT 0,  -- of news since a person last spoke
    body TEXT NOT NULL,
    PRIMARY KEY (site, branch, number)
);
CREATE INDEX pull_requests_of_scope ON pull_requests (scope);
