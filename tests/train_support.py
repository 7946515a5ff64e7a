"""Tools that the training tests share."""

import json
import os
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path

import pytest
from conftest import VALIDATORS
from support import DATA, eventually, require

from dex_isaac_mcp.errors import WorkbenchError
from dex_isaac_mcp.host import Host
from dex_isaac_mcp.settings import Settings

OWN_SCRIPT = DATA / "own_train.py"
FOREVER = "import time; print('begun'); time.sleep(600)"


class Trainer:
    """`trainer.status("a")` calls train_status on a new `Host`, and checks the result against its schema."""

    def __init__(self, home, **settings):
        self.home, self.logs = home, Path(settings.get("LOGS_DIR", home / "logs"))
        self.settings = {"HOME": home, **settings}

    @property
    def env(self):
        return {**os.environ, **{f"ISAAC_MCP_{name}": str(value) for name, value in self.settings.items()}}

    def call(self, tool, **args):
        result = Host(Settings.from_env(self.env)).call(tool, **args)
        VALIDATORS[tool].validate(result)
        json.dumps(result, allow_nan=False)
        return result

    def __getattr__(self, name):
        first = {"start": "task", "compare": "run_names", "tasks": "match"}.get(name, "run_name")
        return lambda *given, **args: self.call(f"train_{name}", **dict(zip([first], given, strict=False)), **args)

    def text(self, name, **args):
        return self.call("train_logs", run_name=name, **args)["text"]

    def do(self, name, statements, **args):
        return self.start("T", run_name=name, extra_args=["--do", statements], **{"device": "cpu", **args})

    def finished(self, name, statements):
        self.do(name, statements)
        return self.wait(name, timeout=120)

    def until_it_says(self, name, words):
        eventually(lambda: any(words in line for line in self.text(name).splitlines() if line[:4] != "argv"), 300)

    def refusal(self, tool, *given, **args):
        before = sorted(self.logs.glob("runs/*"))
        with pytest.raises(WorkbenchError) as caught:
            getattr(self, tool)(*given, **args)
        assert caught.value.hint
        assert sorted(self.logs.glob("runs/*")) == before
        return caught.value

    def close(self):
        for folder in self.logs.glob("runs/*"):
            with suppress(WorkbenchError):
                self.stop(folder.name)


def require_trainer():
    require(find_spec("skrl"), "the 'train' extra")


def write_events(folder, series, stamp=1):
    """{tag: [(step, value)]} through TensorBoard's own encoder and record writer. Returns the file."""
    from tensorboard.compat.proto.event_pb2 import Event
    from tensorboard.compat.proto.summary_pb2 import Summary

    events = [
        Event(wall_time=1.0, step=step, summary=Summary(value=[Summary.Value(tag=tag, simple_value=value)]))
        for tag, points in series.items()
        for step, value in points
    ]
    return append_events(folder / f"events.out.tfevents.{stamp}.host", events)


def append_events(path, events):
    from tensorboard.summary.writer.record_writer import RecordWriter

    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("ab") as file:
        writer = RecordWriter(file)
        for event in events:
            writer.write(event if isinstance(event, bytes) else event.SerializeToString())
    return path


def pairs(result):
    return [(point["step"], point["value"]) for point in result["points"]]
