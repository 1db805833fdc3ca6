# Installs what tests/packaging needs. Source it as root from the repository's root.

apt-get install -y -qq --no-install-recommends \
  binutils chromium fish fonts-dejavu-core groff-base poppler-utils python3-jsonschema zsh >/dev/null

# Installing Prometheus and its node exporter would start them, so they are only unpacked.
if [[ ! -x target/prometheus/usr/bin/prometheus-node-exporter ]]; then
  mkdir -p target/prometheus
  (
    cd target/prometheus
    apt-get download -qq prometheus prometheus-node-exporter
    for package in ./*.deb; do dpkg -x "$package" .; done
    rm ./*.deb
  )
fi
export PATH=$PATH:$PWD/target/prometheus/usr/bin

# Turns on the tests that build busmark anew, which take minutes.
export BUSMARK_TEST_BUILDS=1
