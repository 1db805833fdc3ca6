"""The key-value store through which the workers of a job talk."""

from __future__ import annotations

import importlib
import os
from datetime import timedelta
from typing import Any, Protocol, cast

from .._errors import InputError
from .job import has_process_group, number_in

# Where no launcher serves the store, rank 0 does. `init_process_group` then shares that server,
# which must stay up: a worker that is ahead may already be connected to it.
_servers: dict[int, Store] = {}


class Store(Protocol):
    """The part of `torch.distributed.Store` that `preflight` uses."""

    def set(self, key: str, value: str, /) -> object: ...

    def compare_set(self, key: str, expected: str, desired: str, /) -> bytes:
        """Sets the key if it holds `expected`, or if it is absent and `expected` is empty. Returns
        what the key then holds, or `expected` if it is still absent."""
        ...

    def add(self, key: str, amount: int, /) -> int: ...

    def delete_key(self, key: str, /) -> object: ...


def torch_store(rank: int, size: int, timeout: float) -> Store:
    """The store of the default process group, or the one that `init_process_group` will use."""
    try:
        distributed: Any = importlib.import_module("torch.distributed")
    except ImportError as error:
        message = f"preflight() needs PyTorch or a store= for a job of {size} workers: {error}"
        raise InputError(message) from error
    if has_process_group():
        return cast(Store, distributed.distributed_c10d._get_default_store())
    if not {"MASTER_ADDR", "MASTER_PORT"} <= os.environ.keys():
        raise InputError(
            f"preflight() finds no store for a job of {size} workers: start it with torchrun, or "
            "set MASTER_ADDR and MASTER_PORT"
        )
    port = number_in("MASTER_PORT", 1, 65535)
    is_server = rank == 0 and os.environ.get("TORCHELASTIC_USE_AGENT_STORE") != "True"
    store: Store = distributed.TCPStore(
        os.environ["MASTER_ADDR"],
        port,
        is_master=is_server,
        timeout=timedelta(seconds=timeout),
        wait_for_workers=False,
        multi_tenant=True,
    )
    if is_server:
        _servers[port] = store
    return store
