"""What the tests share. tests/packaging/python.rs runs them, and tells where the stand-ins are."""

from __future__ import annotations

import json
import os
import tempfile
import time
import unittest
from collections.abc import Callable
from pathlib import Path
from typing import Any
from unittest import mock

STANDIN_FOLDER = os.environ["BUSMARK_TEST_STANDINS"]
FAULTY_LIBRARY = os.environ["BUSMARK_TEST_FAULTY_LIBRARY"]
HERE = Path(__file__).parent
BRIEF: dict[str, Any] = {"size": "64K", "iterations": 2}
DEADLINE_SECONDS = 120


def gpus(count: int, **settings: object) -> dict[str, str]:
    """The variables for stand-in GPUs. testkit/gpu-standin/src/config.rs lists the settings."""
    config = {"vendor": "nvidia", "gpus": count, "memory_bytes": 32 << 20, **settings}
    return {"LD_LIBRARY_PATH": STANDIN_FOLDER, "GPU_STANDIN": json.dumps(config)}


def flipping(source: int | str, destination: int | str) -> list[dict[str, object]]:
    return [{"from": source, "to": destination, "fault": "flips-bits"}]


def wait_until(condition: Callable[[], object]) -> None:
    deadline = time.monotonic() + DEADLINE_SECONDS
    while not condition():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.01)


class Case(unittest.TestCase):
    """Each test has a folder of its own, and can find the processes that it has started."""

    def setUp(self) -> None:
        folder = tempfile.TemporaryDirectory()
        self.addCleanup(folder.cleanup)
        self.folder = Path(folder.name)
        self.set_variables({**gpus(0), "BUSMARK_TEST_CASE": folder.name})
        for name in [name for name in os.environ if name.endswith("_VISIBLE_DEVICES")]:
            del os.environ[name]

    def set_variables(self, variables: dict[str, str]) -> None:
        patch = mock.patch.dict(os.environ, variables)
        patch.start()
        self.addCleanup(patch.stop)

    def binaries(self, variable: str = "") -> list[int]:
        """The busmark processes of this test, with this `NAME=VALUE` if it is given."""
        wanted = {f"BUSMARK_TEST_CASE={self.folder}".encode(), variable.encode()}
        found = []
        for process in Path("/proc").glob("[0-9]*"):
            try:
                is_busmark = (process / "comm").read_text() == "busmark\n"
                if is_busmark and wanted <= {*(process / "environ").read_bytes().split(b"\0")}:
                    found.append(int(process.name))
            except OSError:
                continue
        return found
