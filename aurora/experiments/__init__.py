"""Sweeps: many independent runs of one function."""
