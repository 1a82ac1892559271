"""Readers: files that users write, as the typed data of `core`."""
