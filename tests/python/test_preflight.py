"""`preflight` in several processes, on made-up hosts. The tests of `Torch` need torchrun."""

from __future__ import annotations

import json
import os
import shutil
import signal
import socket
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import busmark
from file_store import FileStore
from support import (
    BRIEF,
    DEADLINE_SECONDS,
    FAULTY_LIBRARY,
    HERE,
    STANDIN_FOLDER,
    Case,
    flipping,
    gpus,
    wait_until,
)

# A host of its own, by its name and its boot id.
ON_HOST = [
    *("unshare", "--map-root-user", "--mount", "--uts", "sh", "-ec"),
    'hostname "$0"; mount --bind "boot-$0" /proc/sys/kernel/random/boot_id; exec "$@"',
]
# The rates of host memory and of loopback depend on the other tests, and the budget on them too.
CALM = {**BRIEF, "budget": 100, "waive": "fabric,host-memory", "skip": "fabric,messages"}
SPOILS_SUM = {"gpu": 0, "fault": "spoils-input"}
TORCHRUN = str(shutil.which("torchrun"))
# busmark tests no fabric on 127.0.0.1, so the tests' network namespace has another address.
ADDRESS = os.environ["BUSMARK_TEST_ADDRESS"]


def free_port() -> str:
    with socket.create_server(("127.0.0.1", 0)) as server:
        return str(server.getsockname()[1])


class Job(Case):
    def setUp(self) -> None:
        super().setUp()
        self.started: list[subprocess.Popen[str]] = []
        self.set_variables({"TMPDIR": str(self.folder), "MASTER_ADDR": ADDRESS})

    def start(self, host: str, command: Sequence[str], variables: dict[str, str]) -> None:
        boot = self.folder / f"boot-{host}"
        if not boot.exists():
            boot.write_text(f"boot-of-{host}\n")
        process = subprocess.Popen(
            [*ON_HOST, host, *command],
            cwd=self.folder,
            env={**os.environ, **variables},
            stderr=subprocess.PIPE,
            text=True,
        )
        self.started.append(process)
        self.addCleanup(process.communicate)
        self.addCleanup(process.terminate)

    def answer(self, ranks: Sequence[int]) -> Any:
        """The one answer that all these ranks got."""
        self.logs = [one.communicate(timeout=DEADLINE_SECONDS)[1] for one in self.started]
        paths = [self.folder / f"answer-{rank}" for rank in ranks]
        self.assertTrue(all(map(Path.exists, paths)), "\n".join(self.logs))
        answers = {path.read_text() for path in paths}
        self.assertEqual((len(answers), self.binaries()), (1, []), answers)
        return json.loads(answers.pop())

    def saved(self, name: str = "all.json") -> busmark.Report:
        return busmark.Report(json.loads((self.folder / name).read_text()))


def script(flags: dict[str, Any], *steps: str) -> list[str]:
    return [str(HERE / "worker.py"), json.dumps({**CALM, **flags}), *steps]


class WithoutTorch(Job):
    def start_workers(
        self, workers: Sequence[tuple[str, dict[str, str]] | None], calls: int = 1, **flags: Any
    ) -> None:
        command = [sys.executable, *script(flags, "file-store", *["preflight"] * calls)]
        for rank, worker in enumerate(workers):
            if worker:
                place = {"RANK": str(rank), "WORLD_SIZE": str(len(workers))}
                self.start(worker[0], command, {**worker[1], **place})

    def test_sound_nodes_pass_and_leave_nothing(self) -> None:
        # GPU 2 is another job's, and node b has been given only one.
        a = ("a", gpus(3, links=flipping("host", 2)))
        b = ("b", {**gpus(3), "CUDA_VISIBLE_DEVICES": "1"})
        c = ("c", gpus(2))
        self.start_workers([a, b, a, c, c], skip=None, output="all.json")
        self.assertEqual(self.answer(range(5))[:2], ["pass", []])
        nodes = self.saved()["check"]["nodes"]
        self.assertEqual([sum(node["gpus"].values()) for node in nodes], [2, 1, 2])
        for node in nodes:
            measured = {path["name"] for path in node["paths"] if path["gb_per_s"]}
            self.assertLessEqual({"G0 memory", "tcp sending", "collective across nodes"}, measured)
        names = {path.name.split("-")[0] for path in self.folder.iterdir()}
        self.assertEqual(names, {"all.json", "answer", "boot", "store"})
        self.assertEqual((self.folder / "store").read_text(), "{}")

    def test_every_worker_raises_and_names_the_bad_host(self) -> None:
        bad = ("b", gpus(1, nccl=SPOILS_SUM))
        self.start_workers([("a", gpus(1)), ("a", gpus(1)), bad, bad, *[("c", gpus(1))] * 2])
        kind, hosts, message = self.answer(range(6))
        self.assertEqual((kind, hosts), ("PreflightError", ["b"]))
        self.assertIn("status corrupt; bad hosts: b\n", message)

    def test_the_gpus_of_all_workers_are_checked(self) -> None:
        node = gpus(4, links=flipping("host", 3))
        self.start_workers([("a", {**node, "CUDA_VISIBLE_DEVICES": gpu}) for gpu in "13"])
        kind, hosts, message = self.answer(range(2))
        self.assertEqual((kind, hosts), ("PreflightError", ["a"]))
        self.assertIn("5ad0:04:00.0", message)

    def test_a_damaging_library_is_found_on_one_gpu(self) -> None:
        faults = {
            "FAULTY_MPI": "spoil:0:0",
            "FAULTY_MPI_CUDA": "1",
            "FAULTY_MPI_NCCL": f"{STANDIN_FOLDER}/libnccl.so.2",
        }
        self.start_workers([("a", {**gpus(1), **faults})] * 2, nccl_lib=FAULTY_LIBRARY)
        self.assertEqual(self.answer(range(2))[:2], ["PreflightError", ["a"]])

    def test_only_rank_0_tells_what_was_not_tested_in_each_call(self) -> None:
        self.start_workers([("a", gpus(2, nccl={"gpu": 1, "fault": "cannot-start"}))] * 2, calls=2)
        self.assertEqual(self.answer(range(2))[0], "pass")
        warning = "collective within the node was not tested: ncclCommInitRank failed"
        self.assertEqual([log.count(warning) for log in self.logs], [2, 0])

    def test_a_node_whose_binary_dies_is_named(self) -> None:
        self.start_workers([("a", gpus(1)), ("b", gpus(1))], duration=2, output="{host}.json")
        wait_until((self.folder / "b.json").exists)
        os.kill(self.binaries("RANK=1")[0], signal.SIGKILL)
        kind, hosts, message = self.answer(range(2))
        self.assertEqual((kind, hosts), ("PreflightError", ["b"]))
        self.assertIn("b: busmark was ended by signal 9", message)

    def test_a_hung_driver_on_the_first_node_blames_only_that_node(self) -> None:
        self.start_workers([("a", gpus(1, stuck_call="cuInit")), ("b", gpus(1))], timeout=2)
        kind, hosts, message = self.answer(range(2))
        self.assertEqual((kind, hosts), ("PreflightError", ["a"]))
        self.assertIn("cuInit did not return", message)

    def test_a_spent_budget_is_no_pass_and_blames_no_host(self) -> None:
        self.start_workers([("a", gpus(1)), ("b", gpus(1))], budget=2, duration="10m", timeout=60)
        kind, hosts, message = self.answer(range(2))
        self.assertEqual((kind, hosts), ("PreflightError", []))
        self.assertIn("within its budget of 2 s", message)

    def test_an_absent_worker_is_named(self) -> None:
        self.start_workers([("a", gpus(1)), None], arrival_timeout=0.2)
        kind, hosts, message = self.answer([0])
        self.assertEqual((kind, hosts), ("PreflightError", []))
        self.assertTrue(message.endswith("0.2 s: rank 1"), message)

    def test_the_keys_of_a_killed_round_mislead_nobody(self) -> None:
        store, worker = FileStore(self.folder / "store"), ("a", gpus(1))

        def has_key(part: str) -> bool:
            with store.keys() as keys:
                return any(part in key for key in keys)

        self.start_workers([worker, None])
        wait_until(lambda: has_key("open-round"))
        self.started[0].kill()
        self.started[0].wait()
        self.start_workers([None, worker])
        wait_until(lambda: has_key("worker/1"))
        self.start_workers([worker, None])
        self.assertEqual(self.answer(range(2))[0], "pass")

    def test_bad_input_is_raised_in_every_worker(self) -> None:
        self.start_workers([("a", gpus(1)), ("a", gpus(1)), ("b", gpus(1))], size="lots")
        kind, _, message = self.answer(range(3))
        self.assertEqual(kind, "InputError")
        self.assertIn("on a: invalid value 'lots'", message)


class Alone(Case):
    def test_one_process_needs_no_store(self) -> None:
        with self.assertLogs("busmark") as logs:
            self.assertEqual(busmark.preflight(**BRIEF).status, "pass")
        self.assertIn("has no GPU that could be checked", logs.output[0])
        self.set_variables(gpus(3, links=flipping(2, "host")))
        with self.assertRaises(busmark.PreflightError) as raised:
            busmark.preflight(**BRIEF)
        self.assertEqual(raised.exception.bad_hosts, (socket.gethostname(),))
        self.assertEqual([one.device for one in raised.exception.result.culprits], ["G2"])
        self.assertNotIn("torch", sys.modules)

    def test_on_one_gpu_only_a_library_that_has_started_can_fail(self) -> None:
        self.set_variables(gpus(1, nccl={"gpu": 0, "fault": "cannot-start"}))
        with self.assertLogs("busmark") as logs:
            self.assertIn("collective", [one.what for one in busmark.preflight(**BRIEF).untested])
        self.assertIn("collective was not tested: ncclCommInitRank", logs.output[-1])
        self.set_variables(gpus(1, nccl={"gpu": 0, "fault": "fails-later"}))
        with self.assertLogs("busmark"), self.assertRaisesRegex(busmark.PreflightError, "remote"):
            busmark.preflight(**BRIEF)
        with self.assertRaisesRegex(busmark.InputError, "--nccl-lib"):
            busmark.preflight(nccl_lib="/nowhere.so", **BRIEF)

    def test_bad_input_names_its_cause(self) -> None:
        wrong: dict[str, dict[str, Any]] = {
            "budget is nan": {"budget": float("nan")},
            "dry run": {"dry_run": True},
            "no argument 'ranks'": {"ranks": 2},
        }
        for words, flags in wrong.items():
            with self.subTest(words), self.assertRaisesRegex(busmark.InputError, words):
                busmark.preflight(**flags)
        self.set_variables({"RANK": "2", "WORLD_SIZE": "2"})
        with self.assertRaisesRegex(busmark.InputError, "RANK is '2'"):
            busmark.preflight()


class Torch(Job):
    def start_nodes(self, nodes: dict[str, dict[str, str]], *steps: str) -> None:
        torchrun = [TORCHRUN, f"--nnodes={len(nodes)}", "--nproc-per-node=2"]
        torchrun += [f"--master-addr={ADDRESS}", f"--master-port={free_port()}"]
        for rank, (host, variables) in enumerate(nodes.items()):
            command = [*torchrun, f"--node-rank={rank}", *script({}, *steps)]
            self.start(host, command, {**variables, "GLOO_SOCKET_IFNAME": "lo"})

    def assert_trained(self, workers: int) -> None:
        self.assertEqual(self.answer(range(workers))[0], "pass")
        self.assertEqual({one.returncode for one in self.started}, {0}, "\n".join(self.logs))

    def test_training_starts_after_it(self) -> None:
        self.start_nodes({"a": gpus(2), "b": gpus(2)}, "preflight", "init", "preflight", "train")
        self.assert_trained(4)

    def test_every_worker_raises_before_torchrun_ends_it(self) -> None:
        self.start_nodes({"a": gpus(2), "b": gpus(2, nccl=SPOILS_SUM)}, "preflight")
        self.assertEqual(self.answer(range(4))[:2], ["PreflightError", ["b"]])

    def test_rank_0_serves_the_store_where_no_launcher_does(self) -> None:
        python = str(Path(TORCHRUN).resolve().with_name("python3"))
        job = {**gpus(2), "WORLD_SIZE": "2", "MASTER_PORT": free_port(), "GLOO_SOCKET_IFNAME": "lo"}
        for rank in "01":
            command = [python, *script({}, "preflight", "preflight", "init", "train")]
            self.start("a", command, {**job, "RANK": rank})
        self.assert_trained(2)
