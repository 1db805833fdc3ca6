#!/usr/bin/env python3
"""The fabric test: its time on five hosts, its inference on a model, and its cost at scale."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

REPOSITORY = Path(__file__).resolve().parent.parent
MOST_SECONDS = 20
MOST_ROUNDS = 8
MOST_CONTROL_BYTES = 200 * 10**6
MOST_HELD_BYTES = 10**9
PREFIX = "figures: "
FIVE_HOSTS = 'source "$0"; PATH=$1:$PATH; hosts 5; shape_all 400mbit; eval "$2"; check'
# Each fault, as a command of the tests' network, with the hosts that it gets rejected.
FAULTS = {
    "healthy": (":", []),
    "one slow sender": ("sends_at 3 13mbit", ["node3"]),
    "one dead pair": ("drops 2 oifname port4", ["node2", "node4"]),
}


def five_hosts(busmark: Path, fault: str, rejected: list[str]) -> float:
    """The seconds of a whole `check` on hosts in namespaces, with links of 400 Mb/s."""
    command = ["unshare", "--map-root-user", "--net", "--mount", "--uts", "--pid", "--kill-child"]
    command += ["--mount-proc", "bash", "-c", FIVE_HOSTS]
    command += [str(REPOSITORY / "tests/clusters/network.sh"), str(busmark.resolve().parent), fault]
    with tempfile.TemporaryDirectory() as folder:
        start = time.monotonic()
        subprocess.run(command, cwd=folder, check=True)
        seconds = time.monotonic() - start
        if Path(folder, "bad").read_text().split() != rejected:
            sys.exit(f"it should reject {rejected}:\n{Path(folder, 'node1.out').read_text()}")
    return seconds


def figures(test: str, **sizes: int) -> dict[str, int]:
    """Runs one of the library's tests at a larger size, and returns what it counted."""
    variables = {f"BUSMARK_MODEL_{name.upper()}": str(size) for name, size in sizes.items()}
    finished = subprocess.run(
        ["cargo", "test", "--lib", test, "--", "--nocapture"],
        cwd=REPOSITORY,
        env=os.environ | variables,
        stdout=subprocess.PIPE,
        text=True,
        check=False,
    )
    _, found, rest = finished.stdout.partition(PREFIX)
    if not found:
        sys.exit(f"{test} gave no figures:\n{finished.stdout}")
    counted: dict[str, int] = json.loads(rest.splitlines()[0])
    return counted


def row(what: str, value: float, most: float, unit: str = "") -> None:
    met = "yes" if value <= most else "NO"
    print(f"| {what} | {value:,.0f}{unit} | {most:,.0f}{unit} | {met} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", type=int, default=1200)
    parser.add_argument("--hosts", type=int, default=4096, help="the most hosts of a case")
    parser.add_argument("--ranks", type=int, default=4000)
    parser.add_argument("--busmark", type=Path, default=REPOSITORY / "target/release/busmark")
    sizes = parser.parse_args()

    print("| Figure | Measured | At most | Met |\n|---|---|---|---|")
    for name, (fault, rejected) in FAULTS.items():
        row(f"Five hosts, {name}", five_hosts(sizes.busmark, fault, rejected), MOST_SECONDS, " s")

    model = figures("every_planted_port_is_found", cases=sizes.cases, hosts=sizes.hosts)
    row(f"Bad ports that were missed, of {model['planted']:,}", model["missed"], 0)
    row("Other parts that were accused", model["accused"], 0)
    row("Rounds", model["rounds"], MOST_ROUNDS)

    cost = figures("rank_0_moves_and_holds_little", ranks=sizes.ranks)
    ranks = f"for {cost['ranks']:,} ranks"
    row(f"Control traffic {ranks}", cost["control_bytes"] / 1e6, MOST_CONTROL_BYTES / 1e6, " MB")
    row(f"Rank 0's memory {ranks}", cost["peak_bytes"] / 1e6, MOST_HELD_BYTES / 1e6, " MB")


if __name__ == "__main__":
    main()
