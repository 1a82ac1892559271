"""Choosing the candidate that a slot tries."""
