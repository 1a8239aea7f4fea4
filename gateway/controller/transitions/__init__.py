"""The changes of state that a thread goes through. Each works inside a unit of work."""
