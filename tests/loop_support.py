"""Helpers that the tests of the improvement loop share."""

import json
import os
import shutil
import signal
import subprocess
from contextlib import suppress

import pytest
from support import DATA, eventually

from dex_isaac_mcp.errors import WorkbenchError

SUCCESS = {"metric": "success_rate", "op": ">=", "value": 0.8}
POSTURE = {"metric": "posture", "op": ">", "value": 0.5}


class Loop:
    """The goal `g`, on a trainer. An experiment is named by its number."""

    def __init__(self, trainer):
        self.trainer, self.folder = trainer, trainer.home / "experiments" / "g"
        self.call = trainer.call

    def goal(self, **args):
        return self.trainer.call("exp_goal", name="g", **args)

    def propose(self, changes=None, **args):
        args = {"hypothesis": "It lacks skill.", "prediction": "It does better.", **args}
        return self.trainer.call("exp_propose", goal="g", changes=changes or {}, **args)

    def run(self, number, **args):
        return self.trainer.call("exp_run", id=f"g-{number:03}", **args)

    def tried(self, changes=None, seeds=(), **args):
        return self.trainer.call("exp_run", id=self.propose(changes, **args)["id"], wait=1000, seeds=seeds)

    def search(self, space=None, **args):
        return self.trainer.call("exp_search", goal="g", space=space, **args)

    def run_names(self):
        return sorted(path.name for path in self.trainer.logs.glob("runs/[!.]*"))

    def conclude(self, number, text="Something was learnt."):
        return self.trainer.call("exp_conclude", id=f"g-{number:03}", conclusion=text)

    def note(self, kind, text="Because."):
        return self.trainer.call("exp_note", goal="g", kind=kind, text=text)

    def status(self):
        return self.trainer.call("exp_status", goal="g")

    def report(self):
        return self.trainer.call("exp_report", goal="g")

    def refusal(self, action, *given, **args):
        """Expect an action to be refused and to leave the record unchanged. Give the error's text."""
        before = self.files()
        with pytest.raises(WorkbenchError) as caught:
            getattr(self, action)(*given, **args)
        assert caught.value.hint
        assert self.files() == before
        return str(caught.value)

    def files(self):
        return {path: path.read_bytes() for path in self.folder.rglob("*.json*")}

    def progress(self, number):
        return json.loads((self.folder / f"{number:03}" / "progress.json").read_text())

    def wait_for_stage(self, number, stage, job):
        """Wait until an experiment is in a stage, and the job whose folder under the runs matches `job` has begun."""
        eventually(
            lambda: self.progress(number)["stage"] == stage and list(self.trainer.logs.glob(f"runs/{job}/begun.json")),
            120,
        )

    def kill(self, pattern):
        """Send SIGKILL to the process group of the one job under the logs that matches."""
        (pid,) = self.trainer.logs.glob(f"{pattern}/pid")
        os.killpg(int(pid.read_text()), signal.SIGKILL)

    def close(self):
        with suppress(WorkbenchError):
            self.note("stop")


class Project(Loop):
    """The goal `g`, on a git repository that holds a copy of tests/data/project."""

    def __init__(self, new_trainer, tmp_path, monkeypatch, **settings):
        self.code, self._hold = shutil.copytree(DATA / "project", tmp_path / "my project"), tmp_path / "hold"
        self._hold.mkdir()
        monkeypatch.setenv("HOLD", str(self._hold))
        for words in (
            ["init", "-q"],
            ["add", "."],
            ["-c", "user.name=a", "-c", "user.email=a@example.org", "commit", "-qm."],
        ):
            subprocess.run(["git", "-C", self.code, *words], check=True)
        super().__init__(new_trainer(TRAIN_SCRIPT=self.code / "train.py", **settings))
        self.goal(task="T", criteria=[SUCCESS], guards=[POSTURE], episodes=100, eval_script=str(self.code / "score.py"))

    def hold(self, kind):
        (self._hold / kind).touch()

    def release(self, kind):
        (self._hold / kind).unlink()

    def set_bonus(self, bonus):
        (self.code / "rules.py").write_text(f"BONUS = {bonus}\n")


def open_study(loop, number=1):
    """A search's journal, as Optuna itself reads it."""
    import optuna
    from optuna.storages.journal import JournalFileBackend, JournalStorage

    storage = JournalStorage(JournalFileBackend(str(loop.folder / "searches" / f"{number:03}" / "journal.jsonl")))
    return optuna.load_study(study_name=f"g-search-{number}", storage=storage)
