"""Keeps a thread within what its model can read."""
