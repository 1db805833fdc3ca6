#!/usr/bin/env python3
"""`pipe` beside NetPIPE 3.7 (NPtcp, NPopenmpi), NetPIPE 5 (NPmpi) and iperf3, all on loopback."""

import functools
import json
import os
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from pairs import DEADLINE_SECONDS, Bench, Comparison, Measure, if_installed, output_of

KIB, MIB = 1 << 10, 1 << 20
SIZES = {"1 B": 1, "64 KiB": 64 * KIB, "1 MiB": MIB, "8 MiB": 8 * MIB}
MPIRUN = [
    *("mpirun.openmpi", "--allow-run-as-root", "-np", "2"),
    *("--mca", "pml", "ob1", "--mca", "btl", "self,vader", "--mca", "oob_tcp_if_include", "lo"),
]
INTEGRITY_REPEATS = 500
TRIAL_BYTES, TRIAL_MESSAGES = 200 * MIB, 100_000
LISTENING = "0A"


def command(bench: Bench, transport: str, *flags: str) -> list[str]:
    """Under the launcher, shared memory gets the same binding to cores as its peer."""
    launcher = [] if transport == "tcp" else MPIRUN
    return [*launcher, bench.busmark, "pipe", "--transport", transport, "--format", "json", *flags]


def one_size(bench: Bench, transport: str, size: int, *flags: str) -> Any:
    line = command(bench, transport, "--size", str(size), "--perturb", "0", *flags)
    return json.loads(output_of(line))["tests"][0]["transfers"][0]


def our_seconds(bench: Bench, transport: str, size: int, cache: str) -> float:
    transfer = one_size(bench, transport, size, "--cache", cache, "--iterations", "40")
    return float(transfer["percentiles"]["p50"])


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return int(probe.getsockname()[1])


@contextmanager
def serving(line: Sequence[str], port: int) -> Iterator[None]:
    """These servers take one client, so they cannot be probed by connecting."""
    server = subprocess.Popen(line, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    try:
        deadline = time.monotonic() + DEADLINE_SECONDS
        while not is_listening(port):
            if server.poll() is not None or time.monotonic() > deadline:
                sys.exit(f"{' '.join(line)} did not start")
            time.sleep(0.01)
        yield
    finally:
        server.kill()
        server.wait()


def is_listening(port: int) -> bool:
    rows = map(str.split, Path("/proc/net/tcp").read_text(encoding="ascii").splitlines())
    return any(row[1].endswith(f":{port:04X}") and row[3] == LISTENING for row in rows)


def first_row(line: Sequence[str]) -> list[str]:
    """Of the file that NetPIPE writes."""
    with tempfile.NamedTemporaryFile("r") as results:
        output_of([*line, "-o", results.name])
        return results.readline().split()


def netpipe3_seconds(program: str, size: int, cache: str) -> float:
    """Its best trial of three, where ours is the median. Its Mb are 2^20 bits."""
    flags = ["-l", str(size), "-u", str(size), "-p", "0", *(["-I"] if cache == "cold" else [])]
    if program == "NPtcp":
        port = free_port()
        line = [program, *flags, "-P", str(port)]
        with serving([*line, "-o", os.devnull], port):
            row = first_row([*line, "-h", "127.0.0.1"])
    else:
        row = first_row([*MPIRUN, program, *flags])
    return size * 8 / (float(row[1]) * MIB)


def stand_in_seconds(bench: Bench, size: int) -> float:
    """`as NPopenmpi`, which has small pages and takes its best trial, as the real one does."""
    flags = ["-l", str(size), "-u", str(size), "-p", "0"]
    row = first_row([*MPIRUN, bench.busmark, "as", "NPopenmpi", *flags])
    return size * 8 / (float(row[1]) * MIB)


def netpipe5(size: int, *flags: str) -> list[str]:
    return [*MPIRUN, "NPmpi", "--start", str(size), "--end", str(size), "--pert", "0", *flags]


def netpipe5_seconds(size: int, cache: str) -> float:
    """Its average. The rate has too few digits for small sizes, and the time for none."""
    # Left to itself, it repeats its first size as often as suits one byte.
    flags = ["--quick", "--repeats", str(min(TRIAL_BYTES // size, TRIAL_MESSAGES))]
    row = first_row(netpipe5(size, *flags, *(["--nocache"] if cache == "cold" else [])))
    return float(row[4]) / 1e6 if size < KIB else size * 8 / float(row[1]) / 1e9


def iperf3() -> float:
    port = free_port()
    with serving(["iperf3", "--server", "--bind", "127.0.0.1", "--port", str(port)], port):
        line = ["iperf3", "--client", "127.0.0.1", "--port", str(port), "--time", "1", "--json"]
        return float(json.loads(output_of(line))["end"]["sum_received"]["bits_per_second"]) / 8e9


def our_checked_rate(bench: Bench) -> float:
    """Over the whole process, launcher included. Untimed messages are checked but not counted."""
    start = time.monotonic()
    transfer = one_size(bench, "mpi", MIB, "--iterations", "400")
    return float(transfer["checked_bytes"]) / (time.monotonic() - start) / 1e9


def netpipe5_checked_rate() -> float:
    start = time.monotonic()
    row = first_row(netpipe5(MIB, "--integrity", "--repeats", str(INTEGRITY_REPEATS)))
    return 2 * int(row[0]) * int(row[2]) / (time.monotonic() - start) / 1e9


@functools.cache
def default_ladder(bench: Bench, transport: str) -> tuple[float, float]:
    """Seconds, and the megabytes of the largest process. One run is enough for both."""
    start = time.monotonic()
    process = subprocess.Popen(command(bench, transport), stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status != 0:
        sys.exit(f"the default ladder failed on {transport}")
    return time.monotonic() - start, usage.ru_maxrss * KIB / 1e6


def ladder_figure(bench: Bench, transport: str, index: int) -> float:
    return default_ladder(bench, transport)[index]


def as_figure(size: int, seconds: Measure) -> Measure:
    return lambda: seconds() * 1e6 if size == 1 else size / seconds() / 1e9


def ping_pongs(bench: Bench, cache: str) -> Iterator[Comparison]:
    peers: list[tuple[str, str, Callable[[int, str], float]]] = [
        ("tcp", "NPtcp", partial(netpipe3_seconds, "NPtcp")),
        ("mpi", "NPopenmpi", partial(netpipe3_seconds, "NPopenmpi")),
        ("mpi", "NPmpi", netpipe5_seconds),
        ("shm", "NPmpi", netpipe5_seconds),
    ]
    for transport, program, seconds in peers:
        for label, size in SIZES.items():
            ours = as_figure(size, partial(our_seconds, bench, transport, size, cache))
            peer = if_installed(program, as_figure(size, partial(seconds, size, cache)))
            name = f"{transport}, {cache}, {label}"
            if size == 1:
                yield Comparison(name, ours, program, peer, 1.05, "µs", lower_is_better=True)
            else:
                yield Comparison(name, ours, program, peer, 0.97)


def on_small_pages(bench: Bench) -> Iterator[Comparison]:
    for label, size in SIZES.items():
        if size > 1:
            ours = as_figure(size, partial(stand_in_seconds, bench, size))
            theirs = as_figure(size, partial(netpipe3_seconds, "NPopenmpi", size, "warm"))
            peer = if_installed("NPopenmpi", theirs)
            yield Comparison(f"`as NPopenmpi`, {label}", ours, "NPopenmpi", peer, 0.97)


def comparisons(bench: Bench) -> Iterator[Comparison]:
    def streamed() -> float:
        """In writes of iperf3's size."""
        flags = ["--mode", "stream", "--iterations", "100"]
        return float(one_size(bench, "tcp", 128 * KIB, *flags)["gb_per_s"])

    yield from ping_pongs(bench, "warm")
    yield from ping_pongs(bench, "cold")
    yield from on_small_pages(bench)
    yield Comparison("tcp, stream", streamed, "iperf3", if_installed("iperf3", iperf3), 1)
    checked, peer = partial(our_checked_rate, bench), if_installed("NPmpi", netpipe5_checked_rate)
    yield Comparison("mpi, checked by the wall clock", checked, "NPmpi `--integrity`", peer, 4)
    for transport in ("tcp", "shm", "mpi"):
        for index, (what, ceiling, unit) in enumerate([("time", 20, "s"), ("memory", 200, "MB")]):
            name = f"{transport}, default ladder, {what}"
            ours = partial(ladder_figure, bench, transport, index)
            limit = partial(float, ceiling)
            yield Comparison(name, ours, "ceiling", limit, 1, unit, lower_is_better=True)


def main() -> None:
    bench = Bench(__doc__, default_pairs=15)
    print(bench.report("pipe", "--dry-run")["system"]["cpu_model"] + "\n")
    bench.run(comparisons(bench))


if __name__ == "__main__":
    main()
