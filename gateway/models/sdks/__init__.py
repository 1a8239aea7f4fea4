"""A module per provider, so that only the SDK in use is ever imported.

Each has `connect(endpoint)`, which gives a model and the function that closes its client. It runs
in a thread, and may block. `compatible` holds what the servers that imitate OpenAI have in common.
"""
