"""The commands, each as a function that returns its report.

A slow path, a failed rule and damaged data are verdicts in the report, and raise nothing until
`Report.raise_for_status` is called. After `time_limit` seconds, a command is stopped and raises
`UnfinishedError` with its partial report.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING

from ._binary import execute
from ._flags import (
    CheckFlags,
    CollectiveFlags,
    DoctorFlags,
    MemtestFlags,
    RankFlags,
    RunFlags,
    check_seconds,
    to_flags,
)
from ._report import Report

if TYPE_CHECKING:
    from typing_extensions import Unpack


def check(*, time_limit: float | None = None, **flags: Unpack[CheckFlags]) -> Report:
    """Measures, verifies and judges every data path of this node."""
    return _call("check", CheckFlags.__annotations__, flags, time_limit)


def run(*transfers: str, time_limit: float | None = None, **flags: Unpack[RunFlags]) -> Report:
    """Measures and verifies these transfers, all at once, such as "C0->D0->G0"."""
    return _call("run", RunFlags.__annotations__, flags, time_limit, transfers)


def memtest(*, time_limit: float | None = None, **flags: Unpack[MemtestFlags]) -> Report:
    """Writes and checks all free memory of every GPU, or the memories of `memory`."""
    return _call("memtest", MemtestFlags.__annotations__, flags, time_limit)


def collective(
    *collectives: str, time_limit: float | None = None, **flags: Unpack[CollectiveFlags]
) -> Report:
    """Times and verifies these collectives of NCCL or RCCL, or by default "all-reduce"."""
    names = collectives or ["all-reduce"]
    return _call("collective", CollectiveFlags.__annotations__, flags, time_limit, names)


def doctor(*, time_limit: float | None = None, **flags: Unpack[DoctorFlags]) -> Report:
    """Judges this host's links, health and settings. It runs no load."""
    return _call("doctor", DoctorFlags.__annotations__, flags, time_limit)


def _call(
    command: str,
    known: Iterable[str],
    given: Mapping[str, object],
    time_limit: float | None,
    operands: Sequence[str] = (),
) -> Report:
    if time_limit is not None:
        check_seconds("time_limit", time_limit)
    arguments = [command, "--format=json", *to_flags(command, known, given)]
    # The child inherits the variables of srun or mpirun, but is none of their ranks.
    if "ranks" in known and all(given.get(name) is None for name in RankFlags.__annotations__):
        arguments.append("--local")
    if operands:
        arguments += ["--", *operands]
    return execute(arguments, time_limit).finished_report()
