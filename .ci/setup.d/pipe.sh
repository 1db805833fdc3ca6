#!/usr/bin/env bash
# What the tests of `busmark pipe` need: two MPIs (Open MPI brings UCX), and network namespaces.
set -euo pipefail

DEBIAN_FRONTEND=noninteractive apt-get install --yes --quiet --no-install-recommends \
    openmpi-bin mpich iproute2 util-linux
