"""A web browser for the agent."""
