"""What makes the manual in docs/: its generated tables, and a hook for its site."""
