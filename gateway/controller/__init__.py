"""The AgentController: sessions, threads, the run loop and approvals. It knows no chat."""
