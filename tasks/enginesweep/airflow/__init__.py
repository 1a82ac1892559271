"""The Airflow side. With `dags/`, the only importer of Airflow."""
