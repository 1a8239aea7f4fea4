"""`gateway doctor`: finds what would go wrong, and names the remedy."""
