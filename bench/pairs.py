"""Runs busmark beside a peer in alternating pairs, and prints the ratios.

Machines are shared and drift, so only figures taken side by side can be compared.
"""

import argparse
import json
import os
import shutil
import statistics
import subprocess
import sys
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

Measure = Callable[[], float]
DEADLINE_SECONDS = 600


@dataclass(frozen=True)
class Comparison:
    """The median of busmark's figure over the peer's must reach `target`, or stay under it."""

    name: str
    ours: Measure
    peer_name: str
    peer: Measure | None
    target: float
    unit: str = "GB/s"
    lower_is_better: bool = False


class Bench:
    """The command line that every benchmark script shares."""

    def __init__(self, description: str | None, default_pairs: int) -> None:
        built = Path(__file__).resolve().parent.parent / "target/release/busmark"
        parser = argparse.ArgumentParser(description=description)
        parser.add_argument("--busmark", default=str(built), help="the binary to measure")
        parser.add_argument("--pairs", type=int, default=default_pairs)
        parser.add_argument("only", nargs="*", help="run comparisons whose name has one of these")
        arguments = parser.parse_args()
        self.busmark: str = arguments.busmark
        self.pairs: int = arguments.pairs
        self.only: list[str] = arguments.only
        if not os.access(self.busmark, os.X_OK):
            parser.error(f"{self.busmark} is missing: run `cargo build --release`")

    def report(self, *arguments: str) -> Any:
        """The JSON report of one busmark command, which must pass."""
        return json.loads(output_of([self.busmark, *arguments, "--format", "json"]))

    def wants(self, name: str) -> bool:
        return not self.only or any(word in name for word in self.only)

    def run(self, comparisons: Iterable[Comparison]) -> None:
        print("| Work | busmark | Peer | Its figure | Ratio (range) | Target | Met |")
        print("|---|---|---|---|---|---|---|")
        for comparison in comparisons:
            if self.wants(comparison.name):
                print("| " + " | ".join(compare(comparison, self.pairs)) + " |", flush=True)


def compare(comparison: Comparison, pairs: int) -> list[str]:
    """The cells of one row. Who goes first alternates, so that drift favours neither."""
    target = f"{'at most' if comparison.lower_is_better else 'at least'} {comparison.target:g}"
    ours: list[float] = []
    theirs: list[float] = []
    for pair in range(pairs):
        turns = [(ours, comparison.ours), (theirs, comparison.peer)]
        for figures, measure in turns if pair % 2 == 0 else reversed(turns):
            if measure is not None:
                figures.append(measure())
    start = [comparison.name, figure(ours, comparison.unit), comparison.peer_name]
    if not theirs:
        return [*start, "not installed", "", target, "unknown"]
    ratios = [a / b for a, b in zip(ours, theirs, strict=True)]
    ratio = statistics.median(ratios)
    met = ratio <= comparison.target if comparison.lower_is_better else ratio >= comparison.target
    spread = f"{ratio:.3f} ({min(ratios):.2f} to {max(ratios):.2f})"
    return [*start, figure(theirs, comparison.unit), spread, target, "yes" if met else "NO"]


def figure(samples: Sequence[float], unit: str) -> str:
    return f"{statistics.median(samples):.4g} {unit}"


def output_of(command: Sequence[str]) -> str:
    done = subprocess.run(
        command, capture_output=True, text=True, timeout=DEADLINE_SECONDS, check=False
    )
    if done.returncode != 0:
        sys.exit(f"{' '.join(command)} exited with {done.returncode}:\n{done.stdout}{done.stderr}")
    return done.stdout


def if_installed(program: str, measure: Measure) -> Measure | None:
    """Peers are looked for on PATH."""
    return measure if shutil.which(program) else None
