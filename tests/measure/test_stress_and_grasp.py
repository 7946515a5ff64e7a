"""The stress test and the grasp test."""

from pathlib import Path

import numpy as np
import pytest
from markupsafe import escape
from PIL import Image
from support import GRAVITY, real_robot, slider_urdf

JAW = """<link name="{0}"><inertial><mass value="0.1"/><inertia ixx="1e-4" iyy="1e-4" izz="1e-4"/></inertial>
    <collision><origin xyz="0 0 0.06"/><geometry><box size="0.01 0.12 0.12"/></geometry></collision></link>
  <joint name="{0}" type="prismatic"><parent link="base"/><child link="{0}"/><origin xyz="{1}0.05 0 0"/>
    <axis xyz="{2}1 0 0"/><limit lower="0" upper="0.045" effort="10" velocity="0.2"/>{3}</joint>"""
VICE = f"""<robot name="vice"><link name="base"/>{JAW.format("left", "-", "", "")}
  {JAW.format("right", "", "-", '<mimic joint="left"/>')}</robot>"""


def test_a_sound_robot_passes_the_stress_test(sim):
    sim.example("arm")
    before = sim.everything()
    assert sim.stress_test(rounds=3)["passed"]
    assert sim.everything() == before


def test_a_failure_repeats_from_its_seed(sim):
    sim.load_urdf(slider_urdf(limit=100), actuator={"stiffness": 1e12, "damping": 0, "effort": 1e15, "velocity": 1e9})
    (failure,) = sim.stress_test(seed=41, rounds=3)["failures"]
    assert failure["fault"] == "diverged"
    assert sim.stress_test(seed=failure["seed"], rounds=1)["failures"] == [failure]
    assert "diverged" not in sim.status()


def test_joints_that_do_not_come_back_to_rest(sim):
    """Friction holds the first against its weight, but its motor can only lower it."""
    sim.load_urdf(slider_urdf(axis="0 0 1", effort=15), joint_friction=10)
    assert [failure["fault"] for failure in sim.stress_test(rounds=2)["failures"]] == ["stuck"]
    sim.load_urdf(slider_urdf(), actuator={"stiffness": 20, "damping": 1e-9})
    assert [failure["fault"] for failure in sim.stress_test(rounds=2)["failures"]] == ["restless"]


@pytest.mark.parametrize("friction", [0.3, 0.8])
def test_a_vice_holds_by_coulombs_law(sim, friction):
    """One drive of 10 N presses each of two jaws with 5 N."""
    sim.load_urdf(VICE, actuator={"stiffness": 5000, "damping": 100})
    before = sim.everything()
    grasp = sim.grasp_test(size=0.03, pos=[0, 0, 0.06], friction=friction, plot=False)
    assert (grasp["held"], sorted(each["links"][1] for each in grasp["contacts"])) == (True, ["left", "right"])
    assert (grasp["grip_force"], grasp["pull"]) == pytest.approx((10, 10 * friction), rel=0.05)
    assert grasp["shake"] > 10 * friction / (0.1 * GRAVITY) - 1
    assert max(grasp["slip"], grasp["penetration"]) < 5e-4
    assert sim.everything() == before


@pytest.mark.slow
def test_the_report_has_the_grasp_test_until_the_gains_change(sim):
    sim.reload(robot="gripper")
    grasp = sim.grasp_test()
    assert str(escape(grasp["verdict"])) in Path(sim.report()["path"]).read_text()
    sim.set_params(effort=0.001)
    assert "Grasp" not in sim.report()["verdict"]


def test_a_prop_of_the_users_and_the_effort_that_it_needs(sim):
    sim.load_urdf(VICE, actuator={"stiffness": 5000, "damping": 100})
    sim.spawn_object(name="box", size=[0.03] * 3, pos=[0, 0, 0.06], mass=0.2, friction=0.5)
    sim.spawn_object(name="table", pos=[1, 0, 0], static=True)
    needed = 0.2 * GRAVITY / 0.5
    for factor in (1.15, 0.85):
        sim.set_params(effort=factor * needed)
        assert sim.grasp_test(prop="box", plot=False)["held"] == (factor > 1)
    assert "cannot move" in str(sim.refusal("grasp_test", prop="table"))
    assert "for the cube" in str(sim.refusal("grasp_test", prop="box", mass=1))
    sim.example("arm")
    assert "does not have two or more fingers" in str(sim.refusal("grasp_test"))


@pytest.mark.slow
@pytest.mark.parametrize(
    "robot", ["allegro_hand", "mjcf_robotiq_2f85/2f85.xml", "usd_robotiq_2f85/Dual_wrist_camera.usda"]
)
def test_real_hands_hold_a_cube_only_with_friction_and_effort(sim, robot):
    """The Robotiq's finger springs alone hold 0.1 kg, so its cube has 1 kg."""
    sim.load(real_robot(robot)) if "/" in robot else sim.example(robot)
    cube = {"mass": 1 if "/" in robot else 0.1, "plot": False}
    grasp = sim.grasp_test(**cube)
    assert grasp["held"]
    assert not sim.grasp_test(friction=0.001, **cube)["held"]
    # A grip's strength goes with the effort, so about this much is needed.
    needed = sim.status()["params"]["effort"] * grasp["weight"] / grasp["pull"]
    sim.set_params(effort=needed / 10)
    assert not sim.grasp_test(**cube)["held"]


@pytest.mark.slow
def test_the_picture_has_all_of_a_cube_that_the_fingers_have_moved(sim, tmp_path):
    hand = real_robot("urdf_allegro_ros/allegro_hand_description_right.urdf")
    sim.reload(robot=sim.host.call("robot_init", robot=hand, path=tmp_path / "r.json")["path"], ground=True)
    sim.autotune(apply=True, plot=False)
    picture = np.asarray(Image.open(sim.grasp_test()["plot"])).astype(int)
    orange = picture[..., 0] > picture[..., 2] + 60
    assert orange.sum() == orange[1:-1, 1:-1].sum() > 0
