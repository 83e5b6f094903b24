# The example job. From the repository's root:
#   docker build -f deploy/training/Dockerfile -t opmux-training .

ARG BASE_IMAGE=debian:12-slim

FROM ${BASE_IMAGE}
# Debian 12 has all three of the client's dependencies, and the client is pure Python.
RUN apt-get update \
 && DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends \
      python3-grpcio python3-numpy python3-protobuf \
 && apt-get clean \
 && rm -r /var/lib/apt/lists/*
COPY client/python/opmux /app/opmux
COPY deploy/training/train.py /app/
# Not the daemon's user: a job needs only its group, which whoever starts the container adds.
USER 65534:65534
ENTRYPOINT ["python3", "/app/train.py"]
