"""The `compare` command: ranking sweeps, runs and benchmark sheets together."""
