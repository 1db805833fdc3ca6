#!/usr/bin/env python3
"""Transfers beside nvbandwidth, BabelStream (cuda-stream) and likwid-bench, with checking on."""

import functools
import json
import os
import re
import shutil
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator
from functools import partial

from pairs import Bench, Comparison, Measure, if_installed, output_of

GIB = 1 << 30
PCIE_5_X16 = 63.0


def rate(bench: Bench, transfer: str, *flags: str) -> float:
    report = bench.report("run", transfer, "--size", str(GIB), *flags)
    return float(report["tests"][0]["transfers"][0]["gb_per_s"])


def limit(bench: Bench, transfer: str) -> float:
    report = bench.report("run", transfer, "--iterations", "1")
    return float(report["tests"][0]["transfers"][0]["limit"]["gb_per_s"])


def nvbandwidth(case: str) -> float:
    text = output_of(
        ["nvbandwidth", "--testcase", case, "--bufferSize", "1024", "--loopCount", "4"]
    )
    return float(re.findall(r"^SUM \S+ (\S+)", text, re.MULTILINE)[0])


def babelstream_add() -> float:
    """Its best time, where ours is the median. It counts three bytes for each of payload."""
    text = output_of(["cuda-stream", "--arraysize", str(GIB // 8), "--numtimes", "20"])
    return float(re.findall(r"^Add\s+(\S+)", text, re.MULTILINE)[0]) / 3e3


def likwid(kernel: str, threads: int) -> float:
    """It counts a copy's bytes twice, and divides the working set among its buffers."""
    buffers = 2 if "copy" in kernel else 1
    workgroup = f"N:{buffers * GIB // 1000}kB:{threads}"
    text = output_of(["likwid-bench", "-t", kernel, "-w", workgroup, "-i", "8"])
    return float(re.findall(r"^MByte/s:\s+(\S+)", text, re.MULTILINE)[0]) / 1e3 / buffers


@functools.cache
def best_likwid_kernel(family: str, threads: int) -> str:
    """The `cl` kernels touch one word of each cache line, so they move no whole buffer."""
    with open("/proc/cpuinfo", encoding="utf-8") as cpuinfo:
        has_avx512 = "avx512f" in cpuinfo.read()
    listed = re.findall(rf"^({family}\w*) ", output_of(["likwid-bench", "-a"]), re.MULTILINE)
    kernels = [kernel for kernel in listed if has_avx512 or "512" not in kernel]
    return str(max(kernels, key=lambda kernel: likwid_or_zero(kernel, threads)))


def likwid_or_zero(kernel: str, threads: int) -> float:
    """A kernel dies on a CPU that lacks its instructions."""
    try:
        return likwid(kernel, threads)
    except SystemExit:
        return 0.0


def whole_process(bench: Bench) -> tuple[float, float]:
    """Seconds, and megabytes of host memory at the peak."""
    start = time.monotonic()
    command = [bench.busmark, "run", "G0->G0->G0", "--size", str(GIB)]
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status != 0:
        sys.exit(f"{' '.join(command)} failed")
    return time.monotonic() - start, usage.ru_maxrss * 1024 / 1e6


def seven_copies(bench: Bench) -> float:
    test = bench.report("run", *["C0->D0->G0"] * 7, "--size", "64M")["tests"][0]
    if not any(note["code"] == "serialized" for note in test["notes"]):
        print(f"seven copies got no serialized note: {json.dumps(test['notes'])}", file=sys.stderr)
    return float(test["aggregate_gb_per_s"])


def proof_rate(bench: Bench) -> float:
    """Of poisoning and checking a host buffer: the time that checking adds to a whole process."""

    def seconds(verify: str) -> float:
        start = time.monotonic()
        rate(bench, "N->C0->C0", "--verify", verify, "--warmups", "0", "--iterations", "20")
        return time.monotonic() - start

    # An unchecked run still fills once.
    return (19 + 20) * GIB / (seconds("every") - seconds("off")) / 1e9


def memory_rate(bench: Bench) -> float:
    """Of writing a buffer once and reading it once, with every core."""
    return statistics.harmonic_mean([rate(bench, "N->C0->C0"), rate(bench, "C0->C0->N")])


def gpu_comparisons(bench: Bench) -> Iterator[Comparison]:
    def ours(transfer: str, *flags: str) -> partial[float]:
        return partial(rate, bench, transfer, *flags)

    def beside_nvbandwidth(name: str, transfer: str, case: str) -> Comparison:
        peer = if_installed("nvbandwidth", partial(nvbandwidth, case))
        return Comparison(name, ours(transfer), f"nvbandwidth `{case}`", peer, 0.99)

    copy = "G0->G0->G0"
    yield Comparison("GPU copy", ours(copy), "the driver's copy", ours("G0->D0->G0"), 0.99)
    yield beside_nvbandwidth("GPU copy", copy, "device_local_copy")
    for name, transfer, share in [
        ("GPU read", "G0->G0->N", 0.94),
        ("GPU write", "N->G0->G0", 0.96),
    ]:
        theoretical = functools.cache(partial(limit, bench, transfer))
        yield Comparison(name, ours(transfer), "theoretical", theoretical, share)
    add = if_installed("cuda-stream", babelstream_add)
    yield Comparison("GPU add", ours("G0G0->G0->G0"), "BabelStream", add, 0.99)
    yield Comparison("GPU copy, 4 blocks", ours("G0->G0:4->G0"), "floor", lambda: 190, 1)
    unchecked = ours(copy, "--verify", "off")
    yield Comparison("GPU copy, checked", ours(copy), "`--verify off`", unchecked, 0.99)
    yield beside_nvbandwidth("Link to GPU, DMA", "P0->D0->G0", "host_to_device_memcpy_ce")
    yield beside_nvbandwidth("Link from GPU, DMA", "G0->D0->P0", "device_to_host_memcpy_ce")
    yield beside_nvbandwidth("Link to GPU, kernel", "P0->G0->G0", "host_to_device_memcpy_sm")
    yield beside_nvbandwidth("Link from GPU, kernel", "G0->G0->P0", "device_to_host_memcpy_sm")
    ceilings: list[tuple[str, Measure, float, str]] = [
        ("Link, seven copies at once", partial(seven_copies, bench), PCIE_5_X16, "GB/s"),
        ("Whole process, time", lambda: whole_process(bench)[0], 0.7, "s"),
        ("Whole process, host memory", lambda: whole_process(bench)[1], 300, "MB"),
    ]
    for name, measure, ceiling, unit in ceilings:
        peer = partial(float, ceiling)
        yield Comparison(name, measure, "ceiling", peer, 1, unit, lower_is_better=True)


def cpu_comparisons(bench: Bench) -> Iterator[Comparison]:
    works = [
        ("copy", "C0", "C0", "copy"),
        ("read", "C0", "N", "load"),
        ("write", "N", "C0", "store"),
    ]
    for work, source, destination, family in works:
        for threads in sorted({1, len(os.sched_getaffinity(0))}):
            name = f"CPU {work}, {threads} thread{'s' * (threads > 1)}"
            if not bench.wants(name):
                continue
            kernel = best_likwid_kernel(family, threads) if shutil.which("likwid-bench") else family
            ours = partial(rate, bench, f"{source}->C0:{threads}->{destination}")
            peer = if_installed("likwid-bench", partial(likwid, kernel, threads))
            yield Comparison(name, ours, f"likwid-bench `{kernel}`", peer, 1)
    proof, memory = partial(proof_rate, bench), partial(memory_rate, bench)
    yield Comparison("CPU filling and checking", proof, "its own write and read", memory, 0.9)


def main() -> None:
    bench = Bench(__doc__, default_pairs=5)
    system = bench.report("run", "C0->C0->N", "--dry-run")["system"]
    print(", ".join([system["cpu_model"], *(gpu["name"] for gpu in system["gpus"])]) + "\n")
    on_gpu = gpu_comparisons(bench) if system["gpus"] else iter(())
    bench.run(comparison for each in (on_gpu, cpu_comparisons(bench)) for comparison in each)


if __name__ == "__main__":
    main()
