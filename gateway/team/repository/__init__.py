"""A checkout and a branch for each conversation, with the commands and tools that act on them."""

IDLE = "idle checkout"  # the kind of timer that removes a checkout's files; its key is a session's
