"""The vocabulary as plain typed data. Imports nothing else of ours."""
