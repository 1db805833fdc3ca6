# shellcheck shell=bash
# The header that tests/rdma checks the bindings against. Its other tests need guest.sh.
apt-get install -y -qq --no-install-recommends libibverbs-dev >/dev/null
