"""A session in memory, and the unit of work through which it changes."""
