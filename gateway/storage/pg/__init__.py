"""PostgreSQL. This package needs the `postgres` extra, so it is imported only for such a URL."""
