"""Times `busmark compare` on a fleet of 1,000 hosts, and on 30 nights of it, against its budgets.

The fleet is made from one saved report: each copy gets its own host name and slightly different
rates. One node is half as fast, or in a history loses 1% a night through the second half of it.
The comparison must name that node and no other.
"""

import argparse
import datetime
import json
import os
import random
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parent.parent
# Seconds and megabytes.
FLEET_BUDGET = (5, 500)
HISTORY_BUDGET = (60, 1000)
ODD_HOST = "node7"
FIRST_NIGHT = datetime.date(2026, 6, 1)


def write_fleet(template: str, nodes: int, folder: Path, night: int, odd_speed: float) -> None:
    chance = random.Random(night)
    day = FIRST_NIGHT + datetime.timedelta(days=night)
    for number in range(nodes):
        report = json.loads(template)
        report["host"] = report["system"]["host"] = host = f"node{number}"
        report["started"] = f"{day}T02:00:00Z"
        speeds = [
            chance.gauss(1, 0.005) * (odd_speed if host == ODD_HOST else 1) for _ in report["tests"]
        ]
        for test, speed in zip(report["tests"], speeds, strict=True):
            for transfer in test["transfers"]:
                scale(transfer, speed)
        for path in report.get("check", {}).get("paths", []):
            if path["test"] is not None and path["gb_per_s"] is not None:
                path["gb_per_s"] *= speeds[path["test"]]
        (folder / f"{host}-{day}.json").write_text(json.dumps(report, indent=2))


def scale(transfer: Any, speed: float) -> None:
    transfer["seconds"] = [seconds / speed for seconds in transfer["seconds"]]
    if transfer["gb_per_s"] is not None:
        transfer["gb_per_s"] *= speed


def compare(command: list[str]) -> tuple[float, float]:
    """The seconds and the peak megabytes of one comparison."""
    start = time.perf_counter()
    with subprocess.Popen([*command, "--format", "json"], stdout=subprocess.PIPE) as process:
        assert process.stdout is not None
        output = process.stdout.read()
        _, _, usage = os.wait4(process.pid, 0)
    seconds = time.perf_counter() - start
    reports = json.loads(output)["comparison"]["reports"]
    outliers = [report["host"] for report in reports if report["status"] != "pass"]
    if outliers != [ODD_HOST]:
        sys.exit(f"the outliers are {outliers[:10]}, not {ODD_HOST}; does the report itself pass?")
    return seconds, usage.ru_maxrss * 1024 / 1e6


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("report", type=Path, help="a node's report, saved as JSON")
    parser.add_argument("--busmark", default=str(ROOT / "target/release/busmark"))
    parser.add_argument("--nodes", type=int, default=1000)
    parser.add_argument("--history", action="store_true", help="time --history on 30 nights")
    parser.add_argument("--runs", type=int, default=5)
    arguments = parser.parse_args()
    odd_speeds = [0.99 ** max(0, night - 14) for night in range(30)] if arguments.history else [0.5]
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for night, odd_speed in enumerate(odd_speeds):
            write_fleet(arguments.report.read_text(), arguments.nodes, folder, night, odd_speed)
        size = sum(file.stat().st_size for file in folder.iterdir()) / 1e6
        command = [arguments.busmark, "compare", *["--history"] * arguments.history, name]
        runs = [compare(command) for _ in range(arguments.runs)]
    seconds = statistics.median(seconds for seconds, _ in runs)
    megabytes = max(megabytes for _, megabytes in runs)
    max_seconds, max_megabytes = HISTORY_BUDGET if arguments.history else FLEET_BUDGET
    met = "yes" if seconds <= max_seconds and megabytes <= max_megabytes else "NO"
    print("| Reports | On disk | Time | Peak memory | Target | Met |")
    print("|---|---|---|---|---|---|")
    print(
        f"| {arguments.nodes * len(odd_speeds)} | {size:.0f} MB | {seconds:.2f} s "
        f"| {megabytes:.0f} MB | {max_seconds} s, {max_megabytes} MB | {met} |"
    )


if __name__ == "__main__":
    main()
