"""The commands as functions."""

from __future__ import annotations

import importlib.resources
import json
import os
import pickle
import re
import signal
import socket
import subprocess
import sys
from datetime import timedelta
from typing import Any

import busmark
from busmark import _flags
from support import BRIEF, DEADLINE_SECONDS, HERE, Case, flipping, gpus, wait_until

BURN_IN = "busmark.check(size='64K', duration='10m', output='draft.json')"


class Commands(Case):
    def test_check_returns_the_whole_report(self) -> None:
        self.set_variables(gpus(3))
        saved = self.folder / "saved.json"
        report = busmark.check(
            gpus=[2, 0],
            only=["gpu-to-gpu", "gpu-memory"],
            label={"order": 4711, "-o": "a=b"},
            timeout=timedelta(minutes=1),
            output=saved,
            strict=False,
            **BRIEF,
        )
        self.assertEqual((report.status, report.culprits, report.bad_hosts), ("pass", [], []))
        self.assertIs(report.raise_for_status(), report)
        self.assertEqual(report.json, json.loads(saved.read_text()))
        self.assertEqual([gpu["ordinal"] for gpu in report["system"]["gpus"]], [2, 0])
        self.assertEqual(report["labels"], {"order": "4711", "-o": "a=b"})
        self.assertIn(busmark.Untested("host-memory", "left out by --only"), report.untested)

    def test_damage_is_a_verdict_that_can_be_raised(self) -> None:
        self.set_variables(gpus(2, links=flipping("host", 1)))
        report = busmark.check(only="host-to-gpu", **BRIEF)
        self.assertEqual((report.status, report.bad_hosts), ("corrupt", [socket.gethostname()]))
        self.assertEqual([culprit.device for culprit in report.culprits], ["G1"])
        with self.assertRaisesRegex(busmark.CorruptDataError, "G1") as raised:
            report.raise_for_status()
        copy = pickle.loads(pickle.dumps(raised.exception))
        self.assertEqual((str(copy), copy.report), (str(raised.exception), report))
        with self.assertRaisesRegex(busmark.CorruptDataError, "bit"):
            busmark.run("C0->D1->G1", **BRIEF).raise_for_status()

    def test_the_other_commands(self) -> None:
        self.set_variables(gpus(2, bad_cells=[{"gpu": 1, "offset": 4096, "fault": "stuck"}]))
        report = busmark.run("C0->D0->G0", "G0->G0->C0", size=65536, iterations=2)
        self.assertEqual([one["bytes"] for one in report["tests"][0]["transfers"]], [65536] * 2)
        self.assertEqual(len(busmark.run("C0->C0->C0", ranks=2, **BRIEF)["ranks"]), 2)
        self.assertTrue(busmark.memtest(memory="G0", size="1M").passed)
        self.assertEqual([one.device for one in busmark.memtest(size="1M").culprits], ["G1"])
        report = busmark.collective("all-reduce", "broadcast", type=["f32", "u32"], **BRIEF)
        self.assertEqual((report.status, len(report["tests"])), ("pass", 4))
        self.assertIn("gpu-count", [finding["rule"] for finding in busmark.doctor()["findings"]])

    def test_bad_input_names_its_cause(self) -> None:
        wrong: dict[str, dict[str, Any]] = {
            "^invalid value 'lots' for '--size": {"size": "lots"},
            "no argument 'sise'": {"sise": None},
            "no argument 'format'": {"format": "csv"},
            "gpus is empty": {"gpus": []},
            "size cannot be a object": {"size": object()},
            "null byte": {"profile": "a\0b"},
            "time_limit is 0": {"time_limit": 0},
            "no path of the kinds": {"only": "gpu"},
        }
        for words, flags in wrong.items():
            with self.subTest(words), self.assertRaisesRegex(busmark.InputError, words):
                busmark.check(**flags)
        with self.assertRaisesRegex(busmark.InputError, "--help"):
            busmark.run("--help")

    def test_a_launchers_variables_start_no_ranks(self) -> None:
        self.set_variables({"OMPI_COMM_WORLD_RANK": "1", "OMPI_COMM_WORLD_SIZE": "2"})
        self.assertTrue(busmark.run("C0->C0->C0", **BRIEF).passed)

    def test_a_hung_driver_leaves_the_caller_alive(self) -> None:
        self.set_variables(gpus(1, stuck_call="cuInit"))
        with self.assertLogs("busmark"), self.assertRaises(busmark.UnfinishedError) as raised:
            busmark.check(time_limit=2)
        self.assertIn("time limit", str(raised.exception))
        self.assertEqual(self.binaries(), [])

    def test_bad_hosts_are_those_of_the_binary(self) -> None:
        fixtures = HERE.parent / "reports/fixtures"
        busy = json.loads(
            (fixtures / "check-cluster.json").read_text().replace('t": "slow"', 't": "busy"')
        )
        (self.folder / "check-busy.json").write_text(json.dumps(busy))
        listed, counts = self.folder / "bad", set()
        for path in [*fixtures.glob("check-*.json"), self.folder / "check-busy.json"]:
            command = [str(busmark.find_binary()), "report", str(path), f"--bad-hosts={listed}"]
            subprocess.run(command, capture_output=True)
            hosts = busmark.Report(json.loads(path.read_text())).bad_hosts
            self.assertEqual(hosts, listed.read_text().split(), path)
            counts.add(len(hosts))
        self.assertEqual(counts, {0, 1})

    def test_every_flag_has_a_typed_keyword(self) -> None:
        # The report is always JSON, and the child is never a rank of the caller's launcher.
        ranks = {"help", "format", "join", "local", "mpi_lib", "exit_status"}
        commands: dict[str, tuple[type, set[str]]] = {
            "check": (_flags.CheckFlags, ranks),
            "run": (_flags.RunFlags, ranks),
            "memtest": (_flags.MemtestFlags, ranks),
            "collective": (_flags.CollectiveFlags, ranks | {"transport", "memory"}),
            "doctor": (_flags.DoctorFlags, {"help", "format", "script", "explain", "bios"}),
        }
        for command, (typed, left_out) in commands.items():
            text = subprocess.check_output([sys.executable, "-m", "busmark", command, "-h"])
            names = re.findall(r"^ {2}(?:-\w,| {3}) --([\w-]+)", text.decode(), re.MULTILINE)
            flags = {name.replace("-", "_") for name in names}
            self.assertEqual(flags - left_out, set(typed.__annotations__), command)
        self.assertTrue(importlib.resources.files(busmark).joinpath("py.typed").is_file())

    def start_burn_in(self) -> subprocess.Popen[str]:
        script = f"import busmark\ntry: {BURN_IN}\nexcept KeyboardInterrupt: print('interrupted')"
        caller = subprocess.Popen(
            [sys.executable, "-c", script],
            cwd=self.folder,
            stdout=subprocess.PIPE,
            text=True,
            start_new_session=True,
            # A shell starts its background jobs with SIGINT ignored.
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        )
        self.addCleanup(caller.communicate)
        self.addCleanup(caller.kill)
        wait_until((self.folder / "draft.json").exists)
        self.assertEqual(len(self.binaries()), 1)
        return caller

    def saved_status(self) -> str:
        return str(json.loads((self.folder / "draft.json").read_text())["status"])

    def test_ctrl_c_ends_the_binary_first(self) -> None:
        # A terminal signals the whole group, and a notebook may signal only the interpreter.
        for send in (os.killpg, os.kill):
            caller = self.start_burn_in()
            send(caller.pid, signal.SIGINT)
            self.assertEqual(caller.communicate(timeout=DEADLINE_SECONDS)[0], "interrupted\n")
            self.assertEqual((self.binaries(), self.saved_status()), ([], "interrupted"))
            (self.folder / "draft.json").unlink()

    def test_the_binary_ends_when_its_caller_is_killed(self) -> None:
        self.start_burn_in().kill()
        wait_until(lambda: not self.binaries())
        self.assertEqual(self.saved_status(), "interrupted")
