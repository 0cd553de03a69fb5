"""Compiles the handlers of @aurora.compiled classes, so that they do what Python would or fail."""
