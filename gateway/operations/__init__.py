"""What an operator does to the stored data: read it out, back it up, and remove it."""
