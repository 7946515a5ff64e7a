"""Tools that the tests of live steering share."""

import json
import subprocess
import sys

import pytest
from support import DATA, eventually

from dex_isaac_mcp.errors import WorkbenchError
from dex_isaac_mcp.protocol import mailbox


class Steered:
    """`run.status()` calls live_status on the run of that name, and checks the result against its schema."""

    def __init__(self, trainer, name, folder=None):
        self.trainer, self.name = trainer, name
        self.folder = folder or trainer.logs / "runs" / name
        self.live = self.folder / "live"

    def __getattr__(self, tool):
        return lambda **args: self.trainer.call(f"live_{tool}", run_name=self.name, **args)

    def launch(self, *command, env=None):
        self.folder.mkdir(parents=True, exist_ok=True)
        with (self.folder / "out.txt").open("w") as out:
            self.process = subprocess.Popen(list(map(str, command)), stdout=out, stderr=out, env=env)
        return self

    def dial(self, **keywords):
        """Start tests/data/steered_gym.py with these keywords for `wrap`, and wait for its first iteration."""
        self.launch(sys.executable, DATA / "steered_gym.py", self.folder, json.dumps(keywords))
        return self.begun()

    def begun(self):
        def has_iterated():
            assert self.process.poll() is None, self.output()
            return mailbox.read(self.live / "status.json").get("iteration")

        eventually(has_iterated, 300)
        return self

    def output(self):
        return (self.folder / "out.txt").read_text()

    def value(self, knob):
        return {row["name"]: row["value"] for row in self.knobs(match=knob)["knobs"]}[knob]

    def change(self, knobs, **args):
        return self.set(knobs=knobs, why="a test", **args)

    def after(self, iterations, seconds=300):
        """Wait until the run has finished that many more iterations, and return its status."""
        goal = self.status()["iteration"] + iterations

        def is_there():
            status = self.status()
            assert status["state"] in ("starting", "running"), status
            return status["iteration"] >= goal and status

        return eventually(is_there, seconds)

    def series(self, metric):
        """A metric's values by iteration, straight from the session's file."""
        rows = map(json.loads, (self.live / "metrics.jsonl").read_text().splitlines())
        return {row["iteration"]: row["metrics"][metric] for row in rows if metric in row["metrics"]}

    def story(self, *kinds):
        """The run's events of these kinds."""
        return [event for event in self.events(last=1000)["events"] if event["kind"] in kinds]

    def refusal(self, tool, **args):
        """Call a tool that must fail, and return its error."""
        with pytest.raises(WorkbenchError) as caught:
            getattr(self, tool)(**args)
        assert caught.value.hint
        return caught.value

    def end(self):
        if process := vars(self).get("process"):
            process.kill()
            process.wait()


def tensors(path):
    """Every tensor of a library's own checkpoint, as torch reads it."""
    import torch

    def walk(value, name):
        if torch.is_tensor(value):
            yield name, value.tolist()
        elif isinstance(value, dict):
            for key, item in value.items():
                yield from walk(item, f"{name}/{key}")

    found = dict(walk(torch.load(path, weights_only=False), ""))
    assert any("exp_avg" in name for name in found)
    return found


def check_rollback(run, knob, value):
    """A checkpoint, a change and more training; then back, to the same weights, optimiser and knobs."""
    run.control(action="pause")
    before, saved = run.knobs()["knobs"], run.checkpoint(name="good")["checkpoints"][0]
    run.change({knob: value})
    run.control(action="resume")
    run.after(2)
    run.control(action="pause")
    moved = run.checkpoint()["checkpoints"][0]
    back = run.checkpoint(action="rollback", name="good", why="a test")
    again = run.checkpoint()["checkpoints"][0]
    assert tensors(moved["file"]) != tensors(saved["file"]) == tensors(again["file"])
    assert moved["weights"] != saved["weights"] == back["checkpoints"][0]["weights"]
    assert run.knobs()["knobs"] == before
    run.control(action="resume")
    run.after(2)
    assert not run.story("problem")
