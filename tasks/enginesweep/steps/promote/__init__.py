"""The `promote` task, and the rollback: changing what is live, safely."""
