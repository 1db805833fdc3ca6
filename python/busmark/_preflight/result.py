"""The one answer that all workers get, and how it follows from the nodes' outcomes."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from .._binary import BAD_INPUT, Outcome
from .._report import Culprit, Status, Untested, checked_nodes, reasons, with_reasons
from .job import Node

# Every worker reads the answer from one server, so it must stay small.
MAX_LISTED = 100
MAX_HOSTS_IN_HEADING = 20


@dataclass(frozen=True)
class PreflightResult:
    """What `preflight` found. Give `output=` to keep the whole report."""

    status: Status
    bad_hosts: tuple[str, ...] = ()
    culprits: tuple[Culprit, ...] = ()
    """The first 100, worst first. Their `rank` counts nodes, not workers."""
    untested: tuple[Untested, ...] = ()
    """The first 100 things that the verdict does not cover on one node or more."""
    seconds: float = 0.0
    """The time that the check took."""


@dataclass(frozen=True)
class Ending:
    """How the binary ended on one node."""

    exit_status: int | None
    message: str

    @staticmethod
    def of(outcome: Outcome) -> Ending:
        # All nodes exit with the cluster's status, which tells nothing of this one.
        is_remarkable = outcome.error or outcome.exit_status not in (0, 1, 3, 4, 130)
        return Ending(outcome.exit_status, outcome.message if is_remarkable else "")


@dataclass(frozen=True)
class Answer:
    result: PreflightResult
    refusal: str = ""
    """The message of an `InputError`."""
    failure: str = ""
    """The message of a `PreflightError`."""
    doubts: list[str] = field(default_factory=list)

    @staticmethod
    def from_json(json: dict[str, Any]) -> Answer:
        result = json["result"]
        lists = {
            "bad_hosts": tuple(result["bad_hosts"]),
            "culprits": tuple(Culprit(**one) for one in result["culprits"]),
            "untested": tuple(Untested(**one) for one in result["untested"]),
        }
        return Answer(**{**json, "result": PreflightResult(**{**result, **lists})})

    @staticmethod
    def unfinished(why: list[str]) -> Answer:
        """No host is blamed, since nothing is known of any."""
        return _failed(PreflightResult("error"), why)

    @staticmethod
    def of(
        first: Outcome,
        nodes: Sequence[Node],
        others: Mapping[int, Ending | None],
        budget: float,
        seconds: float,
    ) -> Answer:
        """`first` is the outcome on node 0. In `others`, None is a node that gave no answer."""
        endings = {0: Ending.of(first), **{at: one for at, one in others.items() if one}}
        refused = [at for at, one in endings.items() if one.exit_status == BAD_INPUT]
        if refused:
            host, message = nodes[refused[0]].host, endings[refused[0]].message
            return Answer(PreflightResult("error"), refusal=f"on {host}: {message}")

        result, why = _judge(first, nodes)
        result = dataclasses.replace(result, seconds=seconds)
        silent = [nodes[at].host for at, one in others.items() if one is None]
        is_only_busy = result.status == "slow" and not result.culprits and not result.bad_hosts
        if (result.status in ("pass", "skipped") or is_only_busy) and not first.is_timed_out:
            return Answer(result, doubts=why[:MAX_LISTED])

        if first.is_timed_out:
            why.insert(0, f"the check did not end within its budget of {budget:g} s")
        why += [f"{host} gave no answer" for host in silent]
        why += [
            f"{nodes[at].host}: {one.message}"
            for at, one in endings.items()
            if one.message and one.exit_status != 130 and not any(one.message in it for it in why)
        ]
        if first.is_timed_out and result.status != "corrupt":
            result = dataclasses.replace(result, status="error")
        bad_hosts = tuple(dict.fromkeys([*result.bad_hosts, *silent]))
        return _failed(dataclasses.replace(result, bad_hosts=bad_hosts), why)


def _judge(first: Outcome, nodes: Sequence[Node]) -> tuple[PreflightResult, list[str]]:
    report = first.report
    if first.is_timed_out and (report is None or not report.get("check") and not report["tests"]):
        return PreflightResult("error"), [] if report is None else reasons(report)
    if report is None:
        # As on any other node, a binary that dies rejects its host.
        has_died = first.exit_status is None or first.exit_status < 0
        return PreflightResult("error", (nodes[0].host,) if has_died else ()), []
    # The binary does not know the host of a rank that never arrived.
    culprits = [
        one if one.host or one.scope else dataclasses.replace(one, host=nodes[one.rank].host)
        for one in report.culprits
    ]
    bad_hosts = [*report.bad_hosts, *(one.host for one in culprits if one.host)]
    if len(nodes) == 1 and report.status == "corrupt":
        bad_hosts.append(nodes[0].host)
    result = PreflightResult(
        report.status,
        tuple(dict.fromkeys(bad_hosts)),
        tuple(culprits[:MAX_LISTED]),
        tuple(report.untested[:MAX_LISTED]),
    )
    why = [] if report.passed else [str(one) for one in culprits] or reasons(report)
    without_gpu = [
        f"{node['host']} has no GPU that could be checked"
        for node in checked_nodes(report)
        if report.passed and not node.get("gpus", report["system"]["gpus"])
    ]
    return result, why + without_gpu


def _failed(result: PreflightResult, why: list[str]) -> Answer:
    hosts = result.bad_hosts
    names = ", ".join(hosts[:MAX_HOSTS_IN_HEADING])
    if len(hosts) > MAX_HOSTS_IN_HEADING:
        names += f" and {len(hosts) - MAX_HOSTS_IN_HEADING} more"
    blame = f"bad hosts: {names}" if hosts else "no host is known to be at fault"
    heading = f"busmark preflight failed with the status {result.status}; {blame}"
    return Answer(result, failure=with_reasons(heading, why))
