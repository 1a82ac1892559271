"""Predicts the device time and the dollars of a run, for `plan` to show."""
