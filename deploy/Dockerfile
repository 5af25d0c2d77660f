# One party. The base needs Python 3.10 or later with its venv module.
ARG BASE_IMAGE=python:3.12-slim

FROM ${BASE_IMAGE} AS build
# 1 installs from deploy/wheels alone.
ARG PIP_NO_INDEX=0
COPY . /source
RUN python3 -m venv /opt/venv \
    && /opt/venv/bin/pip install --no-cache-dir --find-links /source/deploy/wheels "/source[demo]"

FROM ${BASE_IMAGE}
COPY --from=build /opt/venv /opt/venv
COPY deploy/cluster.toml deploy/start.sh examples/breast_cancer.py /app/
# A new volume takes its owner from the folder that it is mounted on.
RUN useradd --uid 10001 --create-home party \
    && install -d -o party -m 700 /private \
    && install -d -o party /certificates/alice /certificates/bob /certificates/carol
USER 10001
ENV PATH=/opt/venv/bin:$PATH NUMBA_CACHE_DIR=/home/party/numba PYTHONUNBUFFERED=1
WORKDIR /app
# Compiles the arithmetic once, and not in every container.
RUN spu-kernels run breast_cancer.py --epochs 2
CMD ["spu-kernels", "--help"]
