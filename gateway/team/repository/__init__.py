"""A checkout and a branch for each conversation, with the commands and tools that act on them."""
