"""Learning to walk, beside `batched_walk.py`, which does it in one file with none of this package.

A policy walks if 95% of its episodes last 10 s and end 5 m away.
"""

import json
import math
import os
import re
import subprocess
import sys
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from statistics import fmean, median

import numpy as np
import torch

from benchmarks.learning import SEEDS, SHARED, Trained, Trainings, spread
from benchmarks.timing import Row, seconds
from dex_isaac_mcp.control.controller import PolicyController
from dex_isaac_mcp.control.policy import Policy
from dex_isaac_mcp.control.robot_setup import put_at_start, set_up_robot
from dex_isaac_mcp.media.clip import ClipBuffer
from dex_isaac_mcp.policy.files import PolicyFile
from dex_isaac_mcp.policy.staging import new_scene
from dex_isaac_mcp.policy.trials import Stretch, run_trial
from dex_isaac_mcp.settings import LAUNCH, Settings
from dex_isaac_mcp.tasks.building import batch_env
from dex_isaac_mcp.tasks.catalogue import default_config, load_scene
from dex_isaac_mcp.tasks.env import TaskEnv
from dex_isaac_mcp.tasks.pictures import TaskCamera
from dex_isaac_mcp.tasks.simulation.batch import BatchSimulation
from dex_isaac_mcp.train.ppo.agent import load_modules, make_agent, read_checkpoint

_PROTOTYPE = SHARED / "prototypes/batched_walk.py"
_BIPED = str(SHARED / "data/policies/biped_playground/robot.xml")
_G1 = str(SHARED / "data/policies/g1_unitree_rl_lab/g1.xml")
_WALKS = 0.95
_SCREENED = 40  # The episodes of a check on the trainer's own simulator.
_EPISODES = 40  # Those of an evaluation on the engine.
_EXPORTED_RUNS = 20
_ENV_COUNTS = (256, 512, 1024)  # The task's own number, the prototype's, and more.
_EXPLORATION = 0.4  # The deviation of the random actions, as it is halfway through a training.
_TURN = 0.5  # rad/s
_QUADRUPEDS = ("go1", "go2", "anymal_c_simple", "solo12")
_QUADRUPED_ITERATIONS = 150
# For each race: the robot, the iterations that we train for, and the prototype's first that is checked.
_RACES = {"go1": ("go1", 100, 50), "biped": (_BIPED, 230, 90)}


def measure(folder: Path) -> Iterator[Row]:
    trainings = Trainings(folder)
    yield from _step_rates(trainings.settings)
    if not _PROTOTYPE.exists():
        return
    baselines = {}
    for name in _RACES:
        ours, baselines[name] = _race(trainings, folder, name)
        ratio = median(ours) / median(baselines[name])
        beside = f"{spread(ours, '.0f')} s against {spread(baselines[name], '.0f')} s"
        yield f"{name} walks, not randomised", beside, f"{ratio:.2f} times", "0.7"
    for robot in _QUADRUPEDS:
        yield from _quadruped(trainings, robot, median(baselines["go1"]))
    runs = [trainings.train("Velocity", seed, robot=_G1) for seed in SEEDS]
    walking = spread((trainings.means(run, episodes=_EPISODES)["success"] for run in runs), ".0%")
    minutes = spread((run.seconds / 60 for run in runs), ".1f")
    yield "the G1, randomised", f"{minutes} min", f"{walking} walk", "95% in 30 min"
    yield _loop(trainings)
    yield _filming(trainings, folder)


def _velocity_env(
    settings: Settings, robot: str, *overrides: str, envs: int = 0, is_evaluating: bool = False
) -> TaskEnv:
    config = default_config("Velocity").with_overrides(overrides)
    scene = load_scene(config, robot, settings)
    assert scene
    env = batch_env(config, scene, envs or config.num_envs, is_evaluating=is_evaluating)
    env.reset([0])
    return env


def _step_rates(settings: Settings) -> Iterator[Row]:
    """The bare batch is a second copy of the env's own. It takes each step too, from the same state."""
    for envs in _ENV_COUNTS:
        env, twin = (_velocity_env(settings, "go1", envs=envs) for _ in range(2))
        assert isinstance(twin.sim, BatchSimulation) and isinstance(env.sim, BatchSimulation)
        env.reports_last_observations = False  # As in training.
        ours, bare = [], []
        for _ in range(500):
            twin.sim.batch.state[:] = env.sim.batch.state
            ours.append(seconds(partial(env.step, _EXPLORATION * env.rng.standard_normal(env.action.shape))))
            twin.sim.batch.ctrl = env.joint_pos_target - env.robot.default_joint_pos
            bare.append(seconds(partial(twin.sim.batch.step, nstep=round(env.step_dt / env.sim.dt))))
        rates = f"{envs / fmean(ours):,.0f} against {envs / fmean(bare):,.0f} a second"
        yield (
            f"env steps of {envs} Go1s, with all terms",
            rates,
            f"{fmean(bare) / fmean(ours):.2f} of Batch.step",
            "0.8",
        )


def _race(trainings: Trainings, folder: Path, name: str) -> tuple[list[float], list[float]]:
    """The seconds of training until a policy first walks, for us and for the prototype, which take turns."""
    robot, iterations, first_checked = _RACES[name]
    ours, theirs = [], []
    for seed in SEEDS:
        overrides = ["env.randomize=false", "agent.checkpoint_every=10"]
        run = trainings.train("Velocity", seed, robot=robot, max_iterations=iterations, extra_args=overrides)
        ours.append(_seconds_to_walk(trainings, run, robot))
        theirs.append(_prototype_seconds(folder, name, seed, first_checked))
    return ours, theirs


def _seconds_to_walk(trainings: Trainings, run: Trained, robot: str) -> float:
    """A checkpoint must walk on the batch, as the prototype's must on its own, and then on the engine as well."""
    env = _velocity_env(trainings.settings, robot, "env.randomize=false", envs=_SCREENED, is_evaluating=True)
    agent = make_agent(env.config.agent, env, 1, "cpu")
    for checkpoint in run.checkpoints:
        load_modules(agent, read_checkpoint(Path(checkpoint["file"]))[1], optimizer=False)
        env.reset([0])
        has_fallen = np.zeros(env.num_envs, bool)
        while has_fallen.mean() <= 1 - _WALKS and not env.time_outs.any():
            with torch.no_grad():
                seen = agent.checkpoint_modules["observation_preprocessor"](torch.tensor(env.observations))
                has_fallen |= env.step(agent.policy.most_likely_action(seen).numpy())[2]
        if (env.metric("success") * ~has_fallen).mean() < _WALKS:
            continue
        if trainings.means(run, checkpoint=checkpoint["name"], episodes=_EPISODES)["success"] >= _WALKS:
            return trainings.seconds_at(run, checkpoint["step"])
    return math.inf


def _prototype_seconds(folder: Path, name: str, seed: int, first_checked: int) -> float:
    """Run a copy that takes a seed, and checks fewer robots five times as often. Its checks are not timed."""
    text = _PROTOTYPE.read_text()
    for old, new in (
        ("Path(__file__)", f"Path({str(_PROTOTYPE)!r})"),
        ("manual_seed(0)", f"manual_seed({seed})"),
        ("threads, seed=0)", f"threads, seed={seed})"),
        ("iteration % 25 == 0", f"iteration % 5 == 0 and iteration >= {first_checked}"),
        (
            "= evaluate(setup, actor, threads)",
            f"= (globals().update(ENVS={_SCREENED}), evaluate(setup, actor, threads))[1]",
        ),
        ('            print(f"{iteration', '            globals().update(ENVS=512)\n            print(f"{iteration'),
    ):
        assert text.count(old) == 1, old
        text = text.replace(old, new)
    (copy := folder / _PROTOTYPE.name).write_text(text)
    with subprocess.Popen([sys.executable, copy, name, "400"], stdout=subprocess.PIPE, text=True) as process:
        for line in process.stdout or ():
            elapsed, percent = re.findall(r"(\d+) s \(CPU.* (\d+)% walk", line)[0]
            if int(percent) >= 100 * _WALKS:
                process.terminate()
                return float(elapsed)
    return math.inf


def _quadruped(trainings: Trainings, robot: str, baseline: float) -> Iterator[Row]:
    runs = [trainings.train("Velocity", seed, robot=robot, max_iterations=_QUADRUPED_ITERATIONS) for seed in SEEDS]
    walking = spread((trainings.means(run, episodes=_EPISODES)["success"] for run in runs), ".0%")
    ratio = median(run.seconds for run in runs) / baseline
    beside = f"{spread((run.seconds for run in runs), '.0f')} s, {ratio:.1f} times the prototype's Go1"
    yield f"{robot}, randomised", beside, f"{walking} walk", "95% within 5 times"
    policies = [trainings.call("policy_export", run_name=run.name)["path"] for run in runs]
    for engine in ("mujoco", "physx"):
        shares, turns = zip(*(_exported(policy, engine, trainings.settings) for policy in policies), strict=True)
        beside = f"told {_TURN} rad/s, it turns at {spread(turns, '.2f')}"
        yield f"{robot}, exported, on {engine}", beside, f"{spread(shares, '.0%')} walk", "90%"


def _exported(path: str, engine: str, settings: Settings) -> tuple[float, float]:
    """The share of runs of the policy runner that walk from random starts, and the rate at which one turns."""
    file = PolicyFile.open(path, settings)
    robot = set_up_robot(file.read_robot(engine), file.config, settings)
    policy, rig = Policy(file.config, file.network, robot.start), new_scene(file, robot).rig
    random = np.random.default_rng(0)

    def trial(command: list[float]) -> tuple[bool, float]:
        put_at_start(rig, robot.setup.start + random.uniform(-0.1, 0.1, len(robot.start)), robot.setup.model.root_pose)
        stretch = Stretch("", np.array(command), seconds=10, settle=2)
        outcome = run_trial(rig, PolicyController(policy, rig, stretch.command), [stretch])
        if outcome.failure:
            return False, math.nan
        return math.hypot(*rig.engine.body_poses()[0, :2, 3]) >= 5, float(outcome.measured[0].velocity[2])

    return float(np.mean([trial([0.8, 0, 0])[0] for _ in range(_EXPORTED_RUNS)])), trial([0.5, 0, _TURN])[1]


def _filming(trainings: Trainings, folder: Path) -> Row:
    """A run's time varies by more than the cost, so this counts CPU time, as if the training stood still for it."""
    run = trainings.train("Velocity", SEEDS[0], robot="go1")
    clips = len(list(folder.glob(f"logs/runs/{run.name}/live/media/progress/iteration_*.gif")))
    env, buffer = _velocity_env(trainings.settings, "go1", envs=1), ClipBuffer.lasting(2, 0.02)
    began = sum(os.times()[:4])
    camera = TaskCamera(env)
    while buffer.show(partial(camera.view, 0), ""):
        pass
    buffer.save(reel := folder / "reel.npz")
    request = {"reel": str(reel), "path": str(folder / "iteration_1.gif"), "budget_mb": 1, "draft": True}
    subprocess.run([sys.executable, LAUNCH, "live.film"], input=json.dumps(request), text=True, capture_output=True)
    cost = sum(os.times()[:4]) - began
    beside = f"{clips} of {cost:.1f} s each, in {run.seconds:.0f} s"
    return "unasked clips of the Go1", beside, f"{clips * cost / run.seconds:.1%}", "3%"


def _loop(trainings: Trainings) -> Row:
    """The goal and the guards are those that Walker2d fails in docs/guides/experiments.md."""
    call = trainings.call
    criteria, guards = ["distance >= 5 in 80%"], ["single_support >= 0.5", "alternation >= 0.7"]
    call(
        "exp_goal",
        name="walk",
        task="Velocity",
        criteria=criteria,
        guards=guards,
        episodes=100,
        settings={"robot": _BIPED},
        seeds=1,
    )
    call("exp_propose", goal="walk", hypothesis="The task's defaults teach it.", prediction="It walks 5 m.")
    call("exp_run", id="walk-001", wait=3600)
    status = call("exp_status", goal="walk")
    figures = ", ".join(f"{row['criterion']}: {row['value']:.2f}" for row in status["distance"])
    return "the biped, through the loop", figures, "met" if status["met"] else "not met", "met"
