"""The way out: from a stored notice to the posts that show it."""
