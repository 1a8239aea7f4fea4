"""Chat platforms, one folder each. Nothing here loads an SDK until its channel is made."""
