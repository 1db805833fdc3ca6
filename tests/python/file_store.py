"""A store for workers without PyTorch, with the rules of its TCPStore."""

from __future__ import annotations

import contextlib
import fcntl
import json
from collections.abc import Iterator
from pathlib import Path


class FileStore:
    def __init__(self, path: Path) -> None:
        self.path = path

    @contextlib.contextmanager
    def keys(self) -> Iterator[dict[str, str]]:
        with self.path.open("a+") as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            file.seek(0)
            before = json.loads(file.read() or "{}")
            keys = dict(before)
            yield keys
            if keys != before:
                file.truncate(0)
                json.dump(keys, file)

    def set(self, key: str, value: str) -> None:
        with self.keys() as keys:
            keys[key] = value

    def compare_set(self, key: str, expected: str, desired: str) -> bytes:
        with self.keys() as keys:
            if keys.get(key, "") == expected:
                keys[key] = desired
            return keys.get(key, expected).encode()

    def add(self, key: str, amount: int) -> int:
        with self.keys() as keys:
            keys[key] = str(int(keys.get(key, "0")) + amount)
            return int(keys[key])

    def delete_key(self, key: str) -> bool:
        with self.keys() as keys:
            return keys.pop(key, None) is not None
