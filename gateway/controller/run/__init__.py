"""Driving a run: claiming it, building prompts, calling the model and running tools."""
