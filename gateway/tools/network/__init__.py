"""Which hosts the agent may reach, and the proxies that enforce it."""
