"""What a team adds to the chat layer: repositories, budgets, schedules and the audit trail."""
