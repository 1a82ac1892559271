"""The `report` task: the HTML report, MLflow, the upload to NGC, and following pull requests."""
