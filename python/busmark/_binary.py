"""Finding the busmark binary, and running it as a child process that can always be left."""

from __future__ import annotations

import contextlib
import ctypes
import importlib.metadata
import json
import logging
import math
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from ._errors import BinaryNotFoundError, InputError, UnfinishedError
from ._report import Report

log = logging.getLogger("busmark")

BAD_INPUT = 2
# The time that the binary gets to write its report after SIGTERM, and to end after SIGKILL.
STOP_SECONDS = 3.0
KILL_SECONDS = 1.0
# The time that it gets to end after its report. A hung driver can keep it from ever ending.
EXIT_SECONDS = 10.0
POLL_SECONDS = 0.5
PR_SET_PDEATHSIG = 1
# NCCL may log to standard output too, so the report is found by its first field.
REPORT_START = '{\n  "schema":'
COLLECTIVE_LIBRARIES = ("nvidia/nccl/lib/libnccl.so.2", "torch/lib/librccl.so")


def find_binary() -> Path:
    """The binary that was installed with this package, or else the one on the PATH."""
    site = Path(__file__).parent.parent
    wheels = importlib.metadata.distributions(name="busmark", path=[str(site)])
    files = [file for wheel in wheels for file in wheel.files or [] if file.name == "busmark"]
    # `pip install --target` moves it after the list of files is written.
    for path in [*(site / file for file in files), site / "bin/busmark", shutil.which("busmark")]:
        if path and os.path.isfile(path):
            return Path(os.path.realpath(path))
    raise BinaryNotFoundError("found no busmark binary, with this package or on the PATH")


def environment() -> dict[str, str]:
    """Points the binary to the NCCL of this interpreter, whose environment need not be active."""
    for folder in map(Path, sys.path):
        is_in_prefix = folder.parent.parent.name == "lib"
        if is_in_prefix and any(os.path.exists(folder / file) for file in COLLECTIVE_LIBRARIES):
            return {**os.environ, "VIRTUAL_ENV": str(folder.parents[2])}
    return {**os.environ, "VIRTUAL_ENV": sys.prefix}


@dataclass(frozen=True)
class Outcome:
    """How one run of the binary ended."""

    exit_status: int | None
    """It is negative for a signal, and None if the process could not be ended."""
    report: Report | None
    stderr: str
    is_timed_out: bool

    @property
    def error(self) -> str:
        """The error that the binary printed, without its usage text."""
        error = self.stderr.partition("error: ")[2]
        return error.split("\n\nUsage:")[0].split("\n\nFor more information")[0].strip()

    @property
    def message(self) -> str:
        """That error, or else how the process ended."""
        if self.error:
            return self.error
        if self.exit_status is None:
            ending = "does not end, even after SIGKILL"
        elif self.exit_status < 0:
            ending = f"was ended by signal {-self.exit_status}"
        else:
            ending = f"ended with exit status {self.exit_status}"
        return f"busmark {ending}\n{self.stderr[-2000:]}".strip()

    def finished_report(self) -> Report:
        if self.exit_status == BAD_INPUT:
            raise InputError(self.message)
        if self.is_timed_out:
            raise UnfinishedError("busmark was stopped at its time limit", self.report)
        # An output file that could not be written changes the exit status, but not the report.
        if self.report is None or self.report.passed and self.exit_status == 4:
            raise UnfinishedError(self.message, self.report)
        return self.report


def execute(
    arguments: Sequence[str], time_limit: float | None, variables: Mapping[str, str] | None = None
) -> Outcome:
    """Runs the binary. Whatever interrupts the wait, such as Ctrl-C, ends the binary first."""
    # Files without a name never fill up as a pipe does, and nothing stays if this process dies.
    with tempfile.TemporaryFile("a+b") as stdout, tempfile.TemporaryFile("a+b") as stderr:
        binary, messages = find_binary(), _Messages(stderr)
        try:
            process = subprocess.Popen(
                [binary, *arguments],
                stdin=subprocess.DEVNULL,
                stdout=stdout,
                stderr=stderr,
                env={**environment(), **(variables or {})},
                preexec_fn=_stopping_with_parent(),
            )
        except ValueError as error:
            raise InputError(f"an argument cannot be passed on: {error}") from None
        except OSError as error:
            raise BinaryNotFoundError(f"cannot start {binary}: {error.strerror}") from error
        try:
            is_timed_out = not _wait(process, stdout, messages, time_limit or math.inf)
        finally:
            _stop(process)
        report = _report_in(_read(stdout))
        if report is not None:
            messages.log_new_lines()
        text = _read(stderr).decode(errors="replace")
        return Outcome(process.returncode, report, text, is_timed_out)


def _stopping_with_parent() -> Callable[[], object]:
    """Has the kernel send the child SIGTERM if this process is killed."""
    prctl, stop = ctypes.CDLL(None).prctl, ctypes.c_ulong(signal.SIGTERM)
    return lambda: prctl(PR_SET_PDEATHSIG, stop)


def _wait(
    process: subprocess.Popen[bytes], stdout: IO[bytes], messages: _Messages, time_limit: float
) -> bool:
    """Tells whether the binary did its work in time."""
    deadline, has_report = time.monotonic() + time_limit, False
    while (left := deadline - time.monotonic()) > 0:
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(min(left, POLL_SECONDS))
            return True
        messages.log_new_lines()
        if not has_report and _report_in(_read(stdout)) is not None:
            deadline, has_report = min(deadline, time.monotonic() + EXIT_SECONDS), True
    return has_report


def _stop(process: subprocess.Popen[bytes]) -> None:
    """A second Ctrl-C skips the wait. A process that is stuck in the kernel is left behind."""
    try:
        process.terminate()
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(STOP_SECONDS)
    finally:
        process.kill()
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(KILL_SECONDS)


def _read(file: IO[bytes], start: int = 0) -> bytes:
    file.seek(start)
    return file.read()


def _report_in(stdout: bytes) -> Report | None:
    text = stdout.decode(errors="replace")
    try:
        return Report(json.JSONDecoder().raw_decode(text, text.index(REPORT_START))[0])
    except ValueError:
        return None


class _Messages:
    """Passes the binary's standard error on to the logger `busmark`."""

    def __init__(self, stderr: IO[bytes]) -> None:
        self.stderr, self.logged_bytes = stderr, 0

    def log_new_lines(self) -> None:
        lines, newline, _ = _read(self.stderr, self.logged_bytes).rpartition(b"\n")
        self.logged_bytes += len(lines + newline)
        for line in lines.decode(errors="replace").splitlines():
            log.warning("busmark: %s", line)
