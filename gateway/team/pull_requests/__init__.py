"""Reading and answering on the forge, and following a published pull request until it ends."""
