"""What a run shows in the chat: answers, progress and files."""
