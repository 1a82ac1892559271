"""Pure functions from trials to a decision."""
