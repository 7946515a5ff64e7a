"""One suite for every runner: this machine, the private Docker engine, and the private Slurm."""

import json
import os
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil
import pytest
from live_support import Steered
from loop_support import Project, open_study
from support import ROOT, call, eventually, isaac_lab, mcp_session, require
from train_support import FOREVER, OWN_SCRIPT, require_trainer, write_events

from dex_isaac_mcp.errors import WorkbenchError

SLOW = [pytest.mark.slow, pytest.mark.timeout(600)]
HOSTILE = ["a b", "$(touch pwned)", "`id`", "; exit 3", "*", "'\"", "--flag=%j", "", "é\n\\"]


def shell(*command):
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout


@pytest.fixture(params=["local", pytest.param("compose", marks=SLOW), pytest.param("slurm", marks=SLOW)])
def runner(request, monkeypatch, tmp_path):
    if request.param == "slurm":
        require(os.environ.get("DEX_TEST_SLURM"), "the private Slurm of .ci/with-slurm")
    if request.param == "compose":
        require(os.environ.get("DEX_TEST_IMAGE"), "the private Docker engine of .ci/with-docker")
        (override := tmp_path / "mine.yaml").write_text(
            f"services: {{isaac-lab: {{image: {os.environ['DEX_TEST_IMAGE']}}}}}"
        )
        monkeypatch.setenv("DOCKER_HOST", os.environ["DEX_TEST_DOCKER_HOST"])
        monkeypatch.setenv("COMPOSE_FILE", str(override))
    yield request.param
    if request.param == "compose":
        assert shell("docker", "ps", "--all", "--quiet") == ""
    if request.param == "slurm":
        eventually(lambda: shell("squeue", "--noheader") == "")


@pytest.fixture
def on(runner, new_trainer):
    trainer = new_trainer(TRAIN_SCRIPT=OWN_SCRIPT, RUNNER=runner)
    yield trainer
    trainer.close()


def only_on(*names):
    return pytest.mark.parametrize("runner", [pytest.param(name, marks=SLOW) for name in names], indirect=True)


STEERED = f"""
import runpy, time
runpy.run_path({str(ROOT / "dex_isaac_mcp" / "launch.py")!r}, {{"sys": sys.argv.insert(1, "limits")}}, "__main__")
import dex_isaac_mcp
from dex_isaac_mcp.live.envs.base import EnvAdapter
from dex_isaac_mcp.live.knobs import attribute_knob

class Env:
    gain, reset, close = 1.0, None, None
    def step(self, action):
        return time.sleep(0.002), self.gain, False, False, {{}}

class Mine(EnvAdapter):
    def knobs(self):
        yield attribute_knob(self.env, "gain", "gain", "at once")

env = dex_isaac_mcp.wrap(Mine(Env(), 1, 0.1), service_every_steps=10).env
while True:
    env.step(None)
"""


@only_on("local", "compose", "slurm")
def test_a_script_with_an_adapter_of_its_own_is_steered_through_the_runs_folder(on):
    on.do("a", STEERED)
    run = Steered(on, "a")
    at = run.change({"gain": 2})["iteration"]
    assert "pictures" in run.after(2)["absent"]
    assert (run.series("mean_reward")[at], run.series("mean_reward")[at + 1]) == (1, 2)
    assert run.refusal("look").code == "unsupported"
    run.control(action="stop")
    assert on.status("a")["state"] == run.status()["state"] == "stopped"


def test_arguments_arrive_verbatim_and_the_folder_is_the_record(on, runner):
    started = on.start("My-Task", run_name="a", num_envs=4, seed=0, max_iterations=9, extra_args=HOSTILE, device="cpu")
    status = on.wait("a", timeout=120)
    assert (status["outcome"], status["state"], status["exit_code"], status["running"]) == (
        "ended",
        "succeeded",
        0,
        False,
    )
    expected = ["--task", "My-Task", "--headless", "--num_envs", "4", "--seed", "0", "--max_iterations", "9", *HOSTILE]
    expected += ["hydra.run.dir=/tmp/hydra", "hydra.output_subdir=null", "agent.agent.experiment.experiment_name=a"]
    argv, cwd = on.text("a").splitlines()[:2]
    assert json.loads(argv.removeprefix("argv ")) == expected == started["command"][2:]
    assert cwd == f"cwd {'/workspace/isaaclab' if runner == 'compose' else on.home}"
    folder = Path(started["run_dir"])
    record = json.loads((folder / "launch.json").read_text())
    assert (record["version"], record["command"], record["seed"]) == (1, started["command"], 0)
    assert (record["runner"], record["settings"]["train"]["script"]) == (runner, str(OWN_SCRIPT))
    assert json.loads((folder / "exit.json").read_text())["exit_code"] == 0
    assert not list(on.home.rglob("pwned"))


def test_exit_status_7_and_both_streams(on):
    status = on.finished("a", "print('out'); print('err', file=sys.stderr); sys.exit(7)")
    assert (status["state"], status["exit_code"], status["container_status"]) == ("failed", 7, "exited (7)")
    assert on.text("a", tail=3) == "out\nerr\n[the process exited with status 7]"
    assert on.stop("a")["stopped"] is False
    assert on.status("a")["state"] == "failed"


def test_a_run_is_followed_and_stopped(on, tmp_path):
    events = write_events(tmp_path, {"Reward / Total reward (mean)": [(1, 1.0), (2, 5.0)]}).read_bytes()
    folder = "logs/skrl/exp/2026-01-02_03-04-05_ppo_torch_a"
    files = f"os.makedirs('{folder}/checkpoints'); open('{folder}/checkpoints/agent_2.pt', 'w').close()"
    on.do("a", f"{files}; open('{folder}/events.out.tfevents.1', 'wb', 0).write({events!r}); {FOREVER}")
    status = on.wait("a", above=3, timeout=120)
    assert (status["outcome"], status["crossed"], status["state"]) == ("crossed", {"step": 2, "value": 5}, "running")
    assert (status["log_dir"], status["checkpoints"][0]["step"]) == (str(on.home / folder), 2)
    assert [(run["run_name"], run["running"]) for run in on.list()["runs"]] == [("a", True)]
    assert on.wait("a", timeout=0.1)["outcome"] == "timeout"
    assert on.stop("a")["stopped"] is True
    assert (on.status("a")["state"], on.status("a")["reason"]) == ("stopped", None)


@pytest.mark.slow
def test_a_run_outlives_a_killed_mcp_server(on):
    gate = on.home / "go on"

    async def start_and_die(client):
        waits = f"import time\nwhile not os.path.exists({str(gate)!r}): time.sleep(0.05)\nprint('survived')"
        await call(client, "train_start", task="T", run_name="a", device="cpu", extra_args=["--do", waits])
        (server,) = [child for child in psutil.Process().children() if "dex-isaac-mcp" in " ".join(child.cmdline())]
        for process in (*server.children(recursive=True), server):
            process.kill()

    async def find_it(client):
        assert [(run["run_name"], run["running"]) for run in (await call(client, "train_list"))["runs"]] == [
            ("a", True)
        ]
        gate.touch()
        assert (await call(client, "train_wait", run_name="a"))["state"] == "succeeded"
        return (await call(client, "train_logs", run_name="a"))["text"]

    mcp_session(on, start_and_die)
    on.settings["RUNNER"] = "local"
    assert "\nsurvived\n" in mcp_session(on, find_it)


def test_a_vanished_run_is_lost(on, runner):
    started = on.do("a", FOREVER)
    on.until_it_says("a", "begun")
    if runner == "compose":
        shell("docker", "rm", "--force", started["container"])
    else:
        (job,) = [
            p for p in psutil.process_iter(["cmdline"]) if (p.info["cmdline"] or [""])[3:5][-1:] == [started["run_dir"]]
        ]
        for process in (job, *job.children()):
            process.kill()
    status = on.wait("a", timeout=60)
    assert (status["state"], status["exit_code"]) == ("lost", None)


def test_starts_at_once_do_not_collide(on):
    barrier = threading.Barrier(4)

    def start(name):
        barrier.wait()
        try:
            return on.start("T", run_name=name, device="cpu")["run_name"]
        except WorkbenchError as error:
            return error.message

    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(start, ["same", "same", None, None]))
    assert sorted(results[:2]) == ["same", "the run name 'same' is taken"]
    names = {run["run_name"] for run in on.list()["runs"]}
    assert (names, len(names)) == ({"same", *results[2:]}, 3)
    assert [on.wait(name)["state"] for name in names] == ["succeeded"] * 3


def test_the_users_evaluation_script_is_a_job_there_too(on, tmp_path):
    on.finished("a", "p = os.environ['ISAAC_MCP_RUN_DIR'] + '/model_3.pt'; open(p, 'w').write('2.5')")
    (script := tmp_path / "score.py").write_text(
        "import sys, json; f = dict(zip(sys.argv[1::2], sys.argv[2::2])); w = float(open(f['--checkpoint']).read())\n"
        "rows = [{'return': w, 'length': int(f['--seed']), 'success': i < 3} for i in range(int(f['--episodes']))]\n"
        "open(f['--out'], 'w').write('\\n'.join(map(json.dumps, rows)))"
    )
    result = on.eval("a", script=script, episodes=4, seed=11)
    assert [result[key] for key in ("mean_return", "mean_length", "success_rate")] == [2.5, 11, 0.75]


@only_on("compose", "slurm")
def test_an_unreachable_runner_is_an_error_and_never_a_lost_run(on, runner, monkeypatch, tmp_path):
    on.finished("done", "pass")
    on.do("a", FOREVER)
    on.until_it_says("a", "begun")
    with monkeypatch.context() as patch:
        patch.setenv("DOCKER_HOST", f"unix://{tmp_path}/no.sock")
        if runner == "slurm":  # Nothing listens on that port of the private network.
            (conf := tmp_path / "slurm.conf").write_text(
                Path(os.environ["SLURM_CONF"]).read_text() + "SlurmctldPort=6999\n"
            )
            patch.setenv("SLURM_CONF", str(conf))
        for tool, first in (("start", "T"), ("status", "a"), ("stop", "a")):
            assert "unreachable" in on.refusal(tool, first).message
        listing = on.list()
        assert [run["state"] for run in listing["runs"]] == [None, "succeeded"]
        assert "unreachable" in listing["warnings"][0]
        assert on.text("a").endswith("begun")
    assert on.status("a")["state"] == "running"


@only_on("compose")
def test_a_container_that_cannot_start_leaves_no_run(on):
    error = on.refusal("start", "T", device=0)
    assert (error.code, "nvidia" in error.details, 'device="cpu"' in error.hint) == ("start_failed", True, True)


@only_on("compose")
def test_a_container_out_of_memory_says_so(on, tmp_path):
    (tmp_path / "mine.yaml").write_text(
        f"services: {{isaac-lab: {{image: {os.environ['DEX_TEST_IMAGE']}, ulimits: {{data: 400000000}}}}}}"
    )
    status = on.finished("a", "bytearray(10**9)")
    assert (status["state"], "ran out of memory" in status["reason"]) == ("failed", True)


@only_on("slurm")
def test_slurm_gets_the_partition_gpus_and_time_and_a_queued_run_is_pending(on):
    on.settings |= {"SLURM_PARTITION": "gpu", "SLURM_GPUS": "1", "SLURM_TIME": "01:30:00", "SLURM_ARGS": "-J 'my job'"}
    number = on.do("first", FOREVER, device=None)["container"].split()[-1]
    on.until_it_says("first", "begun")
    described = shell("scontrol", "show", "job", number)
    assert all(words in described for words in ("Partition=gpu", "TimeLimit=01:30:00", "gpu:1", "JobName=my job"))
    on.do("second", "print('gpu', os.environ['CUDA_VISIBLE_DEVICES'])", device=None)
    on.do("held", "pass", sbatch_args=["--partition=held"])
    eventually(lambda: "Resources" in on.status("second")["reason"])
    assert [on.status(name)["state"] for name in ("first", "second", "held")] == ["running", "pending", "pending"]
    assert [on.stop(name)["state"] for name in ("held", "first")] == ["stopped", "stopped"]
    assert on.wait("second", timeout=60)["state"] == "succeeded"
    assert "\ngpu 0\n" in on.text("second")
    assert "nvalid partition" in on.refusal("start", "T", sbatch_args=["--partition=none"]).details


@only_on("slurm")
def test_what_slurm_ends_is_told_apart(on):
    numbers = [
        on.do(name, FOREVER, sbatch_args=["--time=5"])["container"].split()[-1] for name in ("cancelled", "late")
    ]
    on.until_it_says("cancelled", "begun")
    on.until_it_says("late", "begun")
    shell("scancel", numbers[0])
    shell("scontrol", "update", f"JobId={numbers[1]}", "EndTime=now")
    assert on.wait("cancelled")["state"] == "stopped"
    status = on.wait("late")
    assert (status["state"], "time limit" in status["reason"]) == ("failed", True)


@only_on("slurm")
def test_an_apptainer_image_gets_the_command_and_the_mounts(on, tmp_path, monkeypatch):
    """Apptainer cannot start in CI's sandbox, so this one only prints what it is given."""
    (program := tmp_path / "apptainer").write_text('#!/bin/sh\nprintf "%s\\n" "$@"\n')
    program.chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    on.settings["SLURM_IMAGE"] = tmp_path / "lab.sif"
    assert "lab.sif does not exist" in on.refusal("start", "T").message
    (tmp_path / "lab.sif").touch()
    on.start("T", run_name="a")
    on.wait("a")
    flags, _, inside = on.text("a").partition(f"{tmp_path}/lab.sif\n")
    logs = f'--mount="type=bind","source={on.logs}","destination=/workspace/isaaclab/logs"'
    assert {"exec", "--no-eval", "--nv", "--pwd=/workspace/isaaclab", logs} <= set(flags.splitlines())
    assert inside.splitlines()[2:5] == [str(OWN_SCRIPT), "--task", "T"]


@pytest.mark.slow
def test_an_experiment_runs_its_snapshot_with_two_seeds(runner, new_trainer, tmp_path, monkeypatch):
    project = Project(new_trainer, tmp_path, monkeypatch, RUNNER=runner)
    project.goal(settings={"device": "cpu"})
    project.set_bonus(0.7)
    project.propose()
    project.run(1, seeds=[1, 2])
    project.set_bonus("1 / 0")
    result = project.run(1, wait=300)
    assert (result["meets_goal"], result["scores"][0]["by_seed"]) == (True, [0.9, 0.9]), result
    assert json.loads((project.trainer.logs / "runs/g-001-s2/launch.json").read_text())["runner"] == runner


@only_on("slurm")
def test_a_search_whose_driver_is_killed_twice_records_each_trial_once(runner, new_trainer, tmp_path, monkeypatch):
    project = Project(new_trainer, tmp_path, monkeypatch, RUNNER=runner)
    project.goal(settings={"device": "cpu"}, seeds=1)
    space = {"agent.skill": {"low": 0, "high": 1}}
    for begun in (5, 13):
        project.search(space, trials=20)
        eventually(lambda begun=begun: len(project.run_names()) >= begun, 200)
        project.kill(".experiments/*search*/driver")
        eventually(lambda: project.status()["searches"][0]["state"] == "interrupted")
    result = project.search(wait=500)
    assert (result["state"], result["trials"], result["winner"]) == ("done", {"evaluated": 20}, True), result
    trials = open_study(project).trials
    assert [trial.state.name for trial in trials] == ["COMPLETE"] * 20
    assert len({trial.params["agent.skill"] for trial in trials}) > 15
    begun = [path.parent for path in project.trainer.logs.glob("runs/*search*/begun.json")]
    assert sorted(folder.name for folder in begun) == sorted(trial.user_attrs["trial"]["run_name"] for trial in trials)
    assert all((folder / "slurm.json").exists() for folder in begun)


@only_on("slurm")
def test_a_job_is_found_though_its_number_was_never_written_down(on):
    folder = Path(on.start("T", run_name="a", extra_args=[FOREVER], device="cpu")["run_dir"])
    number = json.loads((folder / "slurm.json").read_text())["job"]
    (folder / "slurm.json").unlink()
    assert on.status("a")["state"] in ("pending", "running")
    assert on.stop("a")["container"] == f"Slurm job {number}"


@pytest.mark.slow
@pytest.mark.timeout(600)
def test_an_exported_task_reaches_isaac_labs_script(runner, new_trainer, tmp_path):
    """The test image has no Isaac Lab. There, a script in place of that of 2.3.2 shows what it is given."""
    require_trainer()
    if runner == "compose":
        (script := tmp_path / "lab/scripts/reinforcement_learning/skrl/train.py").parent.mkdir(parents=True)
        script.write_text(
            "import importlib.util, pathlib, sys\n"
            "package = pathlib.Path(importlib.util.find_spec('arm_reach').origin).parent\n"
            "print(*sys.argv[1:4], (package / 'env_cfg.py').read_text(), (package / 'robot.py').read_text())"
        )
        trainer = new_trainer(RUNNER=runner, ACCEPT_EULA="yes", TRAIN_WORKDIR=tmp_path / "lab")
    else:
        trainer = new_trainer(RUNNER=runner, PYTHON=isaac_lab("python"))
    sizes = {"num_envs": 4, "max_iterations": 1, "device": "cpu"}
    trainer.start("Reach", robot="arm", engine="isaac", run_name="a", extra_args=["env.tolerance=5"], **sizes)
    assert trainer.wait("a", timeout=500)["state"] == "succeeded", trainer.text("a")
    if runner == "compose":
        text = trainer.text("a", tail=2000)
        assert all(part in text for part in ("--task Arm-Reach-v0 --headless", "tolerance = 5.0", "effort_limit_sim"))
    else:
        assert trainer.eval("a", episodes=2, engine="mujoco")["success_rate"] == 1
