"""Measures, verifies and explains the data paths of a GPU node or cluster.

Each function runs the busmark binary as a child process, so that a hung GPU cannot take the caller
with it. Keyword arguments are the command's flags.

    report = busmark.check(size="64M")
    print(report.status, report.culprits)
"""

from ._binary import find_binary
from ._commands import check, collective, doctor, memtest, run
from ._errors import (
    BinaryNotFoundError,
    BusmarkError,
    CorruptDataError,
    InputError,
    PreflightError,
    UnfinishedError,
    VerdictError,
)
from ._preflight import preflight
from ._preflight.result import PreflightResult
from ._preflight.store import Store
from ._report import Culprit, Report, Status, Untested

__all__ = [
    "BinaryNotFoundError",
    "BusmarkError",
    "CorruptDataError",
    "Culprit",
    "InputError",
    "PreflightError",
    "PreflightResult",
    "Report",
    "Status",
    "Store",
    "UnfinishedError",
    "Untested",
    "VerdictError",
    "check",
    "collective",
    "doctor",
    "find_binary",
    "memtest",
    "preflight",
    "run",
]
