"""In a scene of several robots, a measurement is aimed at one, and the others are its obstacles."""

import json
from pathlib import Path

import pytest
from support import DATA


@pytest.fixture
def two_arms(sim):
    sim.example("arm")
    sim.add_robot(name="right", robot="arm", pos=[0, -3, 0])
    return sim


def figures(result):
    return [row[key] for row in result["joints"] for key in ("rise_time", "overshoot", "settling_time", "steady_error")]


def test_a_copy_of_a_robot_measures_as_that_robot_does_alone(sim):
    sim.example("arm")
    alone = figures(sim.step_response(plot=False))
    sim.example("gripper")
    sim.add_robot(name="right", robot="arm", pos=[0, -3, 0])
    assert figures(sim.step_response(robot="right", plot=False)) == pytest.approx(alone, rel=1e-3, abs=1e-5)


def test_the_joints_choose_the_robot_and_tuning_leaves_the_other_alone(two_arms):
    before = two_arms.status()["params"]["stiffness"]
    assert [row["joint"] for row in two_arms.step_response(joints=".*yaw", plot=False)["joints"]] == ["yaw"]
    assert two_arms.autotune(joints="right/(yaw|wrist)", poses=1, apply=True, plot=False)["met"]
    after = two_arms.status()["params"]["stiffness"]
    assert {name for name in before if before[name] != after[name]} == {"right/yaw", "right/wrist"}
    assert len(two_arms.status()["driven"]) == 8


def test_a_wave_and_a_stress_test_move_one_robot(two_arms):
    travel = {row["joint"]: row["travel"] for row in two_arms.wave(robot="right")["joints"]}
    assert travel["yaw"] < 1e-3 < 1 < travel["right/yaw"]
    assert two_arms.stress_test(robot="right", rounds=1, seconds=0.5)["rounds"] == 1


def test_another_robot_in_the_way_is_an_obstacle(sim):
    sim.example("arm")
    sim.add_robot(name="right", robot="arm", pos=[0.3, 0, 0])
    blocked = sim.range_test(joints="shoulder")["blocked"]
    assert any(block["cause"] == "obstacle" and block["links"][1].startswith("right/") for block in blocked)


def test_a_floating_robot_is_held_for_tuning_and_a_gripper_grasps_beside_an_arm(sim):
    sim.example("arm")
    (path := sim.folder / "free.json").write_text(json.dumps({"usd": str(DATA / "arm.urdf"), "fix_root_link": False}))
    sim.add_robot(name="free", robot=path, pos=[3, 0, 1])
    assert "held" in sim.stress_test(robot="free", rounds=1, seconds=0.2)["verdict"]
    sim.remove_object(name="free")
    sim.add_robot(name="claw", robot="gripper", pos=[0, 3, 1])
    assert sim.grasp_test(robot="claw", plot=False)["held"]


@pytest.mark.parametrize(
    ("args", "text"),
    [
        ({"robot": "rihgt"}, "Did you mean 'right'"),
        ({"joints": ["yaw", "right/yaw"]}, "belongs to another robot"),
        ({"robot": "right", "joints": "yaw"}, "belongs to another robot"),
    ],
)
def test_a_wrong_aim_is_refused(two_arms, args, text):
    assert text in str(two_arms.refusal("step_response", **args))
    assert len(two_arms.status()["driven"]) == 8


@pytest.mark.slow
def test_a_report_is_about_the_robot_that_it_is_aimed_at(sim):
    sim.example("arm")
    sim.add_robot(name="g", robot="gripper", pos=[2, 0, 0])
    sim.autotune(plot=False)
    page = Path(sim.report(robot="g")["path"]).read_text()
    assert ("<h1>g</h1>" in page, "g/left_drive" in page, ">yaw<" in page) == (True, True, False)


@pytest.mark.usefixtures("physx")
def test_the_other_engine_gets_every_robot(two_arms):
    two_arms.autotune(robot="right", apply=True, plot=False)
    result = two_arms.compare(robot="right")
    rows = json.loads(Path(result["path"]).read_text())["physx"]["joints"]
    assert (result["agree"], {row["joint"].partition("/")[0] for row in rows}) == (True, {"right"})
