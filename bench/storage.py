#!/usr/bin/env python3
"""Direct reads and writes beside fio, and a file's routes to a GPU beside the disk's own rate.

It works in the folder that BUSMARK_BENCH_STORAGE names, or else in the current one.
"""

import json
import os
import tempfile
from collections.abc import Iterator
from functools import partial

from pairs import Bench, Comparison, if_installed, output_of

FOLDER = os.environ.get("BUSMARK_BENCH_STORAGE", ".")
ITERATIONS = 3
# The block size, the depth, and the size of an iteration.
SHAPES = [("4K", 1, "8M"), ("4K", 32, "32M"), ("128K", 8, "256M"), ("1M", 8, "256M")]


def rate(bench: Bench, transfer: str, block: str, size: str, *flags: str) -> float:
    arguments = ["--chunk", block, "--size", size, "--iterations", str(ITERATIONS), "--warmups=1"]
    report = bench.report("run", transfer, "--storage", FOLDER, *arguments, *flags)
    return float(report["tests"][0]["transfers"][0]["gb_per_s"])


def fio(doing: str, block: str, depth: int, size: str) -> float:
    """On a file that is written first and flushed, as busmark's is before each timed pass."""
    with tempfile.NamedTemporaryFile(dir=FOLDER) as file:
        job = ["fio", "--name=peer", f"--filename={file.name}", "--direct=1", f"--size={size}"]
        job += ["--ioengine=libaio", "--output-format=json"]
        # busmark's buffers are on huge pages, which makes large blocks much faster.
        job = ["env", "GLIBC_TUNABLES=glibc.malloc.hugetlb=1", *job]
        rates = []
        for _ in range(ITERATIONS):
            output_of([*job, "--rw=write", "--bs=1M", "--iodepth=8", "--end_fsync=1"])
            text = output_of([*job, f"--rw={doing}", f"--bs={block}", f"--iodepth={depth}"])
            rates.append(json.loads(text)["jobs"][0][doing]["bw_bytes"] / 1e9)
        return float(sorted(rates)[ITERATIONS // 2])


def comparisons(bench: Bench) -> Iterator[Comparison]:
    for block, depth, size in SHAPES:
        for doing, transfer in [("read", f"S0->F0:{depth}->C0"), ("write", f"C0->F0:{depth}->S0")]:
            ours = partial(rate, bench, transfer, block, size)
            peer = if_installed("fio", partial(fio, doing, block, depth, size))
            yield Comparison(f"Direct {doing}, {block} at depth {depth}", ours, "fio", peer, 0.97)
    if bench.report("topo")["system"]["gpus"]:
        disk = partial(rate, bench, "S0->F0->C0", "1M", "256M")
        ring = partial(rate, bench, "S0->F0->G0", "1M", "256M", "--file-route=ring")
        yield Comparison("File to GPU, by the ring", ring, "the same to host memory", disk, 0.9)


def main() -> None:
    bench = Bench(__doc__, default_pairs=5)
    bench.run(comparisons(bench))


if __name__ == "__main__":
    main()
