#!/usr/bin/env python3
"""What planning the NIC presets for 128 ranks of 8 NICs costs one rank, on made-up hosts."""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from pairs import Bench

RANKS = 128
NICS = 8
MOST_SECONDS = 5.0
MOST_BYTES = 10**9
ALL_PAIRS = RANKS * NICS * (RANKS * NICS - 1)
TRANSFERS = {
    "nic-a2a": ALL_PAIRS - RANKS * NICS * (NICS - 1),
    "nic-p2p": ALL_PAIRS,
    "nic-rings": RANKS * NICS,
}


def made_up_report() -> str:
    """A host with two NUMA nodes, and a GPU beside each NIC."""
    port = {"number": 1, "state": "ACTIVE", "gbit_per_s": 400}
    nodes = [
        {"id": n, "cpus": list(range(48 * n, 48 * n + 48)), "cores": 48, "memory_allowed": True}
        for n in range(2)
    ]
    gpus = [{"ordinal": n, "memory_bytes": 80 << 30, "nearest_nics": [n]} for n in range(NICS)]
    nics = [{"name": f"mlx5_{n}", "ports": [port]} for n in range(NICS)]
    system = {"host": "node", "numa_nodes": nodes, "gpus": gpus, "nics": nics}
    return json.dumps({"schema": 1, "status": "pass", "tests": [], "system": system})


def plan(busmark: str, preset: str, hosts: Path) -> tuple[float, float, int]:
    """The seconds, the CPU seconds and the peak resident bytes of one dry run."""
    command = [busmark, "preset", preset, "--dry-run", "--format", "json"]
    command += ["--ranks", str(RANKS), "--hosts-like", str(hosts)]
    with tempfile.TemporaryFile() as output:
        start = time.monotonic()
        _, status, usage = os.wait4(subprocess.Popen(command, stdout=output).pid, 0)
        seconds = time.monotonic() - start
        output.seek(0)
        if status != 0 or f"make {TRANSFERS[preset]} transfers".encode() not in output.read():
            sys.exit(f"{' '.join(command)} did not plan {TRANSFERS[preset]} transfers")
    return seconds, usage.ru_utime + usage.ru_stime, usage.ru_maxrss << 10


def main() -> None:
    bench = Bench(__doc__, default_pairs=5)
    print("| Preset | Transfers | Seconds | CPU seconds | Peak memory | Target | Met |")
    print("|---|---|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        hosts = Path(folder) / "node.json"
        hosts.write_text(made_up_report())
        for preset in filter(bench.wants, TRANSFERS):
            runs = [plan(bench.busmark, preset, hosts) for _ in range(bench.pairs)]
            seconds = statistics.median(run[0] for run in runs)
            busy = statistics.median(run[1] for run in runs)
            peak = max(run[2] for run in runs)
            met = "yes" if seconds <= MOST_SECONDS and peak <= MOST_BYTES else "NO"
            figures = f"{TRANSFERS[preset]:,} | {seconds:.2f} | {busy:.2f} | {peak / 1e6:.0f} MB"
            target = f"{MOST_SECONDS:g} s, {MOST_BYTES / 1e9:g} GB"
            print(f"| `{preset}` | {figures} | {target} | {met} |", flush=True)


if __name__ == "__main__":
    main()
