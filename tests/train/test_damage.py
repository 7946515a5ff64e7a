"""Files of a run that are cut short or damaged, and runs that end without a record."""

import json
import os
import shutil
import signal
import struct

import psutil
import pytest
from support import ROOT, eventually
from train_support import FOREVER, write_events

from dex_isaac_mcp.errors import BadFileError
from dex_isaac_mcp.train.host.runs.integrity import require_intact

STORED = ROOT / "tests" / "golden" / "home-1"
CHECKPOINT = "logs/runs/steered/checkpoints/agent_4096.pt"
RAISED = "import traceback\ntry: 1 / 0\nexcept Exception: traceback.print_exc()\n"


def safetensors():
    """Two floats, laid out as the format's README says."""
    header = json.dumps({"__metadata__": {}, "w": {"dtype": "F32", "shape": [2], "data_offsets": [0, 8]}}).encode()
    return struct.pack("<Q", len(header)) + header + struct.pack("<2f", 1, 2)


@pytest.mark.parametrize("name", ["a.pt", "a.safetensors"])
def test_a_checkpoint_is_refused_wherever_it_is_cut(tmp_path, name):
    whole, path = (STORED / CHECKPOINT).read_bytes() if name == "a.pt" else safetensors(), tmp_path / name
    path.write_bytes(whole)
    require_intact(path)
    for size in {1, 3, 4, len(whole) - 1, *range(5, len(whole), len(whole) // 50)}:
        path.write_bytes(whole[:size])
        with pytest.raises(BadFileError, match="cut short or damaged"):
            require_intact(path)


def test_a_changed_bit_in_a_checkpoint_is_found(tmp_path):
    content = bytearray((STORED / CHECKPOINT).read_bytes())
    content[content.index(b"log_std")] ^= 1
    (path := tmp_path / "a.pt").write_bytes(content)
    with pytest.raises(BadFileError, match="damaged"):
        require_intact(path)


def test_every_tool_that_reads_a_truncated_checkpoint_names_it(new_trainer):
    trainer = new_trainer()
    shutil.copytree(STORED, trainer.home)
    last, saved = trainer.home / CHECKPOINT, trainer.logs / "runs/steered/live/checkpoints/good/agent_2048.pt"
    for path in (last, saved):
        os.truncate(path, 6000)
    for path, tool, first, args in (
        (last, "start", "Pendulum-v1", {"checkpoint": "steered"}),
        (last, "start", "Pendulum-v1", {"checkpoint": last}),
        (saved, "start", "Pendulum-v1", {"checkpoint": "steered/good"}),
        (last, "eval", "steered", {}),
        (saved, "eval", "steered", {"checkpoint": "good"}),
        (last, "play", "steered", {}),
    ):
        error = trainer.refusal(tool, first, **args)
        assert (error.code, error.message) == ("bad_file", f"the checkpoint {path} is cut short or damaged")
    assert not (trainer.logs / "runs/steered/evals").exists()


DAMAGE = [b"", b'{"version": 1, "ti', b"\0\xff" * 40, b"[]", b'{"version": 1}', b'{"exit_code": "0", "time": 1}']


@pytest.mark.parametrize(("statements", "state", "code"), [("pass", "succeeded", 0), ("1 / 0", "failed", 1)])
def test_a_damaged_exit_record_is_named_and_the_log_stands_in(trainer, statements, state, code):
    trainer.finished("a", statements)
    record = trainer.logs / "runs/a/exit.json"
    for content in DAMAGE:
        record.write_bytes(content)
        eventually(lambda: trainer.status("a")["state"] != "running")  # The supervisor outlives its record a little.
        status = trainer.status("a")
        assert (status["state"], status["exit_code"], trainer.list()["runs"][0]["state"]) == (state, code, state)
        assert f"{record} is damaged" in status["reason"]
        assert ("ZeroDivisionError" in status["reason"], "killed" in status["reason"]) == (bool(code), False)
    record.with_name("output.log").write_text("iteration 1\n")
    status = trainer.status("a")
    assert (status["state"], "is damaged" in status["reason"], "killed" in status["reason"]) == ("lost", True, False)


def kill(started, number, with_supervisor):
    (job,) = [p for p in psutil.process_iter(["cmdline"]) if (p.info["cmdline"] or [])[4:5] == [started["run_dir"]]]
    for process in [*[job] * with_supervisor, *job.children()]:
        process.send_signal(number)


@pytest.mark.parametrize(
    ("number", "with_supervisor"), [(signal.SIGKILL, True), (signal.SIGKILL, False), (signal.SIGTERM, True)]
)
def test_a_run_that_hangs_after_a_traceback_and_is_killed_failed_of_the_traceback(trainer, number, with_supervisor):
    started = trainer.do("a", RAISED + FOREVER)
    trainer.until_it_says("a", "begun")
    kill(started, number, with_supervisor)
    status = trainer.wait("a")
    assert (status["state"], status["reason"].startswith("The job ended in a traceback")) == ("failed", True)
    assert "ZeroDivisionError" in status["reason"]


def test_a_run_that_worked_on_after_a_traceback_and_is_killed_is_lost(trainer):
    started = trainer.do("a", RAISED + FOREVER)
    trainer.until_it_says("a", "begun")
    events = write_events(trainer.logs / "runs/a", {"reward": [(1, 1.0)]})
    os.utime(trainer.logs / "runs/a/output.log", (0, events.stat().st_mtime - 5))
    kill(started, signal.SIGKILL, True)
    assert trainer.wait("a")["state"] == "lost"


@pytest.mark.parametrize(
    ("said", "state", "words"),
    [
        ("OUT_OF_MEMORY", "failed", "ran out of memory"),
        ("TIMEOUT", "failed", "TIMEOUT"),
        ("CANCELLED by 1000", "stopped", "cancelled in Slurm"),
        ("NODE_FAIL", "lost", "NODE_FAIL"),
        (None, "lost", "its machine went down"),
    ],
)
def test_slurms_accounts_say_how_a_forgotten_job_ended(trainer, tmp_path, monkeypatch, said, state, words):
    """The tests' Slurm keeps no accounts, so its commands are stand-ins that answer as their manuals say."""
    folder = trainer.logs / "runs" / "a"
    (tmp_path / "rows").write_text(f"COMPLETED|/another/job/with/that/number\n{said}|{folder}\n")
    for name, body in {
        "sbatch": "echo 17",
        "squeue": "echo 'slurm_load_jobs error: Invalid job id specified' >&2; exit 1",
        "sacct": f"cat {tmp_path}/rows" if said else "echo 'Slurm accounting storage is disabled' >&2; exit 1",
    }.items():
        (tmp_path / name).write_text(f"#!/bin/sh\n{body}\n")
        (tmp_path / name).chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    trainer.start("T", run_name="a", runner="slurm")
    for _ in range(2):
        status = trainer.status("a")
        assert (status["state"], words in status["reason"]) == (state, True)
        (tmp_path / "rows").write_text("")
