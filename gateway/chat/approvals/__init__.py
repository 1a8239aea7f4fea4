"""Cards: who may decide them, how they look, and what a decision does."""
