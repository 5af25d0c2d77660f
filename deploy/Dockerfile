# One party. The base needs Python 3.10 or later with its venv module.
ARG BASE_IMAGE=python:3.12-slim
FROM ${BASE_IMAGE}

# 1 installs from deploy/wheels alone.
ARG PIP_NO_INDEX=0
ENV PATH=/opt/venv/bin:$PATH NUMBA_CACHE_DIR=/home/party/numba PYTHONUNBUFFERED=1 EXAMPLE=breast_cancer
WORKDIR /app
CMD ["spu-kernels", "--help"]
COPY . /source

# A new volume takes its owner from the folder that it is mounted on. Running the examples compiles
# the modules and the arithmetic that they use once, and not in every container.
RUN useradd --uid 10001 --create-home party \
    && install -d -o party -m 700 /private /data /shares \
    && install -d -o party /certificates/alice /certificates/bob /certificates/carol /certificates/dave \
    && install -m 644 /source/deploy/*.toml /source/deploy/*.sh /source/examples/*.py . \
    && python3 -m venv /opt/venv \
    && pip install --no-cache-dir --no-compile --find-links /source/deploy/wheels "/source[demo,dask]" \
    && python -c "from spu_kernels.deploy.warming import warm_up; warm_up()" \
    && spu-kernels run breast_cancer.py \
    && spu-kernels run --protocol two_party breast_cancer.py --epochs 1 \
    && python loans.py --data /tmp/loans --write-sample alice bob --rows 20000 --files 1 \
    && spu-kernels run descent.py --data /tmp/loans --epochs 1 \
    && rm -r /tmp/loans \
    && chown -R party /home/party
USER 10001
