# From the repository's root:
#   docker build -f deploy/Dockerfile -t opmux .
#   docker build -f deploy/Dockerfile -t opmux:cuda --target cuda .
#   docker build -f deploy/Dockerfile --target package --output build/package .

# Debian 12, or an image made from it: the packages below have that release's names.
ARG BASE_IMAGE=debian:12-slim

FROM ${BASE_IMAGE} AS build
RUN apt-get update \
 && DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends \
      ccache cmake dpkg-dev file g++ libabsl-dev libboost-dev libc-ares-dev \
      libcivetweb-dev libcli11-dev libcurl4-openssl-dev libgrpc++-dev libhwy-dev \
      libprotobuf-dev libre2-dev libsleef-dev libspdlog-dev libssl-dev libtbb-dev mold \
      ninja-build opencl-c-headers pkg-config prometheus-cpp-dev protobuf-compiler \
      protobuf-compiler-grpc rapidjson-dev zlib1g-dev
COPY . /src
RUN --mount=type=cache,target=/ccache \
    export CCACHE_DIR=/ccache \
 && cmake -S /src -B /build -G Ninja -DOPMUX_TESTS=OFF \
 && cmake --build /build --parallel "$(nproc)" --target opmuxd opmux \
 && cpack --config /build/CPackConfig.cmake -B /out \
 && rm -r /build /out/_CPack_Packages

FROM scratch AS package
COPY --from=build /out/ /

# Installed from the .deb, so that the list of libraries is the linker's and cannot go stale.
FROM ${BASE_IMAGE} AS runtime
# A fixed id, by which other containers join the group that may open the sockets.
RUN groupadd --gid 7470 opmux \
 && useradd --uid 7470 --gid opmux --home-dir /nonexistent --shell /usr/sbin/nologin opmux \
 && install -d -o opmux -g opmux /run/opmux
# Copied, though it costs 2 MB: buildah's cache ignores what a mount holds, and keeps an old daemon.
COPY --from=build /out/*.deb /tmp/
RUN apt-get update \
 && DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends /tmp/opmux_*.deb \
 && apt-get clean \
 && rm -r /tmp/opmux_*.deb /var/lib/apt/lists/*
# Calls over TCP need credentials, which an image cannot bring, so they are off until asked for.
# OPMUX_ADDRESS is for the health check: the Unix socket needs no certificate.
ENV OPMUX_LISTEN=unix:/run/opmux/grpc.sock \
    OPMUX_MEMORY_SOCKET=/run/opmux/memory.sock \
    OPMUX_METRICS=0.0.0.0:7471 \
    OPMUX_LOG_FORMAT=json \
    OPMUX_ADDRESS=unix:/run/opmux/grpc.sock
USER 7470:7470
EXPOSE 7470 7471
HEALTHCHECK --interval=10s --timeout=6s --start-period=30s CMD ["opmux", "health", "--timeout=5"]
ENTRYPOINT ["opmuxd"]

# The daemon is not linked against CUDA. It opens libcuda, which NVIDIA's container toolkit mounts
# from the host, and NVRTC and cuBLAS, which come from NVIDIA's wheels: their CUDA images hold
# several other large libraries and are not Debian. CUDA 12 serves on drivers for 12 and for 13.
FROM ${BASE_IMAGE} AS cuda-libraries
ARG CUDA_WHEELS="nvidia-cublas-cu12==12.8.4.1 nvidia-cuda-nvrtc-cu12==12.8.93"
RUN apt-get update \
 && DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends \
      ca-certificates python3-pip
RUN pip install --no-cache-dir --no-deps --only-binary :all: --target /wheels ${CUDA_WHEELS} \
 && mkdir -p /cuda/lib \
 && cd /wheels \
 && mv nvidia/*/lib/libcublas.so.* nvidia/*/lib/libcublasLt.so.* \
       nvidia/*/lib/libnvrtc.so.* nvidia/*/lib/libnvrtc-builtins.so.* /cuda/lib \
 && find . -iname 'license*.txt' -exec cp --parents {} /cuda \;

FROM runtime AS cuda
COPY --from=cuda-libraries /cuda /opt/cuda
# `cuda` in place of `auto`, so that a container without its card fails instead of being slow.
# GKE mounts the driver in /usr/local/nvidia.
ENV LD_LIBRARY_PATH=/opt/cuda/lib:/usr/local/nvidia/lib64 \
    NVIDIA_DRIVER_CAPABILITIES=compute,utility \
    OPMUX_DEVICES=cuda

# Last, and so the default.
FROM runtime AS cpu
