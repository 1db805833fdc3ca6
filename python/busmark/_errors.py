"""What the package raises. Every error can be pickled, so that it can cross processes."""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ._preflight.result import PreflightResult
    from ._report import Report


class BusmarkError(Exception):
    """The base of all the package's errors."""

    def __str__(self) -> str:
        return str(self.args[0]) if self.args else ""


class BinaryNotFoundError(BusmarkError):
    """The busmark binary is absent, or cannot be started."""


class InputError(BusmarkError, ValueError):
    """The request is wrong, or asks for what this host does not have. Nothing was measured."""


class UnfinishedError(BusmarkError):
    """The command could not finish. `report` has what it had learnt by then, if anything."""

    def __init__(self, message: str, report: Report | None = None) -> None:
        super().__init__(message, report)
        self.report = report


class VerdictError(BusmarkError):
    """A path is slow, a rule has failed, or data was damaged."""

    def __init__(self, message: str, report: Report) -> None:
        super().__init__(message, report)
        self.report = report


class CorruptDataError(VerdictError):
    """Data was damaged."""


class PreflightError(BusmarkError):
    """The job should not start. `result` is the same in every worker."""

    def __init__(self, message: str, result: PreflightResult) -> None:
        super().__init__(message, result)
        self.result = result

    @property
    def bad_hosts(self) -> tuple[str, ...]:
        """The hosts to leave out next time. It is empty if no host is known to be at fault."""
        return self.result.bad_hosts
