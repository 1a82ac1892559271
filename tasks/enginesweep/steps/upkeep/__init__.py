"""The work between runs: pruning, polling the Hub, and starting a config folder."""
