# DATA=/srv/speech docker compose -f deploy/compose.yaml run --rm job
#
# No port is published: the scheduler can be reached only from these containers.
name: dsense

x-dsense: &dsense
  image: dsense:0.1.0
  build: { context: .., dockerfile: deploy/Dockerfile }
  user: "${DSENSE_USER:-1000:1000}"
  init: true
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  volumes:
    - "${DATA:?set DATA to the folder that holds corpus/}:/data"
    - /tmp
  # Credentials for s3:// URLs. They are copied from your shell, if they are set there.
  environment:
    - AWS_ACCESS_KEY_ID
    - AWS_SECRET_ACCESS_KEY
    - AWS_SESSION_TOKEN
    - AWS_DEFAULT_REGION
    - AWS_ENDPOINT_URL
    - AWS_ENDPOINT_URL_S3

services:
  scheduler:
    <<: *dsense
    command: [dask, scheduler, --dashboard-address, "127.0.0.1:8787"]
    healthcheck:
      test: [CMD, python, -c, "import socket; socket.create_connection(('127.0.0.1', 8786))"]
      interval: 5s
  worker:
    <<: *dsense
    command: [dask, worker, "scheduler:8786", --nthreads, "1", --memory-limit, 2GB]
    depends_on: { scheduler: { condition: service_healthy } }
    deploy: { replicas: "${WORKERS:-2}" }
    restart: unless-stopped
  job:
    <<: *dsense
    command: [dsense, enhance, /data/corpus, /data/cleaned, --summary-dir, /data/summaries, --scheduler, "scheduler:8786"]
    depends_on: [worker]
