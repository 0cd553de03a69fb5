"""The kernel's hot loops, in a subset of Python that Numba turns into a C-like library.

Only a process that finds no machine code in its cache imports this package.
"""
