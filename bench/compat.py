#!/usr/bin/env python3
"""busmark standing in for nvbandwidth and bandwidthTest, beside the real ones on PATH.

Prints the ratios of their rates and times, and then every difference in their text (standard output
and error together) once numbers and versions are masked.
"""

import difflib
import itertools
import os
import re
import shutil
import sys
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from pairs import Bench, Comparison, Measure, output_of

RATE_TARGET = 0.97
TIME_TARGET = 0.5
SMALL = "-b 8 --loopCount 2"
RATED_BANDWIDTH_TESTS = [
    "--csv",
    "--csv --wc --htod --dtoh",
    "--csv --memory=pageable --htod --dtoh",
]
OTHER_LAYOUTS = [
    f"nvbandwidth {SMALL} --json --verbose -p host_to_device device_local",
    f"nvbandwidth {SMALL} --verbose --perfFormatter -t 0 2 18 device_local_copy",
    "bandwidthTest",
    "bandwidthTest --htod --wc --device=all --mode=range --start=5000 --end=15000 --increment=5000",
    "bandwidthTest --dtod --csv mode=shmoo memory=pinned",
]


@dataclass(frozen=True)
class Run:
    text: str
    seconds: float


@dataclass
class Command:
    """One run gives many figures, so each figure takes the next run that it has not yet read."""

    words: list[str]
    runs: list[Run] = field(default_factory=list)

    def run(self, number: int) -> Run:
        while len(self.runs) <= number:
            start = time.monotonic()
            text = output_of(["sh", "-c", 'exec "$@" 2>&1', "sh", *self.words])
            self.runs.append(Run(text, time.monotonic() - start))
        return self.runs[number]

    def measure(self, read: Callable[[Run], float]) -> Measure:
        numbers = itertools.count()
        return lambda: read(self.run(next(numbers)))


class Pair:
    """One command line, for the stand-in and for the real tool."""

    def __init__(self, bench: Bench, line: str) -> None:
        self.line = line
        self.ours = Command([bench.busmark, "as", *line.split()])
        self.theirs = Command(line.split())

    def differences(self) -> list[str]:
        theirs, ours = (masked(side.run(0).text) for side in (self.theirs, self.ours))
        return list(difflib.unified_diff(theirs, ours, self.line, "busmark", lineterm="", n=1))

    def rates(self, pattern: str) -> Iterator[Comparison]:
        """`pattern` finds each rate's name and value."""

        def found(run: Run) -> dict[str, str]:
            return dict(re.findall(pattern, run.text, re.MULTILINE))

        def rate(side: Command, name: str) -> Measure:
            return side.measure(lambda run: float(found(run)[name]))

        for name in found(self.theirs.run(0)):
            ours, theirs = rate(self.ours, name), rate(self.theirs, name)
            yield Comparison(name, ours, self.theirs.words[0], theirs, RATE_TARGET)


def masked(text: str) -> list[str]:
    """A number takes the padding that aligns it along, so that a column's end still counts."""
    text = re.sub(r"^(.*(?:Git version:|git_version\" :)).*$", r"\1", text, flags=re.MULTILINE)
    text = re.sub(r" {2,}\d+\.\d+", lambda cell: "#".rjust(len(cell[0])), text)
    return re.sub(r"\d+(\.\d+)*", "#", text).splitlines()


def is_real(bench: Bench, tool: str) -> bool:
    path = shutil.which(tool)
    if path is None or os.path.samefile(path, bench.busmark):
        print(f"The real {tool} is not on PATH, so nothing is known of its stand-in.\n")
        return False
    return True


def comparisons(pairs: dict[str, Pair]) -> Iterator[Comparison]:
    if suite := pairs.get("nvbandwidth"):
        ours, theirs = (
            side.measure(lambda run: run.seconds) for side in (suite.ours, suite.theirs)
        )
        yield Comparison(
            "Whole suite", ours, "nvbandwidth", theirs, TIME_TARGET, "s", lower_is_better=True
        )
        yield from suite.rates(r"^SUM (?!\S*latency)(\S+) (\S+)")
    for flags in RATED_BANDWIDTH_TESTS:
        if pair := pairs.get(f"bandwidthTest {flags}"):
            yield from pair.rates(r"^bandwidthTest-(\S+), Bandwidth = (\S+)")


def main() -> None:
    bench = Bench(__doc__, default_pairs=3)
    tools = [tool for tool in ("nvbandwidth", "bandwidthTest") if is_real(bench, tool)]
    rated = ["nvbandwidth", *(f"bandwidthTest {flags}" for flags in RATED_BANDWIDTH_TESTS)]
    lines = [line for line in rated + OTHER_LAYOUTS if line.split()[0] in tools]
    pairs = {line: Pair(bench, line) for line in lines}
    if not pairs:
        sys.exit(1)
    bench.run(comparisons(pairs))
    print()
    for pair in pairs.values():
        print("\n".join(pair.differences()) or f"Same text: {pair.line}", flush=True)


if __name__ == "__main__":
    main()
