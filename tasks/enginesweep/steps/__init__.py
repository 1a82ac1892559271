"""What each task does, as plain functions. Every one is safe to repeat."""
