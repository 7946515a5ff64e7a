"""Runs of several processes, under the real torch.distributed.run, on the CPU.

torch's rendezvous listens on every interface, so they run in the private Slurm's network, which has only loopback.
"""

import os
import sys

import psutil
import pytest
from lab_2_support import TASK, given_to_script, new_lab
from support import require
from train_support import FOREVER, OWN_SCRIPT, require_trainer

from dex_isaac_mcp.settings import Settings
from dex_isaac_mcp.train.host.trainers import distributed
from dex_isaac_mcp.train.host.trainers.job_environment import JobEnvironment
from dex_isaac_mcp.train.host.trainers.registry import OWN_SCRIPT as OWN_SCRIPT_TRAINER
from dex_isaac_mcp.train.tools.runs import Start

SUM = """
import torch, torch.distributed as dist
dist.init_process_group("gloo")
total = torch.tensor(dist.get_rank() + 1)
dist.all_reduce(total)
os.write(1, f"rank {dist.get_rank()} on {os.environ.get('SLURMD_NODENAME')}: {total}\\n".encode())
"""


@pytest.fixture
def python(tmp_path, monkeypatch):
    require_trainer()
    require(slurm := os.environ.get("DEX_TEST_SLURM"), "the private Slurm of .ci/with-slurm")
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    (path := tmp_path / "python").write_text(f'#!/bin/sh\nexec nsenter --net={slurm}/net {sys.executable} "$@"\n')
    path.chmod(0o755)
    return path


@pytest.mark.slow
def test_two_processes_train_together_and_are_stopped_together(new_trainer, python):
    trainer = new_trainer(TRAIN_SCRIPT=OWN_SCRIPT, PYTHON=python)
    started = trainer.do("a", SUM + FOREVER, processes=2)
    for rank in (0, 1):
        trainer.until_it_says("a", f"rank {rank} on None: 3")

    def workers():
        return [p for p in psutil.process_iter(["cmdline"]) if SUM + FOREVER in (p.info["cmdline"] or ())]

    assert (len(workers()), "--distributed" in started["command"]) == (3, True)
    assert (trainer.stop("a")["state"], workers()) == ("stopped", [])


@pytest.mark.slow
def test_two_nodes_train_together_and_the_first_failure_is_the_reason(new_trainer, python):
    trainer = new_trainer(TRAIN_SCRIPT=OWN_SCRIPT, RUNNER="slurm")
    fails = "dist.get_rank() and 1 / 0\ndist.barrier()"
    trainer.do("a", SUM + fails, nodes=2, sbatch_args=["--partition=pair"])
    status, text = trainer.wait("a"), trainer.text("a", tail=1000)
    assert all(f" on {node}: 3\n" in text for node in ("node", "other")), text
    assert (status["state"], "ZeroDivisionError" in status["reason"]) == ("failed", True), text


@pytest.mark.slow
def test_a_stock_script_is_spread_and_the_first_ranks_folder_is_the_runs(new_trainer, python, tmp_path, monkeypatch):
    lab = new_lab(new_trainer, tmp_path, monkeypatch, RUNNER="slurm")
    assert "--distributed" in given_to_script(lab, TASK, run_name="a", profile="rsl_rl", processes=2, seed=5)
    status = lab.status("a")
    assert (status["log_dir"][-10:], status["seed"], len(status["checkpoints"])) == ("00-00-00_a", 5, 1)
    assert "only on GPUs" in lab.refusal("start", TASK, processes=2, device="cpu").message


@pytest.mark.parametrize(
    ("args", "words"),
    [
        ({"nodes": 2}, "has one node"),
        ({"processes": 2, "device": 1}, "cannot share the one device"),
        ({"processes": 2, "curriculum": "terrain"}, "takes no curriculum"),
    ],
)
def test_what_cannot_be_spread_is_refused(trainer, args, words):
    assert words in trainer.refusal("start", "T", **args).message


@pytest.mark.parametrize(
    ("flags", "args", "words"),
    [
        ("--gpus=4", {}, "asked for 4 GPUs, but the run has 1"),
        ("-G a100:2", {}, "asked for 2 GPUs"),
        ("--gres=gpu:v100:2,tmp:10", {}, "asked for 2 GPUs"),
        ("-N2", {}, "asked for 2 nodes"),
        ("--time=5", {"processes": 2}, "asked for 0 GPUs"),
        ("--gpus=1", {"extra_args": ["--distributed"]}, "--distributed alone"),
        ("--gpus=1 --nodes=1", {}, None),
        ("--gres=gpu", {}, None),
        ("--gpus-per-node 4", {"processes": 4, "nodes": 2}, None),
    ],
)
def test_gpus_and_nodes_that_would_lie_idle_are_named(trainer, flags, args, words):
    environment = JobEnvironment(Settings.from_env(trainer.env), "slurm", None, tuple(flags.split()))
    warnings = distributed.check(
        Start.from_json({"task": "T", **args}), OWN_SCRIPT_TRAINER, environment, is_steered=False
    )
    assert [words in each for each in warnings] == ([True] if words else [])
