"""The two halves of a client, as cores that do no I/O: a supervisor, and the worker that runs models."""
