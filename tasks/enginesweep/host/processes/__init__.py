"""Child processes: starting them, finding their ports, and ending them."""
