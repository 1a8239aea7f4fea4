"""What the agent knows of a team's ways: folders' instructions, skills and remembered facts."""
