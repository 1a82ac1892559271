"""What the command line and the public Python functions both call."""
