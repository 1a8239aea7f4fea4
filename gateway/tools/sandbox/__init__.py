"""Runs commands confined, so that they see and change only what they are given."""
