"""Inverse kinematics and path planning, judged by plain MuJoCo, and the planned paths run in physics."""

import json
import time
from collections.abc import Iterator, Mapping
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
from ompl import base, geometric, util

from benchmarks.plain_mujoco import PlainArm
from benchmarks.timing import Row, seconds
from dex_isaac_mcp import load_scene
from dex_isaac_mcp.host import Host
from dex_isaac_mcp.models.transforms import from_quaternion
from dex_isaac_mcp.motion.requests import IkRequest
from dex_isaac_mcp.planning.goal import Goal
from dex_isaac_mcp.planning.group import arm_of
from dex_isaac_mcp.planning.planner import plan_trajectory
from dex_isaac_mcp.planning.scene import PlanningScene
from dex_isaac_mcp.planning.trajectory import Pace
from dex_isaac_mcp.protocol import Client
from dex_isaac_mcp.scene.progress import Progress
from dex_isaac_mcp.settings import Settings

_PROBLEMS = Path(__file__).parents[3] / "shared/data/planning/panda.json"
_ARMS = {"Panda": ("franka", "panda_hand"), "UR5": ("ur5_robot", "tool0"), "xArm7": ("xarm7", "link_eef")}
_POSES = 1000


def measure(folder: Path) -> Iterator[Row]:
    host = Host(Settings(folder, folder / "simd.sock"))
    try:
        for label in _ARMS:
            yield _ik(host, label)
        if not _PROBLEMS.exists():
            yield "planning", "", f"skipped: {_PROBLEMS} is missing", ""
            return
        problems = json.loads(_PROBLEMS.read_text())["problems"]
        urdf = Path(host.call("sim_reload", robot="franka", ground=False)["params"]["usd"])
        yield from _planning(host.settings, urdf, problems)
        yield _execution(host, urdf, problems)
    finally:
        host.call("sim_down")


def _ik(host: Host, label: str) -> Row:
    """Each goal is the pose of a random free configuration. It is solved in this process, and then by the daemon."""
    robot, link = _ARMS[label]
    arm = PlainArm(Path(host.call("sim_reload", robot=robot, ground=True)["params"]["usd"]), floor=True)
    random = np.random.default_rng(0)
    scene = PlanningScene.of(load_scene(robot, settings=host.settings).rig)
    group = arm_of(scene.setup.model, scene.roles, link)
    times: list[float] = []
    call_times = []
    solved = 0
    with Client(host.settings.socket) as client:
        while len(times) < _POSES:
            if not arm.is_free(wanted := random.uniform(arm.lower, arm.upper)):
                continue
            pos, rot = arm.pose(link, wanted)
            request = IkRequest(scene, group, Goal(link, np.eye(4), pos, from_quaternion(rot)))
            times.append(seconds(partial(request.answer_here, Progress())))
            began = time.perf_counter()
            answer = client.call("ik", link=link, pos=pos, rot=rot)
            call_times.append(time.perf_counter() - began)
            found = np.array([answer["positions"][joint] for joint in arm.joints])
            found_pos, found_rot = arm.pose(link, found)
            is_there = (
                np.linalg.norm(found_pos - pos) <= 1e-3 and 2 * np.arccos(np.abs(found_rot @ rot).clip(max=1)) <= 0.01
            )
            is_legal = arm.is_free(found) and (arm.lower <= found).all() and (found <= arm.upper).all()
            solved += bool(answer["solved"] and is_there and is_legal)
    result = f"{solved / _POSES:.1%}, median {median(times) * 1e3:.1f} ms"
    beside = f"a whole call to the daemon: median {median(call_times) * 1e3:.1f} ms"
    return f"IK to {_POSES:,} poses of the {label}", beside, result, "99.7%, 3 ms"


def _planning(settings: Settings, urdf: Path, problems: list[dict[str, Any]]) -> Iterator[Row]:
    scene = load_scene("franka", ground=False, settings=settings)
    group = arm_of(scene.rig.setup.model, scene.rig.roles, "panda_hand")
    searches, totals, baselines, free = [], [], [], 0
    for problem in problems:
        scene.reset()
        scene.set_state(dict(zip(group.names, problem["start"], strict=True)))
        for number, obstacle in enumerate(problem["obstacles"]):
            scene.add_prop(f"obstacle{number}", static=True, **obstacle)
        began = time.perf_counter()
        planned = plan_trajectory(PlanningScene.of(scene.rig), group, [np.array(problem["goal"])], Pace(), Progress())
        totals.append(time.perf_counter() - began)
        searches.append(planned.search_seconds)
        arm = PlainArm(urdf, problem["obstacles"])
        baselines.append(_plain_ompl(arm, problem))
        if planned.trajectory:
            path = planned.trajectory.configurations
            has_right_ends = np.allclose(path[[0, -1]], [problem["start"], problem["goal"]], atol=1e-6)
            free += has_right_ends and arm.is_path_free(path, 0.005)
    whole = f"with shortening, timing and checking: median {median(totals):.2f} s, slowest {max(totals):.1f} s"
    yield f"{len(problems)} planning problems", whole, f"{free} free at 0.005 rad steps", "all, within 10 s"
    figures = f"{median(searches) * 1e3:.1f} ms; plain OMPL {median(baselines) * 1e3:.1f} ms"
    yield "the median search", figures, f"{median(searches) / median(baselines):.2f} x", "at most 1 x"


def _plain_ompl(arm: PlainArm, problem: Mapping[str, Any]) -> float:
    """The seconds that RRT-Connect takes with a Python check, a range of 0.7 and a resolution of 0.002."""
    util.setLogLevel(util.LOG_NONE)
    count = len(arm.joints)
    space = base.RealVectorStateSpace()
    for lower, upper in zip(arm.lower, arm.upper, strict=True):
        space.addDimension(lower, upper)
    setup = geometric.SimpleSetup(space)
    setup.setStateValidityChecker(lambda state: arm.is_free(state[0:count]))
    information = setup.getSpaceInformation()
    information.setStateValidityCheckingResolution(0.002)
    start, goal = information.allocState(), information.allocState()
    start[0:count], goal[0:count] = problem["start"], problem["goal"]
    setup.setStartAndGoalStates(start, goal)
    planner = geometric.RRTConnect(information)
    planner.setRange(0.7)
    setup.setPlanner(planner)
    setup.setup()
    began = time.perf_counter()
    setup.solve(10.0)
    return time.perf_counter() - began


def _execution(host: Host, urdf: Path, problems: list[dict[str, Any]]) -> Row:
    """The gains are tuned once. Plain MuJoCo then checks the positions that the joints really went through."""
    tuned = host.call("sim_autotune", joints=["panda_joint.*"], max_error=0.001, plot=False)["joints"]
    gains = {gain: {row["joint"]: row[gain] for row in tuned} for gain in ("stiffness", "damping")}
    good, durations = 0, []
    for problem in problems:
        arm = PlainArm(urdf, problem["obstacles"])
        host.call("sim_reset", settle=0)
        host.call("sim_set_params", **gains)
        host.call("sim_set_state", positions=dict(zip(arm.joints, problem["start"], strict=True)))
        for number, obstacle in enumerate(problem["obstacles"]):
            host.call("sim_spawn_object", name=f"obstacle{number}", static=True, **obstacle)
        move = host.call("sim_move_to", positions=dict(zip(arm.joints, problem["goal"], strict=True)))
        if move["arrived"] and not move["touched"]:
            table = np.genfromtxt(move["trajectory"], delimiter=",", names=True)
            path = np.column_stack([table[f"pos_{joint}"] for joint in arm.joints])
            good += arm.is_path_free(path, 0.005) and np.abs(path[-1] - problem["goal"]).max() < 0.005
            durations.append(move["seconds"])
    beside = f"gains tuned to 0.001 rad; a median of {median(durations):.1f} simulated seconds"
    return "those paths, run in physics", beside, f"{good} arrive with no contact", "95"
