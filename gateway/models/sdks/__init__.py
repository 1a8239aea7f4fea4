"""A module per provider SDK, so that only the one in use is ever imported.

Each has `connect(endpoint)`, which gives a model and the function that closes its client.
"""
