# Airflow's servers, MLflow and the cpu worker. llama.cpp is fetched on first use.
FROM python:3.11-slim
COPY . /opt/enginesweep
RUN sh /opt/enginesweep/docker/install.sh server,celery,sagemaker,kubernetes,parquet
ENV HOME=/var/lib/enginesweep USER=enginesweep AIRFLOW_HOME=/tmp/airflow PATH=/opt/venv/bin:$PATH
WORKDIR /var/lib/enginesweep
