"""Inverse kinematics on a planar arm, whose answers follow from the law of cosines."""

import math

import numpy as np
import pytest
from motion_support import FORE, HEIGHT, PLANAR_GAINS, UPPER, load_gantry, planar_tip, planar_urdf

POINT = [0.5, 0, HEIGHT]
ELBOW = math.acos((0.5**2 - UPPER**2 - FORE**2) / (2 * UPPER * FORE))


def load(sim, start=0.5, urdf=None, **config):
    sim.load_urdf(urdf or planar_urdf(), actuator=PLANAR_GAINS, init_joint_pos={"elbow": start}, **config)


@pytest.mark.parametrize("side", [1, -1])
def test_the_solution_is_the_one_near_the_present_pose_and_nothing_moves(sim, side):
    load(sim, start=side)
    before = sim.everything()
    answer = sim.ik(pos=POINT)
    assert (answer["solved"], answer["link"], answer["reason"], answer["rot_error"]) == (True, "tip", None, None)
    assert answer["positions"]["elbow"] == pytest.approx(side * ELBOW, abs=1e-3)
    assert planar_tip(**answer["positions"]) == pytest.approx(POINT, abs=1e-4)
    assert sim.everything() == before


def test_an_orientation_or_one_axis_chooses_the_other_elbow(sim):
    load(sim)
    shoulder = math.atan2(FORE * math.sin(ELBOW), UPPER + FORE * math.cos(ELBOW))
    heading = shoulder - ELBOW
    rot = [math.cos(heading / 2), 0, 0, math.sin(heading / 2)]
    for goal in ({"rot": rot}, {"direction": [math.cos(heading), math.sin(heading), 0], "axis": [2, 0, 0]}):
        answer = sim.ik(link="tip", pos=POINT, **goal)
        assert answer["positions"] == pytest.approx({"shoulder": shoulder, "elbow": -ELBOW}, abs=1e-3)
    assert sim.ik(link="tip", pos=POINT, rot=[1, 0, 0, 0])["cause"] == "orientation"


def test_out_of_reach_says_by_how_much(sim):
    load(sim)
    answer = sim.ik(link="tip", pos=[0.6, 0.8, HEIGHT])
    assert (answer["solved"], answer["cause"]) == (False, "out_of_reach")
    assert answer["pos_error"] == pytest.approx(1 - UPPER - FORE, abs=2e-3)
    assert "by 0.3" in answer["reason"]


def test_a_limit_is_named(sim):
    load(sim, urdf=planar_urdf(elbow=(-1, 1)))
    answer = sim.ik(link="tip", pos=POINT)
    assert answer["cause"] == "limit"
    assert "elbow at" in answer["reason"]
    assert f"{ELBOW:.3g}" in answer["reason"]
    assert abs(answer["positions"]["elbow"]) <= 1


def test_an_obstacle_turns_the_elbow_away_and_two_are_named(sim):
    load(sim)
    shoulder = math.atan2(FORE * math.sin(ELBOW), UPPER + FORE * math.cos(ELBOW))
    for name, side in (("post", -1), ("pillar", 1)):
        pos = [UPPER * math.cos(shoulder), side * UPPER * math.sin(shoulder), HEIGHT]
        sim.spawn_object(name=name, pos=pos, static=True)
        answer = sim.ik(link="tip", pos=POINT)
        assert answer["solved"] == (name == "post")
        assert not answer["solved"] or answer["positions"]["elbow"] == pytest.approx(-ELBOW, abs=1e-3)
    assert answer["cause"] == "collision"
    assert any(
        f"{link} and {prop} overlap" in answer["reason"] for link in ("upper", "fore") for prop in ("post", "pillar")
    )


def test_an_overlap_of_the_present_pose_is_not_forgiven_at_the_goal(sim):
    load(sim)
    sim.spawn_object(name="block", size=[0.1] * 3, pos=planar_tip(0, 0.5), static=True)
    assert sim.ik(link="tip", pos=planar_tip(0.01, 0.5))["cause"] == "collision"


@pytest.mark.parametrize(
    ("more", "config", "offset"),
    [
        ('<mimic joint="shoulder" multiplier="-2" offset="0.1"/>', {}, 0.1),
        ("", {"couplings": [{"leader": "shoulder", "follower": "elbow", "ratio": -2}]}, 0),
    ],
)
def test_a_follower_moves_with_its_leader_and_its_limit_counts(sim, more, config, offset):
    sim.load_urdf(planar_urdf(more=more), actuator={"stiffness": {"shoulder": 500}}, **config)
    answer = sim.ik(link="tip", pos=planar_tip(0.7, offset - 1.4))
    assert answer["positions"] == pytest.approx({"shoulder": 0.7}, abs=1e-3)
    assert not sim.ik(link="tip", pos=planar_tip(0.7, 0.3))["solved"]
    assert not sim.ik(link="tip", pos=planar_tip(1.6, offset - 3.2))["solved"]


def test_an_added_and_turned_robot_is_solved_in_the_world_frame(sim):
    load(sim)
    sim.add_robot(name="other", robot=str(sim.folder / "robot.json"), pos=[3, 0, 0], rot=[0, 0, 0, 1])
    positions = sim.ik(link="other/tip", pos=[2.5, 0.1, HEIGHT])["positions"]
    assert list(positions) == ["other/shoulder", "other/elbow"]
    assert planar_tip(*positions.values()) == pytest.approx([0.5, -0.1, HEIGHT], abs=1e-4)


def test_the_fingers_stay_as_they_are_even_for_a_link_of_theirs(sim):
    load_gantry(sim)
    answer = sim.ik(link="left", pos=[0.1, 0.2, 0.3], rot=[1, 0, 0, 0])
    assert answer["positions"] == pytest.approx({"x": 0.1, "y": 0.2, "z": -0.09, "wrist": 0}, abs=1e-4)
    assert "and the floor overlap" in sim.ik(link="palm", pos=[0, 0, 0.03])["reason"]


def test_what_cannot_be_checked_is_said(sim):
    load(sim, self_collisions=False)
    assert "Self-collisions are off" in sim.ik(pos=POINT)["warnings"][0]


@pytest.mark.parametrize(
    ("tool", "args", "words"),
    [
        ("ik", {}, "no goal"),
        ("ik", {"link": "tipp", "pos": POINT}, "Did you mean 'tip'"),
        ("ik", {"link": "base", "pos": POINT}, "no driven joint moves base"),
        ("ik", {"pos": POINT, "rot": [0, 0, 0, 0]}, "not a valid quaternion"),
        ("ik", {"pos": POINT, "direction": [0, 0, 0]}, "`direction` is zero"),
        ("ik", {"pos": POINT, "axis": [1, 0, 0]}, "without `direction`"),
        ("ik", {"rot": [1, 0, 0, 0], "direction": [0, 0, 1]}, "Give only one"),
        ("move_to", {"pos": POINT, "positions": {"elbow": 1}}, "cannot be combined"),
        ("move_to", {"positions": {}}, "is empty"),
        ("move_to", {"positions": {"elbow": 3}}, "outside its limits"),
        ("move_to", {"positions": {"elbow": 1}, "path": "line"}, "needs a link's goal"),
        ("move_to", {"pos": POINT, "acceleration": {"knee": 1}}, "knee"),
        ("move_to", {"pos": POINT, "name": "../out"}, "name"),
        ("pick", {"object": "cube"}, "unknown prop"),
        ("place", {}, "no place is given"),
        ("place", {"pos": POINT}, "no hand holds anything"),
    ],
)
def test_bad_input_is_refused_and_changes_nothing(sim, tool, args, words):
    load(sim)
    before = sim.everything()
    assert words in str(sim.refusal(tool, **args))
    assert sim.everything() == before


def test_a_closed_loop_is_refused(sim):
    sim.example("gripper")
    assert sim.refusal("ik", link="left_jaw", pos=np.zeros(3)).code == "unsupported"
