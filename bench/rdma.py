#!/usr/bin/env python3
"""NIC transfers beside perftest, from a host's first NIC to itself.

On a host without an RDMA NIC, it runs itself in the guest of `cargo xtask guest`, on soft-RoCE.
"""

import re
import shlex
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

from pairs import Bench, Comparison, if_installed, output_of
from pipe import KIB, MIB, free_port, serving

REQUESTS = {"64 KiB": 64 * KIB, "1 MiB": MIB}
TARGET = 0.9
GUEST_SECONDS = 1800
# Soft-RoCE under emulation is a thousand times slower than a NIC.
SOFTWARE_PAYLOAD, HARDWARE_PAYLOAD = 8 * MIB, 1024 * MIB
ITERATIONS = 3


def transfer(bench: Bench, size: int, *flags: str) -> Any:
    """On one queue pair, as the peer is."""
    report = bench.report("run", "C0->I0.0:1->C0", "--size", str(size), "--warmups", "0", *flags)
    return report["tests"][0]["transfers"][0]


def our_rate(bench: Bench, payload: int, request: int) -> float:
    flags = ["--nic-chunk", str(request), "--iterations", str(ITERATIONS)]
    return float(transfer(bench, payload, *flags)["gb_per_s"])


def perftest_flags(address: str) -> list[str]:
    """For the port and GID that busmark chose, which it gives as `rxe0:1 (GID 1, 192.0.2.1)`."""
    found = re.match(r"(.+):(\d+) \((?:GID (\d+))?", address)
    if found is None:
        sys.exit(f"{address} names no port")
    nic, port, gid = found.groups()
    return ["--ib-dev", nic, "--ib-port", port, *(["--gid-index", gid] if gid else [])]


def perftest_rate(flags: list[str], payload: int, request: int) -> float:
    """Its average. Its MB are 2^20 bytes."""
    port, count = free_port(), ITERATIONS * payload // request
    line = ["ib_write_bw", *flags, "--CPU-freq", "--port", str(port)]
    line += ["--size", str(request), "--iters", str(count)]
    with serving(line, port):
        rows = map(str.split, output_of([*line, "127.0.0.1"]).splitlines())
    return next(float(row[3]) for row in rows if row[:2] == [str(request), str(count)]) * MIB / 1e9


def comparisons(bench: Bench) -> Iterator[Comparison]:
    address = transfer(bench, KIB, "--iterations", "1")["shape"]["nic"]
    payload = SOFTWARE_PAYLOAD if address.startswith("rxe") else HARDWARE_PAYLOAD
    for label, request in REQUESTS.items():
        ours = partial(our_rate, bench, payload, request)
        peer = partial(perftest_rate, perftest_flags(address), payload, request)
        name = f"RDMA write, requests of {label}"
        yield Comparison(name, ours, "`ib_write_bw`", if_installed("ib_write_bw", peer), TARGET)


def run_in_guest(bench: Bench) -> int:
    scripts = Path(__file__).resolve().parent
    with tempfile.TemporaryDirectory() as job:
        shutil.copy(bench.busmark, f"{job}/busmark")
        for script in scripts.glob("*.py"):
            shutil.copy(script, job)
        line = ["python3", "rdma.py", "--busmark", "/job/busmark", "--pairs", str(bench.pairs)]
        Path(job, "job.sh").write_text(shlex.join([*line, *bench.only]), encoding="utf-8")
        boot = ["cargo", "xtask", "guest", "--job", job, "--timeout", str(GUEST_SECONDS)]
        return subprocess.run(boot, cwd=scripts.parent, check=False).returncode


def main() -> None:
    bench = Bench(__doc__, default_pairs=9)
    if not any(Path("/sys/class/infiniband").glob("*")):
        sys.exit(run_in_guest(bench))
    bench.run(comparisons(bench))


if __name__ == "__main__":
    main()
