"""Reads request logs: JSON Lines, CSV or Parquet, also compressed."""
