"""A training script. It saves what each `preflight` told it, in the file `answer-RANK`."""

import importlib
import json
import os
import sys
from pathlib import Path

import busmark
from file_store import FileStore

arguments = json.loads(sys.argv[1])
steps = sys.argv[2:]
if "file-store" in steps:
    arguments["store"] = FileStore(Path("store"))
answer = Path(f"answer-{os.environ['RANK']}")

for step in steps:
    if step == "preflight":
        try:
            result = busmark.preflight(**arguments)
        except busmark.BusmarkError as error:
            hosts = error.bad_hosts if isinstance(error, busmark.PreflightError) else None
            answer.write_text(json.dumps([type(error).__name__, hosts, str(error)]))
            raise
        answer.write_text(json.dumps([result.status, result.bad_hosts, repr(result)]))
    elif step == "init":
        importlib.import_module("torch.distributed").init_process_group("gloo")
    elif step == "train":
        torch = importlib.import_module("torch")
        total = torch.ones(1)
        torch.distributed.all_reduce(total)
        assert total.item() == int(os.environ["WORLD_SIZE"])
        torch.distributed.destroy_process_group()
