"""The stated limits outside the daemon: each can be reached in 2 GB of memory, and one more is refused."""

import json
import math
import shutil
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor, as_completed
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import numpy as np
import psutil
import pytest
import trimesh
from loop_support import POSTURE, SUCCESS
from support import BIN, eventually, slider_urdf
from train_support import pairs, require_trainer, write_events

from dex_isaac_mcp import limits
from dex_isaac_mcp.errors import WorkbenchError

pytestmark = pytest.mark.slow


MEMORY = 2 * 10**9
REWARD = "Train/mean_reward"


def cap(pid):
    (process := psutil.Process(pid)).rlimit(psutil.RLIMIT_DATA, (MEMORY, MEMORY))
    return process


def capped(owner, tool, /, **args):
    """Through the CLI, which waits for its arguments until it is capped. What it starts inherits the cap."""
    command, pipe = [BIN / "dex-isaac", "call", tool, "-"], subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=pipe, env=owner.env, text=True) as process:
        cap(process.pid)
        out, errors = process.communicate(json.dumps(args, default=str))
    assert process.returncode == 0, out + errors
    return json.loads(out)


def refusal(owner, tool, /, **args):
    with pytest.raises(WorkbenchError) as caught:
        owner.call(tool, **args)
    return str(caught.value)


def rail_with(parts):
    return slider_urdf().replace(">", f' xmlns:xacro="http://www.ros.org/wiki/xacro">{parts}', 1)


def test_xacro_includes_and_macro_calls(trainer, tmp_path):
    (tmp_path / "part.xacro").write_text("<robot/>")
    model, include = tmp_path / "rail.xacro", '<xacro:include filename="part.xacro"/>'
    macro = '<xacro:macro name="m" params=""/>'
    for parts in (include * 2_000, macro + "<xacro:m/>" * 10_000):
        model.write_text(rail_with(parts))
        assert capped(trainer, "robot_check", robot=model)["movable_joints"] == 1
    for parts, words in ((include * 2_001, "2,000 includes"), (macro + "<xacro:m/>" * 10_001, "10,000")):
        model.write_text(rail_with(parts))
        assert words in refusal(trainer, "robot_check", robot=model)


def test_envs_of_the_tools(new_sim):
    sim = new_sim()
    names = [capped(sim, "env_make", env_id="CartPole-v1")["env"]]
    try:
        names += (sim.host.call("env_make", env_id="CartPole-v1")["env"] for _ in range(limits.AGENT_ENVS - 1))
        assert f"{limits.AGENT_ENVS} envs" in refusal(sim.host, "env_make", env_id="CartPole-v1")
        assert [sim.host.call("env_step", env=name)["steps"] for name in names] == [1] * limits.AGENT_ENVS
    finally:
        for name in names:
            sim.host.call("env_control", env=name, action="close")


def test_names_texts_and_log_lines(trainer):
    name, statements = "n" * 100, f"for n in range({2 * limits.LOG_LINES}): print(n) #".ljust(limits.TEXT_CHARACTERS)
    assert "up to 100" in str(trainer.refusal("do", name + "n", statements))
    assert f"{limits.TEXT_CHARACTERS:,}" in str(trainer.refusal("do", name, statements + " "))
    assert trainer.finished(name, statements)["state"] == "succeeded"
    lines = capped(trainer, "train_logs", run_name=name, tail=limits.LOG_LINES)["text"].splitlines()
    assert lines[:-1] == [str(n) for n in range(limits.LOG_LINES + 1, 2 * limits.LOG_LINES)]
    assert f"{limits.LOG_LINES:,}" in str(trainer.refusal("text", name, tail=limits.LOG_LINES + 1))


def test_long_log_lines_give_fewer(trainer):
    folder = trainer.finished("a", "for n in range(300): print(f'{n:03}', 'x' * 1_000)")["run_dir"]
    note, *lines = trainer.text("a").splitlines()
    assert folder in note
    assert [line[:4] for line in lines[:-1]] == [f"{n} " for n in range(301 - len(lines), 300)]
    assert 30 < len(lines) <= 41


def test_points(trainer):
    write_events(trainer.logs / "a", {REWARD: (points := [(step, step % 7) for step in range(limits.POINTS)])})
    assert pairs(capped(trainer, "train_metrics", run_name="a", tag=REWARD, max_points=limits.POINTS)) == points
    assert f"{limits.POINTS:,}" in str(trainer.refusal("metrics", "a", tag=REWARD, max_points=limits.POINTS + 1))


def test_runs_compared_and_tags_plotted(trainer):
    names = [f"run{n}" for n in range(limits.COMPARED_RUNS + 1)]
    tags = [REWARD, *(f"Loss/{n}" for n in range(limits.PANELS))]
    for level, name in enumerate(names):
        write_events(trainer.logs / name, {tag: [(step, level) for step in range(20)] for tag in tags})
    curves = capped(trainer, "train_compare", run_names=names[:-1])["curves"]
    assert {each["run_name"]: each["final"] for each in curves} == {name: n for n, name in enumerate(names[:-1])}
    assert f"to {limits.COMPARED_RUNS}" in str(trainer.refusal("compare", names))
    assert [each["tag"] for each in capped(trainer, "train_plot", run_name="run0", tags=tags[1:])["curves"]] == tags[1:]
    assert f"to {limits.PANELS}" in str(trainer.refusal("plot", "run0", tags=tags))


def test_a_status_stays_short_with_many_tags_and_checkpoints(trainer):
    folder = Path(trainer.finished("a", "pass")["run_dir"])
    write_events(folder, {tag: [(1, 0.5)] for tag in (*(f"Episode_Reward/term_{n}" for n in range(299)), REWARD)})
    for step in range(200):
        (folder / f"model_{step}.pt").write_text("weights")
    for status in (trainer.status("a"), trainer.wait("a")):
        assert (status["checkpoints"][-1]["step"], status["latest_metrics"][REWARD]["value"]) == (199, 0.5)
        assert "of its 300 tags" in status["reason"]
        assert len(json.dumps(status)) < 10_000


def test_stages_and_reward_files(steered, tmp_path):
    run, plan, terms = steered().dial(), tmp_path / "stages.json", tmp_path / "terms.py"
    cap(run.process.pid)
    stages = [{"name": f"s{n}", "knobs": {"env.decoy": n}, "min_iterations": 1} for n in range(limits.STAGES + 1)]
    load = {"action": "load", "stage": str(plan), "why": "a test"}
    add, source = {"function": f"{terms}:one", "weight": 1, "why": "a test"}, "def one(env):\n    return 1\n#"
    knobs = run.knobs()["knobs"]
    plan.write_text(json.dumps(stages))
    terms.write_text(source.ljust(limits.REWARD_FILE_BYTES + 1))
    assert f"to {limits.STAGES}" in str(run.refusal("curriculum", **load))
    assert f"{limits.REWARD_FILE_BYTES:,}" in str(run.refusal("add_reward", **add))
    assert (run.knobs()["knobs"], "stage" in run.status()) == (knobs, False)
    plan.write_text(json.dumps(stages[:-1]))
    terms.write_text(source.ljust(limits.REWARD_FILE_BYTES))
    run.curriculum(**load)
    assert run.add_reward(**add)["changes"][0]["value"] == 1
    last = (stages[-2]["name"], limits.STAGES - 1)  # They are in two files, which are written one after the other.
    eventually(lambda: (run.curriculum()["stage"], run.value("env.decoy")) == last)


def test_guards_and_traces(steered):
    run, most = steered().dial(), limits.GUARDED_ITERATIONS
    cap(run.process.pid)
    run.after(20)
    change = {"knobs": {"env.gain": 2}, "guard": "mean_reward", "why": "a test"}
    assert f"{most:,}" in str(run.refusal("set", iterations=most + 1, **change))
    for tool in ("look", "diagnose"):
        assert f"to {limits.CLIP_SECONDS}" in str(run.refusal(tool, seconds=limits.CLIP_SECONDS + 0.1))
    assert run.value("env.gain") == 1
    with ThreadPoolExecutor(9) as pool:
        takes = [pool.submit(run.diagnose, seconds=limits.CLIP_SECONDS) for _ in range(9)]
        assert "8 recordings" in str((refused := next(as_completed(takes))).exception())
        changed = run.set(iterations=most, **change)
    assert [each.result()["seconds"] for each in takes if each is not refused] == [limits.CLIP_SECONDS] * 8
    assert (changed["guard"]["outcome"], changed["guard"]["until"]) == ("kept", changed["iteration"] + most)


def test_the_keys_choices_and_trials_of_a_search(project):
    choices = {"choices": list(range(limits.SEARCH_CHOICES))}
    space = {f"agent.k{n}": choices for n in range(limits.SEARCH_KEYS)}
    for more, limit in (
        ({"space": space | {"agent.more": choices}}, limits.SEARCH_KEYS),
        ({"space": {"agent.k": {"choices": [-1, *choices["choices"]]}}}, limits.SEARCH_CHOICES),
        ({"trials": limits.TRIALS + 1}, limits.TRIALS),
        ({"parallel": limits.PARALLEL_TRIALS + 1}, limits.PARALLEL_TRIALS),
        ({"sampler": "grid"}, limits.TRIALS),
    ):
        assert f" {limit:,}" in refusal(project, "exp_search", **{"goal": "g", "space": space} | more)
    capped(project.trainer, "exp_search", goal="g", space=space, trials=limits.TRIALS)
    assert len(eventually(lambda: project.search(wait=1)["best"], 60)["settings"]) == limits.SEARCH_KEYS


def test_goal_names_criteria_and_seeds(project):
    criteria = [SUCCESS | {"value": n / 100} for n in range(limits.CRITERIA + 1)]
    guards = [POSTURE | {"value": n / 100} for n in range(limits.CRITERIA + 1)]
    name, seeds = "g" * 60, list(range(limits.SEEDS + 1))
    goal = {"name": name, "task": "T", "criteria": criteria[1:], "guards": guards[1:]}
    goal["eval_script"] = project.code / "score.py"
    assert "up to 60" in refusal(project, "exp_goal", **goal | {"name": name + "g"})
    for more in ({"criteria": criteria}, {"guards": guards}):
        assert f"to {limits.CRITERIA}" in refusal(project, "exp_goal", **goal | more)
    assert list(project.call("exp_status")["goals"]) == ["g"]
    project.call("exp_goal", **goal)
    proposal = project.call("exp_propose", goal=name, hypothesis="h" * limits.TEXT_CHARACTERS, prediction="It does.")
    assert f"to {limits.SEEDS}" in refusal(project, "exp_run", id=proposal["id"], seeds=seeds)
    ran = capped(project.trainer, "exp_run", id=proposal["id"], seeds=seeds[1:], wait=150)
    assert [len(score["by_seed"]) for score in ran["scores"]] == [limits.SEEDS] * 2 * limits.CRITERIA


def test_files_of_code(project):
    there = [path for path in project.code.iterdir() if path.is_file()]
    for number in range(limits.SNAPSHOT_FILES - len(there)):
        (project.code / f"{number}.py").touch()
    assert project.propose()["id"] == "g-001"
    (more := project.code / "more.py").touch()
    assert f"{limits.SNAPSHOT_FILES:,}" in project.refusal("run", 1)
    more.unlink()
    assert capped(project.trainer, "exp_run", id="g-001", wait=150)["scores"][0]["value"] == 0.2
    assert len(json.loads((project.folder / "001/files.json").read_text())["files"]) == limits.SNAPSHOT_FILES


def test_experiments(project):
    """All but the first and the last are copies of one proposal."""
    project.tried()
    project.propose({"agent.skill": 0.3})
    for number in range(3, limits.EXPERIMENTS):
        shutil.copytree(project.folder / "002", project.folder / f"{number:03}")
    assert project.propose({"agent.skill": 0.4})["id"] == f"g-{limits.EXPERIMENTS}"
    assert f"{limits.EXPERIMENTS} experiments" in project.refusal("propose", {"agent.skill": 0.5})
    status = capped(project.trainer, "exp_status", goal="g")
    assert (status["best"], status["experiments"][-1]["id"]) == ("g-001", f"g-{limits.EXPERIMENTS}")
    assert len(json.dumps(status)) < 5_000
    assert f"g-{limits.EXPERIMENTS}" in Path(capped(project.trainer, "exp_report", goal="g")["path"]).read_text()


@pytest.mark.timeout(1800)
def test_steps_leave_memory_flat(new_sim):
    sim = new_sim()
    daemon = cap(sim.up(robot="arm")["pid"])
    assert f"{limits.STEPS:,}" in str(sim.refusal("step", n=limits.STEPS + 1))
    assert sim.step(n=1_000)["steps"] == 1_000
    before = daemon.memory_info().rss
    assert sim.step(n=limits.STEPS)["steps"] == limits.STEPS + 1_000
    assert daemon.memory_info().rss < before + 10**7
    assert all(map(math.isfinite, sim.pos().values()))


@pytest.mark.timeout(900)
def test_a_log_to_fit(new_sim):
    sim = new_sim()
    cap(sim.up(robot="arm")["pid"])
    trace = np.genfromtxt(
        sim.trace(motion="chirp", seconds=20, name="c.csv", plot=False)["path"], delimiter=",", names=True
    )
    times, log = np.linspace(0, 20, 2_500_000), sim.folder / "log.csv"
    columns = [times, *(np.interp(times, trace["time"], trace[name]) for name in ("target_elbow", "pos_elbow"))]
    np.savetxt(log, np.column_stack(columns), ("%.6f", "%.4f", "%.4f"), ",", header="time,target_elbow,pos_elbow")
    log.write_bytes(log.read_bytes().ljust(limits.LOG_BYTES))
    assert sim.identify(path=log, plot=False)["rows"] == len(times)
    log.write_bytes(log.read_bytes() + b" ")
    assert "64 MiB" in str(sim.refusal("identify", path=log))


@pytest.mark.timeout(900)
def test_envs_of_the_built_in_trainer(new_trainer):
    require_trainer()
    trainer, most = new_trainer(), limits.BUILT_IN_ENVS
    assert f"{most:,}" in str(trainer.refusal("start", "CartPole-v1", num_envs=most + 1))
    for task, envs in (("CartPole-v1", most), ("Reach", 64)):
        capped(trainer, "train_start", task=task, run_name=task, num_envs=envs, max_iterations=1, device="cpu")
        assert trainer.wait(task, timeout=400)["state"] == "succeeded", trainer.text(task)


def test_a_clip(steered):
    cap((run := steered().dial()).process.pid)
    clip = capped(run.trainer, "live_look", run_name=run.name, seconds=limits.CLIP_SECONDS)
    assert (clip["seconds"], Path(clip["path"]).read_bytes()[:3]) == (limits.CLIP_SECONDS, b"GIF")


def test_files_at_a_url(trainer, tmp_path):
    (site := tmp_path / "site").mkdir()
    box, visuals = trimesh.creation.box().export(file_type="stl"), []
    for number in range(limits.FETCHED_FILES):
        (site / f"{number}.stl").write_bytes(box)
        visuals.append(f'<visual><geometry><mesh filename="{number}.stl"/></geometry></visual>')
    for name, parts in (("most.urdf", visuals[1:]), ("more.urdf", visuals)):
        (site / name).write_text(slider_urdf().replace("</inertial>", "</inertial>" + "".join(parts)))
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=site)) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}"
        try:
            assert capped(trainer, "robot_check", robot=f"{url}/most.urdf")["movable_joints"] == 1
            assert f"{limits.FETCHED_FILES:,}" in refusal(trainer, "robot_check", robot=f"{url}/more.urdf")
        finally:
            server.shutdown()
