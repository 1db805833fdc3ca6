# Installs what tests/packaging needs. Source it as root from the repository's root.

apt-get install -y -qq --no-install-recommends \
  binutils chromium fish fonts-dejavu-core groff-base poppler-utils python3-jsonschema zsh >/dev/null

# Debian has promtool only in the server's package, and installing that would start the server.
if [[ ! -x target/prometheus/usr/bin/promtool ]]; then
  mkdir -p target/prometheus
  (cd target/prometheus && apt-get download -qq prometheus && dpkg -x ./*.deb . && rm ./*.deb)
fi
export PATH=$PATH:$PWD/target/prometheus/usr/bin

# Turns on the tests that build busmark anew, which take minutes.
export BUSMARK_TEST_BUILDS=1
