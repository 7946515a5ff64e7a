"""Observations and actions, against values that are worked out by hand or by SciPy."""

from dataclasses import fields, replace
from typing import get_args

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from dex_isaac_mcp.config.policy import PolicyConfig, TermName
from dex_isaac_mcp.control.actions import Actions
from dex_isaac_mcp.control.joints import PolicyJoints
from dex_isaac_mcp.control.observations import Observations
from dex_isaac_mcp.control.state import RobotState
from dex_isaac_mcp.core.schema import parse
from dex_isaac_mcp.errors import WorkbenchError
from dex_isaac_mcp.models.transforms import transform

POSE_COMMAND = {"kind": "pose", "body": "tool", "tool": "hand"}


def configured(*terms, **keys):
    terms = [{"term": term} if isinstance(term, str) else term for term in terms]
    config = parse(PolicyConfig, {"dt": 0.1, "joints": ["c", "a"], "observations": terms, **keys})
    return config, PolicyJoints(config, {"a": 0.1, "b": 0.2, "c": 0.3})


def random_state(seed):
    chance = np.random.default_rng(seed)

    def pose():
        return transform(chance.normal(size=3), Rotation.random(random_state=chance).as_matrix())

    command = [*chance.normal(size=3), *Rotation.random(random_state=chance).as_quat()]
    joints, base, actions = chance.normal(size=(3, 3)), chance.normal(size=(3, 3)), chance.normal(size=(2, 2))
    return RobotState(chance.uniform(0, 9), *joints, pose(), *base, np.array(command), *actions, pose(), pose(), pose())


def observed(state, *terms, **keys):
    return Observations(*configured(*terms, **keys)).frame(state)


def test_joint_terms_are_in_the_networks_order_and_count_from_the_default():
    state = replace(random_state(0), joint_pos=np.array([1.0, 2, 3]), joint_vel=np.array([4.0, 5, 6]))
    others = {"term": "joint_pos", "joints": ["b"]}
    frame = observed(state, "joint_pos", "joint_pos_abs", "joint_vel", others, default_pos={"a|c": 0.5})
    assert frame == pytest.approx([2.5, 0.5, 3, 1, 6, 4, 1.8])


def test_a_value_is_offset_then_clipped_then_scaled():
    term = {"term": "constant", "values": [1, 5, -5], "offset": 1, "clip": [-2, 3], "scale": [7, 10, 0.1]}
    assert observed(random_state(0), term, {**term, "tanh": True}) == pytest.approx([0, 30, -0.2, 0, 1, np.tanh(-0.2)])


@pytest.mark.parametrize("seed", range(5))
def test_frames_and_quaternions_agree_with_scipy(seed):
    state = random_state(seed)
    base, body, last = (
        Rotation.from_matrix(p[:3, :3]) for p in (state.base_pose, state.body_pose, state.last_body_pose)
    )
    goal = Rotation.from_quat(np.roll(state.command[3:], -1))

    def sine_axis(turn):
        return turn.as_rotvec() / turn.magnitude() * np.sin(turn.magnitude())

    for term, expected in (
        ({"term": "base_ang_vel", "frame": "world"}, base.apply(state.base_ang_vel)),
        ({"term": "base_quat", "order": "xyzw"}, base.as_quat(canonical=True)),
        ("body_quat", np.roll(body.as_quat(canonical=True), 1)),
        ({"term": "command", "order": "xyzw"}, [*state.command[:3], *goal.as_quat()]),
        ("goal_angle", [(goal * body.inv()).magnitude()]),
        ("goal_turn", sine_axis(goal * body.inv())),
        ("body_turn", sine_axis(body * last.inv())),
    ):
        assert observed(state, term, command=POSE_COMMAND) == pytest.approx(expected), term


def test_the_tool_terms_see_the_body_from_the_tool():
    state = random_state(0)
    relative = np.linalg.solve(state.tool_pose, state.body_pose)
    expected = [*relative[:3, 3], *relative[:3, :2].ravel(), *state.tool_pose[:3, :2].ravel()]
    seen = observed(state, "body_pos_in_tool", "body_axes_in_tool", "tool_axes", command=POSE_COMMAND)
    assert seen == pytest.approx(expected)


def test_a_clock_has_its_phases_and_can_stop_while_standing():
    clock = {"term": "clock_sin", "period": 2, "phases": [0, 0.25, 0.5], "off_below": 0.1}
    state = replace(random_state(0), time=0.5, command=np.array([0.2, 0, 0]))
    assert observed(state, clock, {**clock, "term": "clock_cos"}) == pytest.approx([1, 0, -1, 0, -1, 0])
    assert not observed(replace(state, command=np.array([0.05, 0, 0])), clock).any()


@pytest.mark.parametrize(
    ("history", "expected"),
    [
        ({"layout": "term", "first": "oldest"}, [1, 1, 2, 10, 10, 20]),
        ({"layout": "term", "first": "newest"}, [2, 1, 1, 20, 10, 10]),
        ({"layout": "frame", "first": "oldest"}, [1, 10, 1, 10, 2, 20]),
        ({"layout": "frame", "first": "newest", "start": "zeros"}, [2, 20, 1, 10, 0, 0]),
    ],
)
def test_the_layouts_of_a_history(history, expected):
    observations = Observations(*configured("time", {"term": "time", "scale": 10}, history={"length": 3, **history}))
    frames = None
    for time in (1.0, 2.0):
        frames = observations.remember(frames, observations.frame(replace(random_state(0), time=time)))
    assert observations.inputs(frames)[""].tolist() == expected


def test_every_term_gives_many_envs_what_it_gives_each():
    extra = {"period": 0.7, "off_below": 1.8, "values": [1, 2], "size": 2, "frame": "world"}
    terms = [{"term": name, **extra} for name in get_args(TermName) if name != "external"]
    observations = Observations(*configured(*terms, command=POSE_COMMAND, history={"length": 2}))
    states = [random_state(seed) for seed in range(4)]
    together = RobotState(*(np.array([getattr(state, f.name) for state in states]) for f in fields(RobotState)[:-1]))

    def inputs(state):
        return observations.inputs(observations.remember(None, observations.frame(state)))[""]

    assert inputs(together) == pytest.approx(np.array([inputs(state) for state in states]))


@pytest.mark.parametrize(
    ("keys", "targets"),
    [
        ({}, [0.3 + 6, 0.1 - 1]),
        ({"action_offset": 0}, [6, -1]),
        ({"action_clip": 1}, [0.3 + 2, 0.1 - 1]),
        ({"action_filter": 0.5}, [0.3 + 4, 0.1 + 0.5]),
        ({"action_mode": "increment"}, [30 + 6, 10 - 1]),
        ({"action_mode": "relative", "target_limits": {"c": [0, 5]}}, [5, -1]),
        ({"action_mode": "effort"}, [6, -1]),
    ],
)
def test_actions_become_targets(keys, targets):
    positions = np.array([1.0, 2, 3])
    state = replace(random_state(0), joint_pos=positions, joint_target=10 * positions, filtered_action=np.ones(2))
    action = Actions(*configured("time", action_scale=2, **keys)).apply(np.array([3, -0.5]), state)
    assert action.targets == pytest.approx(targets)


@pytest.mark.parametrize(
    ("term", "keys", "words"),
    [
        ("joint_poss", {}, "Did you mean 'joint_pos'"),
        ({"term": "time", "clip": [1, -1]}, {}, "upside down"),
        ("clock_sin", {}, "`period`"),
        ("goal_offset", {}, "`command.body`"),
        ({"term": "joint_vel", "scale": [1, 2, 3]}, {}, "3 numbers, but the term has 2"),
        ("time", {"joints": ["a", "knee"]}, "no joint 'knee'"),
        ("time", {"joints": ["a", "a"]}, "more than once"),
        ("time", {"default_pos": {"a": 0}}, "default_pos has no value for c"),
        ({"term": "height_scan", "size": 1000}, {"history": {"length": 1000}}, "limit"),
    ],
)
def test_a_fault_is_named(term, keys, words):
    with pytest.raises(WorkbenchError, match=words):
        Observations(*configured(term, **keys))
