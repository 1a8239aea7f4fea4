"""A row for each run, which the report and the web chat's Activity view are made from."""
