"""A repository's set-up: what prepares a checkout for its tests, run once and cached."""
