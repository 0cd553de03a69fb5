"""Simulations that are driven from outside, and lockstep among the programs that drive them."""
