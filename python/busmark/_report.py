"""A report, with typed access to the fields that most callers need."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Literal

from ._errors import CorruptDataError, UnfinishedError, VerdictError

Status = Literal["skipped", "pass", "slow", "fail", "error", "interrupted", "corrupt"]

MAX_LISTED_REASONS = 10


@dataclass(frozen=True)
class Culprit:
    """The smallest part that explains some of what went wrong."""

    host: str
    """It is empty for a part with a `scope`."""
    rank: int
    status: Status
    text: str
    """The part and the evidence, for people."""
    device: str | None = None
    """Such as `G3` or `mlx5_0`, or None where the whole host is meant."""
    peer: str | None = None
    """The other device or host, where only the link between two is bad."""
    direction: Literal["send", "receive"] | None = None
    scope: str | None = None
    """What it is, if it belongs to no host: such as `rail`, `fabric` or `nccl`."""
    pci_address: str | None = None
    serial: str | None = None
    uuid: str | None = None
    guid: str | None = None

    def __str__(self) -> str:
        is_named = not self.host or self.text.startswith(f"{self.host} ")
        return self.text if is_named else f"{self.host}: {self.text}"


@dataclass(frozen=True)
class Untested:
    """A device, a path or a kind of path that a verdict does not cover."""

    what: str
    why: str


class Report(Mapping[str, Any]):
    """A report's whole JSON, as a mapping. `busmark schema` describes every field."""

    def __init__(self, json: dict[str, Any]) -> None:
        self.json = json

    def __getitem__(self, key: str) -> Any:
        return self.json[key]

    def __iter__(self) -> Iterator[str]:
        return iter(self.json)

    def __len__(self) -> int:
        return len(self.json)

    def __repr__(self) -> str:
        return f"<Report of {self['command']} on {self['host']}: {self.status}>"

    @property
    def status(self) -> Status:
        status: Status = self["status"]
        return status

    @property
    def passed(self) -> bool:
        """Whether the status is `pass`. A run that tested nothing has not passed."""
        return self.status == "pass"

    @property
    def culprits(self) -> list[Culprit]:
        """The parts at fault, worst first."""
        known = [field.name for field in dataclasses.fields(Culprit)]
        return [
            Culprit(**{name: one[name] for name in known if name in one})
            for one in self.get("culprits", [])
        ]

    @property
    def untested(self) -> list[Untested]:
        """What the verdict of `check` does not cover on one node or more."""
        listed = (one for node in checked_nodes(self) for one in node["untested"])
        return list(dict.fromkeys(Untested(one["what"], one["why"]) for one in listed))

    @property
    def bad_hosts(self) -> list[str]:
        """The hosts at fault. For `check`, they are those that `--bad-hosts` lists."""
        if self["command"] == "check":
            hosts = [node["host"] for node in checked_nodes(self) if _is_rejected(node)]
        else:
            hosts = [culprit.host for culprit in self.culprits]
        return [host for host in dict.fromkeys(hosts) if host]

    def raise_for_status(self) -> Report:
        """Raises if the command's exit status was not 0, and otherwise returns this report."""
        if self.status in ("pass", "skipped"):
            return self
        message = with_reasons(f"busmark {self['command']}: {self.status}", reasons(self))
        if self.status in ("error", "interrupted"):
            raise UnfinishedError(message, self)
        raise (CorruptDataError if self.status == "corrupt" else VerdictError)(message, self)


def checked_nodes(report: Report) -> list[dict[str, Any]]:
    """The nodes of a cluster's check, or the one node of any other check."""
    if report["command"] != "check":
        return []
    # A driver that hangs during discovery leaves a report without this part.
    check = report.get("check") or {"paths": []}
    alone = {"host": report["host"], "status": report.status, "untested": [], **check}
    return list(check.get("nodes") or [alone])


def _is_rejected(node: dict[str, Any]) -> bool:
    """A node that was only busy, or was stopped, is not at fault."""
    if node["status"] == "slow":
        return any(path["verdict"] == "slow" and not path.get("waived") for path in node["paths"])
    return node["status"] in ("fail", "error", "corrupt")


def reasons(report: Report) -> list[str]:
    """Why a report did not pass: its culprits, or else the paths and tests that went wrong."""
    endings = [note["text"] for note in report["notes"] if note["code"] == "cut-short"]
    found = [str(culprit) for culprit in report.culprits] or [
        f"{node['host']}: {path['name']}: {path['verdict']}: {path['cause']}"
        for node in checked_nodes(report)
        for path in node["paths"]
        if path["verdict"] not in ("pass", "marginal", "skipped") and not path.get("waived")
    ]
    found = found or [
        f"{test['name']}: {test.get('reason') or _first_fault(test) or test['status']}"
        for test in report["tests"]
        if test["status"] not in ("pass", "skipped")
    ]
    return found + endings


def _first_fault(test: dict[str, Any]) -> str | None:
    faults = (fault["text"] for one in test["transfers"] for fault in one["faults"])
    return next(faults, None)


def with_reasons(heading: str, lines: list[str]) -> str:
    """A message of bounded length, in which no host or device name can act on a terminal."""
    shown = lines[:MAX_LISTED_REASONS]
    if len(lines) > len(shown):
        shown.append(f"and {len(lines) - len(shown)} more")
    return "\n  ".join(map(_printable, [heading, *shown]))


def _printable(text: str) -> str:
    return "".join(one if one.isprintable() else ascii(one)[1:-1] for one in text)
