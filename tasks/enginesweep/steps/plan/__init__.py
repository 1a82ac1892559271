"""The `plan` task: checking a sweep, and pinning all that its run depends on."""
