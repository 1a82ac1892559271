"""The `trial` task: building, serving, measuring and checking one candidate."""
