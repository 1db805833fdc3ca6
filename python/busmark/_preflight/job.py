"""The workers of a job, the nodes that they are on, and the GPUs that are the job's."""

from __future__ import annotations

import glob
import os
import socket
import sys
from dataclasses import dataclass
from pathlib import Path

from .._errors import InputError

MAX_WORKERS = 1 << 17
# The variables with a worker's rank and the number of workers, innermost launcher first.
LAUNCHERS = (
    ("RANK", "WORLD_SIZE"),
    ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),
    ("PMI_RANK", "PMI_SIZE"),
    ("SLURM_PROCID", "SLURM_STEP_NUM_TASKS"),
)
VISIBILITY_VARIABLES = (
    "CUDA_VISIBLE_DEVICES",
    "HIP_VISIBLE_DEVICES",
    "ROCR_VISIBLE_DEVICES",
    "GPU_DEVICE_ORDINAL",
)
GPU_DEVICE_FILES = ("/dev/nvidia[0-9]*", "/dev/dri/renderD*")


def has_process_group() -> bool:
    distributed = sys.modules.get("torch.distributed")
    return bool(distributed and distributed.is_available() and distributed.is_initialized())


def place_in_job() -> tuple[int, int]:
    """This worker's rank, and the number of workers."""
    if has_process_group():
        distributed = sys.modules["torch.distributed"]
        return distributed.get_rank(), distributed.get_world_size()
    for rank, size in LAUNCHERS:
        if rank in os.environ and size in os.environ:
            count = number_in(size, 1, MAX_WORKERS)
            return number_in(rank, 0, count - 1), count
    return 0, 1


def number_in(variable: str, least: int, most: int) -> int:
    text = os.environ[variable].strip()
    if not (text.isdecimal() and len(text) < 10 and least <= int(text) <= most):
        raise InputError(f"{variable} is {text!r}, and must be a number from {least} to {most}")
    return int(text)


@dataclass(frozen=True)
class Worker:
    rank: int
    host: str
    node_id: str
    """It is equal for the workers of one launcher on one host that may open the same GPUs."""
    visibility: dict[str, str]

    @staticmethod
    def of_this_process(rank: int) -> Worker:
        host, boot = socket.gethostname(), Path("/proc/sys/kernel/random/boot_id")
        # A scheduler may confine each task to its own GPU, which no other task can then check.
        files = sorted(file for pattern in GPU_DEVICE_FILES for file in glob.glob(pattern))
        parts = [
            host,
            boot.read_text().strip() if os.access(boot, os.R_OK) else "",
            os.environ.get("GROUP_RANK", ""),
            *(file for file in files if os.access(file, os.R_OK | os.W_OK)),
        ]
        visibility = {name: os.environ[name] for name in VISIBILITY_VARIABLES if name in os.environ}
        return Worker(rank, host, " ".join(parts), visibility)


@dataclass(frozen=True)
class Node:
    host: str
    leader: int
    """The rank of the worker that runs the check there."""
    visibility: dict[str, str]
    """The variables that show the binary the job's GPUs, and no others."""

    @property
    def gpu_counts(self) -> tuple[int, ...]:
        return tuple(len(gpus.split(",")) for gpus in self.visibility.values())


def group_into_nodes(workers: list[Worker]) -> list[Node]:
    """The nodes in the order of their first ranks."""
    groups: dict[str, list[Worker]] = {}
    for worker in sorted(workers, key=lambda one: one.rank):
        groups.setdefault(worker.node_id, []).append(worker)
    return [Node(group[0].host, group[0].rank, _visibility(group)) for group in groups.values()]


def _visibility(workers: list[Worker]) -> dict[str, str]:
    merged = {}
    for name in VISIBILITY_VARIABLES:
        lists = [one.visibility[name] for one in workers if name in one.visibility]
        if lists:
            gpus = (gpu.strip() for text in lists for gpu in text.split(","))
            # A runtime stops reading the list at an entry that names no GPU.
            named = [gpu for gpu in gpus if gpu and not gpu.startswith("-")]
            merged[name] = ",".join(dict.fromkeys(named)) or lists[0]
    # Several workers take one GPU each, by their local rank. A lone one may drive them all. HIP
    # reads this variable too, and both runtimes pass over the numbers beyond their last GPU.
    if not merged and len(workers) > 1:
        merged["CUDA_VISIBLE_DEVICES"] = ",".join(map(str, range(len(workers))))
    return merged
