"""Advances work units through simulated time. Knows nothing of sockets."""
