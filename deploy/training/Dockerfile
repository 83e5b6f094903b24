# The example job. From the repository's root:
#   docker build -f deploy/training/Dockerfile -t opmux-training .

ARG BASE_IMAGE=debian:12-slim

FROM ${BASE_IMAGE}
RUN apt-get update \
 && DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends \
      ca-certificates python3-venv \
 && apt-get clean \
 && rm -r /var/lib/apt/lists/*
# PyTorch's usual wheel brings several GB of CUDA, which the job does not use. To leave those out,
# set this to the index of PyTorch's CPU wheels.
ARG PIP_EXTRA_INDEX_URL
RUN python3 -m venv /opt/venv \
 && /opt/venv/bin/pip install --no-cache-dir gymnasium==1.4.0 torch==2.16.0
COPY client/python /tmp/client
RUN /opt/venv/bin/pip install --no-cache-dir /tmp/client && rm -r /tmp/client
COPY deploy/training/*.py /app/
# Not the daemon's user: a job needs only its group, which whoever starts the container adds.
USER 65534:65534
ENTRYPOINT ["/opt/venv/bin/python", "/app/train.py"]
