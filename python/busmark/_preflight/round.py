"""One call of `preflight` by all workers, as it goes through the store.

1. Rank 0 opens the round under a fresh name, and every worker enters it.
2. Rank 0 closes the round, and sends each worker its task. Only a node's leader has one.
3. The leaders run the check, and tell how it ended.
4. Rank 0 gives the answer. If it does not, the first worker that gives up does.
5. All wait until all have read it, and rank 0 deletes the round's keys.

A store outlives a restart of the workers, so it may hold the keys of a round that was killed. No
worker acts on those: a round that is still open has no tasks yet.
"""

from __future__ import annotations

import dataclasses
import json
import os
import secrets
import socket
import time
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

from .._binary import KILL_SECONDS, STOP_SECONDS
from .job import Node, Worker, group_into_nodes
from .node_check import FOLLOWER_DELAY_SECONDS, NodeCheck, Task
from .result import Answer, Ending
from .store import Store

T = TypeVar("T")

OPEN_ROUND = "busmark/open-round"
# It is no JSON, so no key holds it.
ABSENT = "absent"
# The time that a live worker may take for a step that needs no work.
GRACE_SECONDS = 5.0
# The time in which a leader ends its binary, once the budget is spent.
STOPPING_SECONDS = FOLLOWER_DELAY_SECONDS + STOP_SECONDS + KILL_SECONDS
MIN_POLL_SECONDS = 0.025
POLLS_PER_SECOND = 10_000
SECONDS_PER_WORKER = 0.001
MAX_LISTED_RANKS = 20


class Round:
    def __init__(
        self, store: Store, rank: int, size: int, arrival_timeout: float, check: NodeCheck
    ) -> None:
        self.store, self.rank, self.size = store, rank, size
        self.arrival_timeout, self.check = arrival_timeout, check
        self.grace = GRACE_SECONDS + size * SECONDS_PER_WORKER
        self.name = ""

    def run(self) -> Answer:
        return self._lead() if self.rank == 0 else self._follow()

    def _lead(self) -> Answer:
        self.name = secrets.token_hex(8)
        self.store.set(OPEN_ROUND, json.dumps(self.name))
        try:
            entered = self._collect("worker", range(1, self.size), self.arrival_timeout)
        finally:
            self.store.delete_key(OPEN_ROUND)
        workers = [Worker.of_this_process(0), *(Worker(**one) for one in entered.values())]
        nodes = group_into_nodes(workers)
        if len(workers) == self.size:
            answer = self._settle(self._check_all(nodes))
        else:
            answer = self._settle(Answer.unfinished([self._absence(entered)]))
            for rank in entered:
                self._send(f"task/{rank}", {"task": None})

        # A launcher kills the other workers when one exits, and rank 0 may be serving the store.
        self.store.add(self._key("read"), self.size - len(entered))
        left = self._key("left")
        if self._poll(lambda: self.store.add(left, 0) == len(entered), 2 * self.grace):
            endings = [f"ending/{index}" for index in range(1, len(nodes))]
            for name in ["answer", "read", "left", *endings]:
                self.store.delete_key(self._key(name))
        return answer

    def _absence(self, entered: Iterable[int]) -> str:
        absent = sorted({*range(1, self.size)} - {*entered})
        ranks = ", ".join(map(str, absent[:MAX_LISTED_RANKS]))
        more = " and others" if len(absent) > MAX_LISTED_RANKS else ""
        return (
            f"{len(absent)} of {self.size} workers did not call preflight() within the "
            f"arrival_timeout of {self.arrival_timeout:g} s: rank {ranks}{more}"
        )

    def _check_all(self, nodes: list[Node]) -> Answer:
        start, budget = time.monotonic(), self.check.budget
        with socket.socket() as reserved:
            # Bound without listening, it keeps the port for the binary and from everyone else.
            reserved.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            if len(nodes) > 1:
                reserved.bind(("", 0))
            tasks = _tasks(nodes, reserved.getsockname()[1])
            for rank in range(1, self.size):
                task = dataclasses.asdict(tasks[rank]) if rank in tasks else None
                self._send(f"task/{rank}", {"task": task})
            outcome = self.check.run(tasks[0])
        seconds = time.monotonic() - start
        # A report that passed has heard from every node.
        has_passed = outcome.report is not None and outcome.report.passed
        asked = range(1, 1 if has_passed else len(nodes))
        told = self._collect("ending", asked, budget + STOPPING_SECONDS + self.grace - seconds)
        others = {index: Ending(**told[index]) if index in told else None for index in asked}
        return Answer.of(outcome, nodes, others, budget, seconds)

    def _follow(self) -> Answer:
        order = self._enter()
        if order is None:
            time_given = f"the arrival_timeout of {self.arrival_timeout:g} s"
            return Answer.unfinished([f"rank {self.rank} did not meet rank 0 within {time_given}"])
        deadline = time.monotonic() + self.check.budget + STOPPING_SECONDS + 2 * self.grace
        if order["task"] is not None:
            task = Task(**order["task"])
            self._send(f"ending/{task.node}", dataclasses.asdict(Ending.of(self.check.run(task))))
        self._poll(lambda: self._peek(self._key("answer")), deadline - time.monotonic())
        answer = self._settle(Answer.unfinished(["rank 0 gave no answer: it died, or is frozen"]))
        read = self._key("read")
        self.store.add(read, 1)
        self._poll(lambda: self.store.add(read, 0) >= self.size, self.grace)
        self.store.add(self._key("left"), 1)
        return answer

    def _enter(self) -> dict[str, Any] | None:
        """Enters whichever round is open, until one has a task for this worker."""
        worker, own = dataclasses.asdict(Worker.of_this_process(self.rank)), f"worker/{self.rank}"
        deadline = time.monotonic() + self.arrival_timeout
        while time.monotonic() < deadline:
            name = self._peek(OPEN_ROUND)
            if name is not None and name != self.name:
                self.store.delete_key(self._key(own))
                self.name = name
                self._send(own, worker)
                deadline = time.monotonic() + self.arrival_timeout + self.grace
            order: dict[str, Any] | None = self._take(f"task/{self.rank}")
            if order is not None:
                return order
            self._pause()
        self.store.delete_key(self._key(own))
        return None

    def _settle(self, answer: Answer) -> Answer:
        """The first answer that any worker gives holds for all."""
        text = json.dumps(dataclasses.asdict(answer))
        return Answer.from_json(json.loads(self.store.compare_set(self._key("answer"), "", text)))

    def _key(self, name: str) -> str:
        return f"busmark/{self.name}/{name}"

    def _send(self, name: str, value: object) -> None:
        self.store.set(self._key(name), json.dumps(value))

    def _peek(self, key: str) -> Any:
        """Unlike `get`, it never blocks in a call that Ctrl-C cannot end."""
        value = self.store.compare_set(key, ABSENT, ABSENT).decode()
        return None if value == ABSENT else json.loads(value)

    def _take(self, name: str) -> Any:
        value = self._peek(self._key(name))
        if value is not None:
            self.store.delete_key(self._key(name))
        return value

    def _collect(self, kind: str, numbers: range, seconds: float) -> dict[int, Any]:
        """Takes the value of each number, as far as they come in time."""
        values: dict[int, Any] = {}

        def has_all() -> bool:
            for number in numbers:
                if number not in values and (value := self._take(f"{kind}/{number}")) is not None:
                    values[number] = value
            return len(values) == len(numbers)

        self._poll(has_all, seconds)
        return values

    def _poll(self, look: Callable[[], T], seconds: float) -> T:
        deadline = time.monotonic() + seconds
        while not (found := look()) and time.monotonic() < deadline:
            self._pause()
        return found

    def _pause(self) -> None:
        """All workers poll one server, so each waits longer the more there are."""
        time.sleep(max(MIN_POLL_SECONDS, self.size / POLLS_PER_SECOND))


def _tasks(nodes: list[Node], free_port: int) -> dict[int, Task]:
    """The task of each node's leader, by its rank. The binary has one rank for each node."""
    shared = {
        "WORLD_SIZE": str(len(nodes)),
        "LOCAL_WORLD_SIZE": "1",
        "MASTER_ADDR": os.environ.get("MASTER_ADDR") or nodes[0].host,
        "BUSMARK_PORT": os.environ.get("BUSMARK_PORT") or str(free_port),
        "BUSMARK_TOKEN": secrets.token_hex(16),
    }
    # A node on which the job was given fewer GPUs than on the others has not lost any.
    is_uneven = len({node.gpu_counts for node in nodes}) > 1
    flags = ["--waive=like-nodes"] if is_uneven else []
    return {
        node.leader: Task({**shared, **node.visibility, "RANK": str(at)}, at, len(nodes), flags)
        for at, node in enumerate(nodes)
    }
