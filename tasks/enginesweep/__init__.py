"""Airflow pipelines that keep an LLM deployment on its best inference engine."""
