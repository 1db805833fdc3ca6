# shellcheck shell=bash
# The QEMU guest of tests/guest.
bash xtask/guest/prepare.sh "${CARGO_TARGET_DIR:-target}/guest"
