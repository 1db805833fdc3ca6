"""Times `busmark compare` on a fleet of 1,000 reports, against its budget of 5 s and 500 MB.

The fleet is made from one saved report: each copy gets its own host name and slightly different
rates, and one node is half as fast. The comparison must name that node and no other.
"""

import argparse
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
MAX_SECONDS = 5
MAX_MEGABYTES = 500
ODD_HOST = "node7"


def write_fleet(template: str, nodes: int, folder: Path) -> None:
    chance = random.Random(1)
    for number in range(nodes):
        report = json.loads(template)
        report["host"] = report["system"]["host"] = host = f"node{number}"
        for test in report["tests"]:
            speed = chance.gauss(1, 0.005) * (0.5 if host == ODD_HOST else 1)
            for transfer in test["transfers"]:
                scale(transfer, speed)
        (folder / f"{host}.json").write_text(json.dumps(report, indent=2))


def scale(transfer: Any, speed: float) -> None:
    transfer["seconds"] = [seconds / speed for seconds in transfer["seconds"]]
    if transfer["gb_per_s"] is not None:
        transfer["gb_per_s"] *= speed


def compare(busmark: str, folder: Path) -> tuple[float, float]:
    """The seconds and the peak megabytes of one comparison."""
    start = time.perf_counter()
    command = [busmark, "compare", str(folder), "--format", "json"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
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
    parser.add_argument("--runs", type=int, default=5)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        write_fleet(arguments.report.read_text(), arguments.nodes, folder)
        size = sum(file.stat().st_size for file in folder.iterdir()) / 1e6
        runs = [compare(arguments.busmark, folder) for _ in range(arguments.runs)]
    seconds = statistics.median(seconds for seconds, _ in runs)
    megabytes = max(megabytes for _, megabytes in runs)
    met = "yes" if seconds <= MAX_SECONDS and megabytes <= MAX_MEGABYTES else "NO"
    print("| Reports | On disk | Time | Peak memory | Target | Met |")
    print("|---|---|---|---|---|---|")
    print(
        f"| {arguments.nodes} | {size:.0f} MB | {seconds:.2f} s | {megabytes:.0f} MB "
        f"| {MAX_SECONDS} s, {MAX_MEGABYTES} MB | {met} |"
    )


if __name__ == "__main__":
    main()
