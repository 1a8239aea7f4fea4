"""The controller's tables. Each module owns one, with all the SQL that touches it."""
