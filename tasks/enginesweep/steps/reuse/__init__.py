"""Reusing the results of a sweep's earlier runs."""
