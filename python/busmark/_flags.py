"""Keyword arguments, and the flags that they stand for. `busmark COMMAND --help` explains each."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping, Sequence
from datetime import timedelta
from typing import Literal, TypedDict, Union

from ._errors import InputError

Size = Union[int, str]
"""Bytes, or a text such as "64M"."""
Time = Union[float, str, timedelta]
"""Seconds, or a text such as "20m"."""
File = Union[str, "os.PathLike[str]"]
Names = Union[str, Sequence[str]]
Numbers = Union[int, str, Sequence[int]]

# These flags take one list. The others are repeated for each value.
NUMBER_LISTS = ("gpus", "cu_mask")


class OutputFlags(TypedDict, total=False):
    output: File | Sequence[File] | None
    label: Mapping[str, object] | None


class RankFlags(TypedDict, total=False):
    ranks: int | None
    listen: str | None
    connect: str | None


class CommonFlags(OutputFlags, total=False):
    gpus: Numbers | None
    size: Size | None
    timeout: Time | None
    seed: int | None
    dry_run: bool


class IterationFlags(CommonFlags, total=False):
    iterations: int | None
    warmups: int | None


class TransferFlags(IterationFlags, total=False):
    duration: Time | None
    verify: Literal["every", "last", "off"] | None
    pattern: str | None
    pages: Literal["huge", "small"] | None
    nics: Names | None
    nic_port: int | None
    gid_index: int | None
    gid_subnet: str | None
    roce_version: Literal[1, 2] | None
    gid_ipv6: bool
    pkey: int | str | None
    ack_timeout: int | None
    nic_chunk: Size | None
    mtu: Size | None
    service_level: int | None
    traffic_class: int | None
    relaxed_ordering: Literal["on", "off"] | None
    storage: File | Sequence[File] | None
    overwrite_storage: bool
    write_limit: Size | None


class PreflightFlags(TransferFlags, total=False):
    profile: File | None
    expect_gpus: int | None
    only: Names | None
    skip: Names | None
    waive: Names | None
    strict: bool
    explain: bool
    transport: Names | None
    nccl_lib: File | None
    bad_hosts: File | None
    good_hosts: File | None


class CheckFlags(PreflightFlags, RankFlags, total=False):
    pass


class RunFlags(TransferFlags, RankFlags, total=False):
    file: File | None
    offset: Size | None
    sub_iterations: int | None
    cache_hint: str | None
    unroll: int | None
    block_size: int | None
    word_size: int | None
    wave_order: str | None
    cu_mask: Numbers | None
    single_launch: bool
    chunk: Size | None
    shared_memory: Size | None
    hsa: bool
    file_route: str | None


class MemtestFlags(CommonFlags, RankFlags, total=False):
    memory: Names | None
    level: Literal["quick", "march", "full"] | None
    duration: Time | None


class CollectiveFlags(IterationFlags, RankFlags, total=False):
    type: Names | None
    op: Names | None
    placement: Names | None
    root: int | None
    group_by: str | None
    floor: float | None
    nccl_lib: File | None


class DoctorFlags(OutputFlags, total=False):
    all: bool
    sysroot: File | None
    capture: File | None
    device: Names | None


def to_flags(function: str, known: Iterable[str], given: Mapping[str, object]) -> list[str]:
    """A value is joined to its flag by `=`, so that it can never be taken for another flag."""
    unknown = sorted(given.keys() - known)
    if unknown:
        raise InputError(
            f"{function}() has no argument {unknown[0]!r}; it takes {', '.join(sorted(known))}"
        )
    flags = []
    for name, value in given.items():
        flag = "--" + name.replace("_", "-")
        if value is True:
            flags.append(flag)
        elif value is not None and value is not False:
            flags += [f"{flag}={word}" for word in _words(name, value)]
    return flags


def _words(name: str, value: object) -> list[str]:
    if isinstance(value, Mapping):
        return [f"{key}={one}" for key, one in value.items()]
    if isinstance(value, (str, bytes)) or not isinstance(value, Iterable):
        return [_word(name, value)]
    words = [_word(name, one) for one in value]
    # Leaving the flag out would turn "no GPU" into "all GPUs".
    if not words and name in ("gpus", "cu_mask", "only", "memory", "nics"):
        raise InputError(f"{name} is empty; give None for the default")
    return [",".join(words)] if name in NUMBER_LISTS else words


def _word(name: str, value: object) -> str:
    if isinstance(value, timedelta):
        return str(value.total_seconds())
    if isinstance(value, (str, bytes, os.PathLike)):
        return os.fsdecode(value)
    if hasattr(value, "__float__"):
        return str(value)
    raise InputError(f"{name} cannot be a {type(value).__name__}")


def check_seconds(name: str, value: float) -> None:
    """For the times that the package itself keeps. They have the binary's limit of a year."""
    if not isinstance(value, (int, float)) or not 0 < value <= 365 * 86400:
        raise InputError(f"{name} is {value!r}, and must be seconds, above 0 and up to a year")
