# enginesweep as a service. `enginesweep init` writes the .env that this file needs.
#
#   docker compose up --build --detach                    the servers and a cpu worker
#   docker compose --profile gpu up --build --detach      and a gpu worker on this host
#   docker compose up --build --detach worker-gpu         only that worker, on another host
#
# For workers on other hosts, set ENGINESWEEP_BIND in the server's .env and ENGINESWEEP_SERVER in
# theirs, both to the server's private address. See docs/guides/deployment.md.

x-shared: &shared
  AIRFLOW__CORE__EXECUTOR: CeleryExecutor
  AIRFLOW__CORE__DAGS_FOLDER: /opt/enginesweep/dags
  AIRFLOW__CORE__LOAD_EXAMPLES: "False"
  AIRFLOW__CORE__EXECUTION_API_SERVER_URL: http://${ENGINESWEEP_SERVER:-api-server}:8080/execution/
  AIRFLOW__API__BASE_URL: http://${ENGINESWEEP_SERVER:-${ENGINESWEEP_BIND:-127.0.0.1}}:8080
  AIRFLOW__API__SECRET_KEY: ${AIRFLOW_API_SECRET:?run enginesweep init}
  AIRFLOW__CELERY__BROKER_URL: redis://:${REDIS_PASSWORD:?run enginesweep init}@${ENGINESWEEP_SERVER:-redis}:6379/0
  # Not PostgreSQL, so that workers need neither a way to it nor its password.
  AIRFLOW__CELERY__RESULT_BACKEND: redis://:${REDIS_PASSWORD}@${ENGINESWEEP_SERVER:-redis}:6379/1
  # Two weeks. Redis hands a task out again after this long, even if it is still running.
  AIRFLOW__CELERY_BROKER_TRANSPORT_OPTIONS__VISIBILITY_TIMEOUT: "1209600"
  AIRFLOW__LOGGING__BASE_LOG_FOLDER: /var/log/airflow
  ENGINESWEEP_HOME: /var/lib/enginesweep
  ENGINESWEEP_CONFIGS: /configs
  ENGINESWEEP_STORE: s3://${STORE_BUCKET:-enginesweep}/store
  ENGINESWEEP_MLFLOW_URL: http://${ENGINESWEEP_SERVER:-${ENGINESWEEP_BIND:-127.0.0.1}}:5000
  MLFLOW_TRACKING_URI: http://${ENGINESWEEP_SERVER:-mlflow}:5000
  MLFLOW_DISABLE_TELEMETRY: "true"

x-store: &store
  # For Amazon's S3, set STORE_ENDPOINT to nothing, and STORE_BUCKET and the keys to yours.
  # With the keys set to nothing too, the containers use the role of their host.
  AWS_ENDPOINT_URL_S3: ${STORE_ENDPOINT-http://${ENGINESWEEP_SERVER:-store}:8333}
  AWS_ACCESS_KEY_ID: ${STORE_ACCESS_KEY?run enginesweep init}
  AWS_SECRET_ACCESS_KEY: ${STORE_SECRET_KEY?run enginesweep init}
  AWS_SESSION_TOKEN: ${STORE_SESSION_TOKEN:-}
  AWS_DEFAULT_REGION: ${AWS_REGION:-us-east-1}

x-volumes:
  - &configs ${ENGINESWEEP_CONFIGS:-.}:/configs
  - &no-secrets /dev/null:/configs/.env:ro
  - &logs logs:/var/log/airflow

x-health: &health
  interval: 30s
  timeout: 30s
  retries: 5
  start_period: 120s

x-ours: &ours
  build:
    context: ${ENGINESWEEP_SOURCE:-.}
    dockerfile: docker/cpu.Dockerfile
  user: ${ENGINESWEEP_UID:-50000}:0
  init: true
  restart: unless-stopped

x-server: &server
  <<: *ours
  environment: &server-environment
    <<: [*shared, *store]
    AIRFLOW__DATABASE__SQL_ALCHEMY_CONN: postgresql+psycopg://airflow:${POSTGRES_PASSWORD:?run enginesweep init}@postgres:5432/airflow
    AIRFLOW__CORE__FERNET_KEY: ${AIRFLOW_FERNET_KEY:?run enginesweep init}
    AIRFLOW__API_AUTH__JWT_SECRET: ${AIRFLOW_JWT_SECRET:?run enginesweep init}
    AIRFLOW__CORE__SIMPLE_AUTH_MANAGER_USERS: admin:admin
    AIRFLOW__CORE__SIMPLE_AUTH_MANAGER_PASSWORDS_FILE: /var/lib/enginesweep/passwords.json
    AIRFLOW__CORE__DAGS_ARE_PAUSED_AT_CREATION: "True"
    # Parsing all DAG files every 30 s, the default, keeps a third of a core busy.
    AIRFLOW__DAG_PROCESSOR__MIN_FILE_PROCESS_INTERVAL: "300"
    # Two weeks. A trial waits in its queue while the worker is busy, and its token lasts as long.
    AIRFLOW__SCHEDULER__TASK_QUEUED_TIMEOUT: "1209600"
    # Trials that wait for a busy queue count against both, and must not block the other queues.
    AIRFLOW__CORE__PARALLELISM: "1024"
    AIRFLOW__CORE__DEFAULT_POOL_TASK_SLOT_COUNT: "1024"
  volumes: [*configs, *no-secrets, *logs, "server:/var/lib/enginesweep"]
  depends_on:
    setup: {condition: service_completed_successfully}
    redis: {condition: service_healthy}

x-worker: &worker
  <<: *ours
  environment:
    <<: [*shared, *store]
    AIRFLOW__CELERY__EXTRA_CELERY_CONFIG: '{"include": ["enginesweep.airflow.preload"]}'
    # By default, half a minute without the API server ends a build that has taken hours.
    AIRFLOW__WORKERS__MAX_FAILED_HEARTBEATS: "60"
    # No inference server can read this home, so a promotion must be told where engines go.
    ENGINESWEEP_PRIVATE_HOME: "1"
    # From .env, if they are there.
    HF_TOKEN:
    FORGE_TOKEN:
    PROMETHEUS_TOKEN:
    HF_ENDPOINT:
    NGC_CLI_API_KEY:
    NGC_CLI_ORG:
    NGC_CLI_TEAM:
    AIRFLOW_CONN_AWS_DEFAULT:
    ENGINESWEEP_WEBHOOK_URL:
    ENGINESWEEP_QUOTA:
    ENGINESWEEP_MIN_FREE:
    ENGINESWEEP_STORE_WAIT_S:
    ENGINESWEEP_NEURON_PUBLISH:
    ENGINESWEEP_TENSORRT_LLM_SOURCE:
    ENGINESWEEP_MODEL_OPTIMIZER_PYTHON:
  healthcheck:
    <<: *health
    # Without Airflow's app, whose import would disturb a measurement.
    test: [CMD-SHELL, 'celery -b "$$AIRFLOW__CELERY__BROKER_URL" inspect ping -t 10 -d "celery@$$HOSTNAME"']
    interval: 120s

services:
  postgres:
    image: postgres:17
    restart: unless-stopped
    environment:
      POSTGRES_USER: airflow
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD}
      POSTGRES_DB: airflow
    volumes: [postgres:/var/lib/postgresql/data]
    healthcheck:
      <<: *health
      test: [CMD, pg_isready, -h, 127.0.0.1, -p, "5432", -U, airflow]

  redis:
    image: redis:8
    restart: unless-stopped
    command: [redis-server, --bind, 0.0.0.0, --port, "6379", --dir, /data, --appendonly, "yes",
              --requirepass, "${REDIS_PASSWORD}"]
    environment:
      REDISCLI_AUTH: ${REDIS_PASSWORD}
    ports: ["${ENGINESWEEP_BIND:-127.0.0.1}:6379:6379"]
    volumes: [redis:/data]
    healthcheck:
      <<: *health
      test: [CMD-SHELL, redis-cli -p 6379 ping | grep -q PONG]

  store:
    image: chrislusf/seaweedfs:4.18
    restart: unless-stopped
    # Only its S3 port asks for keys, so the others stay inside the container.
    command: [server, -dir=/data, -ip=127.0.0.1, -ip.bind=127.0.0.1, -master.telemetry=false,
              -master.volumeSizeLimitMB=1024, -volume.max=0,
              -s3, -s3.ip.bind=0.0.0.0, -s3.port=8333, -s3.port.iceberg=0]
    environment:
      # It also runs, unused, beside Amazon's S3. Without keys it would let everyone in.
      AWS_ACCESS_KEY_ID: ${STORE_ACCESS_KEY:-unused}
      AWS_SECRET_ACCESS_KEY: ${STORE_SECRET_KEY:-${REDIS_PASSWORD}}
    ports: ["${ENGINESWEEP_BIND:-127.0.0.1}:8333:8333"]
    volumes: [store:/data]
    healthcheck:
      <<: *health
      test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:8333/healthz"]

  setup:
    <<: *server
    command: [python, /opt/enginesweep/docker/setup.py]
    restart: "no"
    environment:
      <<: *server-environment
      ADMIN_PASSWORD: ${ADMIN_PASSWORD:?run enginesweep init}
    depends_on:
      postgres: {condition: service_healthy}
      store: {condition: service_healthy}

  mlflow:
    <<: *ours
    command: [mlflow, server, --host, 0.0.0.0, --port, "5000", --workers, "2",
              --artifacts-destination, "s3://${STORE_BUCKET:-enginesweep}/mlflow"]
    environment:
      <<: *store
      MLFLOW_BACKEND_STORE_URI: postgresql+psycopg://airflow:${POSTGRES_PASSWORD}@postgres:5432/mlflow
      MLFLOW_SERVER_ALLOWED_HOSTS: mlflow:5000,localhost:5000,127.0.0.1:5000,${ENGINESWEEP_BIND:-127.0.0.1}:5000
      MLFLOW_SERVER_CORS_ALLOWED_ORIGINS: http://${ENGINESWEEP_BIND:-127.0.0.1}:5000
      MLFLOW_SERVER_ENABLE_JOB_EXECUTION: "false"
      MLFLOW_DISABLE_TELEMETRY: "true"
    ports: ["${ENGINESWEEP_BIND:-127.0.0.1}:5000:5000"]
    depends_on:
      setup: {condition: service_completed_successfully}
    healthcheck:
      <<: *health
      test: [CMD, curl, -fsS, "http://127.0.0.1:5000/health"]

  api-server:
    <<: *server
    command: [airflow, api-server, --host, 0.0.0.0, --port, "8080"]
    ports: ["${ENGINESWEEP_BIND:-127.0.0.1}:8080:8080"]
    healthcheck:
      <<: *health
      test: [CMD, curl, -fsS, "http://127.0.0.1:8080/api/v2/monitor/health"]

  scheduler:
    <<: *server
    command: [airflow, scheduler, --skip-serve-logs]
    healthcheck:
      <<: *health
      test: [CMD, airflow, jobs, check, --job-type, SchedulerJob, --local]

  dag-processor:
    <<: *server
    command: [airflow, dag-processor]
    healthcheck:
      <<: *health
      test: [CMD, airflow, jobs, check, --job-type, DagProcessorJob, --local]

  # No task of ours defers. But without one, Airflow's first page shows a fault.
  triggerer:
    <<: *server
    command: [airflow, triggerer, --skip-serve-logs]
    healthcheck:
      <<: *health
      test: [CMD, airflow, jobs, check, --job-type, TriggererJob, --local]

  worker-cpu:
    <<: *worker
    command: [airflow, celery, worker, --queues, cpu, --concurrency, "${CPU_TASKS:-8}"]
    hostname: worker-cpu  # The ledger records where a promotion wrote its files.
    volumes: [*configs, *no-secrets, *logs, "worker-cpu:/var/lib/enginesweep"]
    depends_on:
      api-server: {condition: service_healthy}

  # These two depend on no service, so that they can start alone on another host.
  worker-gpu:
    <<: *worker
    profiles: [gpu]
    build:
      context: ${ENGINESWEEP_SOURCE:-.}
      dockerfile: docker/gpu.Dockerfile
      args: [TOOLCHAIN_IMAGE, TOOLCHAIN_GROUP, MODEL_OPTIMIZER_GIT]
    command: [airflow, celery, worker, --queues, gpu, --concurrency, "${GPU_TASKS:-1}"]
    hostname: ${ENGINESWEEP_WORKER:-worker-gpu}  # Airflow asks this name for the logs.
    ports: ["${ENGINESWEEP_WORKER_BIND:-127.0.0.1}:8793:8793"]
    volumes: [*configs, *no-secrets, *logs, "worker-gpu:/var/lib/enginesweep"]
    pid: host  # So that the processes which nvidia-smi names can be told from our own.
    ipc: host
    ulimits: {memlock: -1, stack: 67108864}
    deploy:
      resources:
        reservations:
          devices: [{driver: nvidia, count: all, capabilities: [gpu]}]

  worker-trn1:
    <<: *worker
    profiles: [trn1]
    build:
      context: ${ENGINESWEEP_SOURCE:-.}
      dockerfile: docker/trn1.Dockerfile
      args: [NEURON_IMAGE]
    command: [airflow, celery, worker, --queues, trn1, --concurrency, "${TRN1_TASKS:-1}"]
    hostname: ${ENGINESWEEP_WORKER:-worker-trn1}
    ports: ["${ENGINESWEEP_WORKER_BIND:-127.0.0.1}:8793:8793"]
    volumes: [*configs, *no-secrets, *logs, "worker-trn1:/var/lib/enginesweep"]
    pid: host
    ipc: host
    # Compose has no wildcard for /dev/neuron*, whose number goes with the instance type.
    privileged: true

volumes:
  postgres:
  redis:
  store:
  logs:
  server:
  worker-cpu:
  worker-gpu:
  worker-trn1:
