#!/usr/bin/env python3
"""The time of an all-reduce beside nccl-tests, whose all_reduce_perf must be built with MPI.

Two ranks pass for two hosts, which lets them share one GPU. They take turns on it, over loopback.
"""

import os
import shlex
from collections.abc import Iterator
from functools import partial

from pairs import Bench, Comparison, if_installed, output_of

PEER = "all_reduce_perf"
SETTINGS = {
    "NCCL_SOCKET_IFNAME": "lo",
    "NCCL_NET": "Socket",
    "NCCL_RAS_ENABLE": "0",
    "NCCL_TESTS_DEVICE": "0",
    # An environment without NCCL makes busmark take the system's, as the peer does.
    "VIRTUAL_ENV": os.devnull,
}
MPIRUN = (
    "mpirun --allow-run-as-root --bind-to none --mca btl self,vader --mca oob_tcp_if_include lo"
)


def microseconds(program: list[str], ranks: int, size: str) -> float:
    """Those of a call out of place."""
    command = shlex.join([*program, "-b", size, "-e", size])
    script = f"NCCL_HOSTID=$OMPI_COMM_WORLD_RANK exec {command}"
    lines = output_of([*MPIRUN.split(), "-np", str(ranks), "sh", "-c", script]).splitlines()
    return float(next(line for line in lines if " float " in line).split()[5])


def comparisons(bench: Bench) -> Iterator[Comparison]:
    for ranks, size in [(1, "8"), (1, "16M"), (1, "1G"), (2, "1M"), (2, "16M")]:
        ours = partial(microseconds, [bench.busmark, "as", PEER], ranks, size)
        peer = if_installed(PEER, partial(microseconds, [PEER], ranks, size))
        name = f"All-reduce of {size} on {ranks}"
        yield Comparison(name, ours, "nccl-tests", peer, 1.03, "µs", lower_is_better=True)


def main() -> None:
    os.environ.update(SETTINGS)
    bench = Bench(__doc__, default_pairs=3)
    bench.run(comparisons(bench))


if __name__ == "__main__":
    main()
