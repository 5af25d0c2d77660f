# `docker compose -f deploy/dask.yml up` runs examples/loans.py, with a Dask cluster for each of three parties.
# With EXAMPLE=descent it trains by hand, and with EXAMPLE=payments it runs a join. See docs/dask.md.

x-container: &container
  image: ${IMAGE:-spu-kernels}
  build:
    context: ..
    dockerfile: deploy/Dockerfile
    args:
      BASE_IMAGE: ${BASE_IMAGE:-python:3.12-slim}
      PIP_NO_INDEX: ${PIP_NO_INDEX:-0}
  environment:
    EXAMPLE: ${EXAMPLE:-loans}
    EPOCHS: ${EPOCHS:-10}
    ROWS: ${ROWS:-400000}
    FILES: ${FILES:-4}
    TIMEOUT: ${TIMEOUT:-30}
    DASK_SPU_KERNELS__PORTS: "7100:7103"
  init: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

x-worker: &worker
  <<: *container
  scale: ${WORKERS:-2}
  mem_limit: 1536m

services:
  alice:
    <<: *container
    command: sh start.sh alice --shares /shares --scheduler alice-scheduler:8786
    depends_on: [alice-worker]
    networks: [alice, parties]
    volumes:
      - alice-private:/private
      - alice-data:/data
      - alice-shares:/shares
      - alice-certificate:/certificates/alice
      - bob-certificate:/certificates/bob:ro
      - carol-certificate:/certificates/carol:ro
  alice-scheduler:
    <<: *container
    command: dask scheduler --host alice-scheduler --no-dashboard --dashboard-address 127.0.0.1:0
    networks: [alice]
  alice-worker:
    <<: *worker
    command: sh worker.sh alice-scheduler
    depends_on: [alice-scheduler]
    networks: [alice, parties]
    volumes: ["alice-data:/data:ro", "alice-shares:/shares"]
  bob:
    <<: *container
    command: sh start.sh bob --shares /shares --scheduler bob-scheduler:8786
    depends_on: [bob-worker]
    networks: [bob, parties]
    volumes:
      - bob-private:/private
      - bob-data:/data
      - bob-shares:/shares
      - alice-certificate:/certificates/alice:ro
      - bob-certificate:/certificates/bob
      - carol-certificate:/certificates/carol:ro
  bob-scheduler:
    <<: *container
    command: dask scheduler --host bob-scheduler --no-dashboard --dashboard-address 127.0.0.1:0
    networks: [bob]
  bob-worker:
    <<: *worker
    command: sh worker.sh bob-scheduler
    depends_on: [bob-scheduler]
    networks: [bob, parties]
    volumes: ["bob-data:/data:ro", "bob-shares:/shares"]
  carol:
    <<: *container
    command: sh start.sh carol --shares /shares --scheduler carol-scheduler:8786
    depends_on: [carol-worker]
    networks: [carol, parties]
    volumes:
      - carol-private:/private
      - carol-data:/data
      - carol-shares:/shares
      - alice-certificate:/certificates/alice:ro
      - bob-certificate:/certificates/bob:ro
      - carol-certificate:/certificates/carol
  carol-scheduler:
    <<: *container
    command: dask scheduler --host carol-scheduler --no-dashboard --dashboard-address 127.0.0.1:0
    networks: [carol]
  carol-worker:
    <<: *worker
    command: sh worker.sh carol-scheduler
    depends_on: [carol-scheduler]
    networks: [carol, parties]
    volumes: ["carol-data:/data:ro", "carol-shares:/shares"]

networks:
  parties: {internal: true}
  alice: {internal: true}
  bob: {internal: true}
  carol: {internal: true}

volumes:
  alice-private:
  alice-data:
  alice-shares:
  alice-certificate:
  bob-private:
  bob-data:
  bob-shares:
  bob-certificate:
  carol-private:
  carol-data:
  carol-shares:
  carol-certificate:
