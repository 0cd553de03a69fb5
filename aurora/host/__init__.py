"""What cores run on: ZeroMQ, keys, SQLite and processes, or a seeded simulation of them."""
