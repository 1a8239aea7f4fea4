"""A checkout and a branch for each conversation, with `/diff`, `/undo` and `publish`."""
