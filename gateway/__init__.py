"""The AgentController and the gateway around it."""
