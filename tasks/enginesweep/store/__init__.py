"""The truth about every run: records written once, coordinated by create-if-absent alone."""
