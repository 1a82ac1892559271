"""The `report` task: the HTML report, MLflow and the upload to NGC."""
