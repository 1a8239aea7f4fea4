"""Where a conversation is, who may speak there, and which session it is bound to."""
