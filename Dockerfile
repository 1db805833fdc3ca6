# An image with the busmark command, its Python package and rdma-core. This file has not been built.
#
#   docker build --tag busmark .
#   docker run --rm --gpus all --shm-size 1g --ulimit memlock=-1 busmark check
#
# NVIDIA's container toolkit brings the driver. For NCCL, or for AMD's runtime, give a BASE that has
# them, such as your training image. It must be based on Debian or Ubuntu, with glibc 2.31 or later.
ARG BASE=debian:bookworm-slim

FROM rust:1-bullseye AS build
RUN apt-get update && apt-get install --yes --no-install-recommends python3-pip
WORKDIR /source
COPY . .
RUN python3 -m pip wheel --no-deps --wheel-dir /wheels .

FROM ${BASE}
USER root
RUN apt-get update \
    && DEBIAN_FRONTEND=noninteractive apt-get install --yes --no-install-recommends \
        ibverbs-providers libibverbs1 python3-pip \
    && rm -rf /var/lib/apt/lists/*
COPY --from=build /wheels /wheels
RUN PIP_BREAK_SYSTEM_PACKAGES=1 python3 -m pip install --no-cache-dir --no-index /wheels/*.whl
ENV NVIDIA_DRIVER_CAPABILITIES=compute,utility
ENTRYPOINT ["busmark"]
CMD ["check"]
