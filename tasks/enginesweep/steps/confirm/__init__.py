"""The `select` and `confirm` tasks: deciding whether the leader replaces the champion."""
