"""A check of a training job's own nodes, before it starts."""

from __future__ import annotations

import time
from typing import TYPE_CHECKING

from .._binary import log
from .._errors import InputError, PreflightError
from .._flags import PreflightFlags, check_seconds, to_flags
from .._report import with_reasons
from .job import Worker, group_into_nodes, place_in_job
from .node_check import NodeCheck, Task
from .result import Answer, PreflightResult
from .round import Round
from .store import Store, torch_store

if TYPE_CHECKING:
    from typing_extensions import Unpack

# These paths take long on a host with many NUMA nodes, or test MPI, and say little about training.
SKIPPED_KINDS = ("host-to-host", "messages")
ITERATIONS = 3


def preflight(
    *,
    budget: float = 30.0,
    arrival_timeout: float = 120.0,
    store: Store | None = None,
    **flags: Unpack[PreflightFlags],
) -> PreflightResult:
    """Checks the job's GPUs, its fabric and an all-reduce. Call it in every worker, before any GPU
    is used. All workers get the same result, or the same `PreflightError`.

    `budget` is the seconds that the check may take once all workers have called, which they must do
    within `arrival_timeout`. `store` replaces the store that torch.distributed would use. The other
    arguments are those of `check`.
    """
    check_seconds("budget", budget)
    check_seconds("arrival_timeout", arrival_timeout)
    if flags.get("dry_run"):
        raise InputError("preflight() cannot be a dry run, since it would pass without a test")
    given: dict[str, object] = {name: one for name, one in flags.items() if one is not None}
    given.setdefault("iterations", ITERATIONS)
    # A hung call must be named while there is still time to tell the other nodes.
    given.setdefault("timeout", budget / 2)
    if not given.keys() & {"only", "skip", "profile"}:
        given["skip"] = SKIPPED_KINDS
    to_flags("preflight", PreflightFlags.__annotations__, given)

    check = NodeCheck(given, budget)
    rank, size = place_in_job()
    if size == 1:
        answer = _check_alone(check)
    else:
        try:
            store = torch_store(rank, size, arrival_timeout) if store is None else store
            answer = Round(store, rank, size, arrival_timeout, check).run()
        except (RuntimeError, OSError) as error:
            answer = Answer.unfinished([f"rank {rank} has no contact with the store: {error}"])
    return _conclude(answer, logs=rank == 0)


def _check_alone(check: NodeCheck) -> Answer:
    nodes = group_into_nodes([Worker.of_this_process(0)])
    start = time.monotonic()
    outcome = check.run(Task(variables=nodes[0].visibility))
    return Answer.of(outcome, nodes, {}, check.budget, time.monotonic() - start)


def _conclude(answer: Answer, *, logs: bool) -> PreflightResult:
    if answer.refusal:
        raise InputError(answer.refusal)
    if answer.failure:
        raise PreflightError(answer.failure, answer.result)
    # The GPUs of other jobs and the skipped kinds were left out on purpose.
    gaps = [
        f"{one.what} was not tested: {one.why}"
        for one in answer.result.untested
        if not one.why.startswith(("left out by", "hidden by")) and one.what != "other GPUs"
    ]
    if logs and (answer.doubts or gaps):
        heading = "busmark preflight found no fault, but:"
        log.warning("%s", with_reasons(heading, [*answer.doubts, *gaps]))
    return answer.result
