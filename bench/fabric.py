#!/usr/bin/env python3
"""The inference of the fabric test on a model with noise, and what many ranks cost rank 0."""

import argparse
import json
import os
import subprocess
import sys
from pathlib import Path

MOST_ROUNDS = 8
MOST_CONTROL_BYTES = 200 * 10**6
MOST_HELD_BYTES = 10**9
PREFIX = "figures: "


def figures(test: str, **sizes: int) -> dict[str, int]:
    """Runs one of the library's tests at a larger size, and returns what it counted."""
    variables = {f"BUSMARK_MODEL_{name.upper()}": str(size) for name, size in sizes.items()}
    finished = subprocess.run(
        ["cargo", "test", "--lib", test, "--", "--nocapture"],
        cwd=Path(__file__).parent.parent,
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
    sizes = parser.parse_args()

    model = figures("every_planted_port_is_found", cases=sizes.cases, hosts=sizes.hosts)
    print(f"{model['cases']:,} cases of 3 to {sizes.hosts:,} hosts, {model['planted']:,} bad ports\n")
    print("| Figure | Measured | At most | Met |\n|---|---|---|---|")
    row("Bad ports that were missed", model["missed"], 0)
    row("Other parts that were accused", model["accused"], 0)
    row("Rounds", model["rounds"], MOST_ROUNDS)

    cost = figures("rank_0_moves_and_holds_little", ranks=sizes.ranks)
    ranks = f"for {cost['ranks']:,} ranks"
    row(f"Control traffic {ranks}", cost["control_bytes"] / 1e6, MOST_CONTROL_BYTES / 1e6, " MB")
    row(f"Rank 0's memory {ranks}", cost["peak_bytes"] / 1e6, MOST_HELD_BYTES / 1e6, " MB")


if __name__ == "__main__":
    main()
