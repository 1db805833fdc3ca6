"""What the leading worker of a node runs."""

from __future__ import annotations

import dataclasses
import time
from dataclasses import dataclass, field

from .._binary import BAD_INPUT, Outcome, execute
from .._errors import BusmarkError
from .._flags import to_flags
from .._report import Report

# Rank 0 is stopped first, since it would take a node that stops before it for a lost one.
FOLLOWER_DELAY_SECONDS = 1.0
LONE_COLLECTIVE = ("collective", "all-reduce", "--local", "--type=u32", "--size=1M")
# The calls that fail if the library cannot start.
STARTING_CALLS = ("ncclGetUniqueId", "ncclCommInit")


@dataclass(frozen=True)
class Task:
    variables: dict[str, str]
    node: int = 0
    nodes: int = 1
    flags: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class NodeCheck:
    given: dict[str, object]
    budget: float

    def run(self, task: Task) -> Outcome:
        """It raises no error of ours, since the other workers are waiting for the outcome."""
        start = time.monotonic()
        mode = "--local" if task.nodes == 1 else "--join"
        arguments = ["check", mode, "--format=json", *self._flags(*self.given), *task.flags]
        try:
            limit = self.budget + (FOLLOWER_DELAY_SECONDS if task.node else 0)
            outcome = execute(arguments, limit, task.variables)
            report = outcome.report
            if task.nodes > 1 or report is None or not self._lacks_collective(report):
                return outcome
            flags = self._flags("gpus", "nccl_lib", "timeout", "iterations")
            left = max(start + self.budget - time.monotonic(), 1e-3)
            alone = execute([*LONE_COLLECTIVE, "--format=json", *flags], left, task.variables)
            return self._with_collective(outcome, report, alone)
        except BusmarkError as error:
            return Outcome(BAD_INPUT, None, f"error: {error}", is_timed_out=False)

    def _flags(self, *names: str) -> list[str]:
        chosen = {name: one for name, one in self.given.items() if name in names}
        return to_flags("preflight", chosen, chosen)

    def _lacks_collective(self, report: Report) -> bool:
        """`check` runs none on a single GPU, but the job will still call the library."""
        only, skip = (report["options"].get(name, "").split(",") for name in ("only", "skip"))
        kinds = {"collective", "gpu"}
        is_wanted = not kinds & {*skip} and (only == [""] or bool(kinds & {*only}))
        return is_wanted and report.passed and len(report["system"]["gpus"]) == 1

    def _with_collective(self, checked: Outcome, report: Report, alone: Outcome) -> Outcome:
        """As in `check`, a library that is absent or does not start leaves the path untested."""
        if alone.report is not None and alone.report.passed:
            return checked
        is_refused = alone.exit_status == BAD_INPUT
        has_no_library = is_refused and not alone.message.startswith("--nccl-lib")
        if not has_no_library and not alone.message.startswith(STARTING_CALLS):
            return alone
        untested = {"what": "collective", "why": alone.message.splitlines()[0]}
        check = {**report["check"], "untested": [*report["check"]["untested"], untested]}
        return dataclasses.replace(checked, report=Report({**report, "check": check}))
