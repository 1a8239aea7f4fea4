"""What is the same on every chat platform: access, commands, cards and delivery."""
