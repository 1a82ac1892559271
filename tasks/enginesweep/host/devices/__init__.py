"""This worker's accelerators: detecting them, and leasing them to trials."""
