"""Mimic joints on PhysX, which has only tendons to stand in for them."""

import numpy as np
import pytest
import trimesh
from robot_support import settled, written
from support import GRAVITY, close_to


def finger(masses=(0.004, 0.001, 0.0003), ratios=(1.3, 0.7), length=0.03, velocity=0.5, upper=1.0):
    """Level links, each with its mass in its middle, on hinges that all follow the first."""
    text = '<robot name="finger"><link name="l0"/>'
    for number, (mass, ratio) in enumerate(zip(masses, (None, *ratios), strict=True), 1):
        moment = mass * length**2 / 12
        mimic = f'<mimic joint="j1" multiplier="{ratio}"/>' if ratio else ""
        text += f"""<link name="l{number}"><inertial><origin xyz="{length / 2} 0 0"/><mass value="{mass}"/>
          <inertia ixx="{moment / 5}" iyy="{moment}" izz="{moment}"/></inertial></link>
          <joint name="j{number}" type="revolute"><parent link="l{number - 1}"/><child link="l{number}"/>
          <origin xyz="{length} 0 0"/><axis xyz="0 1 0"/>{mimic}
          <limit lower="-0.2" upper="{upper if ratio else 1.5}" effort="1" velocity="{velocity}"/></joint>"""
    return text + "</robot>"


@pytest.mark.parametrize("masses", [(0.004, 0.001, 0.0003), (0.004, 0.004, 0.004), (0.001, 0.0002, 0.002)])
def test_a_light_finger_moves_within_its_followers_limits(physx, masses):
    """The second joint turns 1.3 times as far and as fast as the first, so its limits are the ones that bind."""
    physx.load_urdf(finger(masses), actuator={"stiffness": 1, "damping": 0.01})
    physx.set_targets(unit=[1])
    assert 0.8 * 0.5 / 1.3 < settled(physx, 120)["j1"] < 1.02 * 0.5 / 1.3
    assert settled(physx, 360) == close_to({"j1": 1 / 1.3, "j2": 1, "j3": 0.7 / 1.3})


def test_a_followers_load_reaches_its_leader_in_the_mimics_ratio(physx):
    """By virtual work: as the first joint turns by 1, the links' middles fall by 0.5 and 1 + 2.5 * 0.5 lengths."""
    physx.load_urdf(finger((0.2, 0.4), (1.5,), length=0.1, velocity=100))
    physx.set_params(stiffness=20, damping=1, effort=100)
    assert settled(physx, 240)["j1"] == pytest.approx(GRAVITY * 0.1 * (0.2 * 0.5 + 0.4 * 2.25) / 20, rel=0.05)


def test_a_leaders_armature_counts_once(physx):
    """3 N move two carts of 1 kg and an armature of 2 kg."""
    cart = '<link name="{0}"><inertial><mass value="1"/><inertia ixx="1" iyy="1" izz="1"/></inertial></link>'
    cart += '<joint name="{0}" type="prismatic"><parent link="base"/><child link="{0}"/>{1}'
    cart += '<limit lower="-9" upper="9" effort="3" velocity="99"/></joint>'
    carts = cart.format("lead", "") + cart.format("echo", '<mimic joint="lead"/>')
    keys = {"joint_armature": {"lead": 2}, "actuator": {"stiffness": 1000, "damping": 0.01}}
    physx.load_urdf(f'<robot name="carts"><link name="base"/>{carts}</robot>', **keys)
    physx.set_targets(unit=[1])
    assert settled(physx, 120)["echo"] == close_to(0.75 / 2)


@pytest.mark.parametrize("seed", [3, 8, 43, 46])
def test_a_thin_hull_is_touched_only_from_near(physx, tmp_path, seed):
    """These are at least 10 mm apart. With its usual contact offset, PhysX finds them in each other."""
    random, text = np.random.default_rng(seed), '<robot name="r"><link name="base"/>'
    for name, y in (("a", 0), ("b", 0.016)):
        points = np.round(random.uniform(-1, 1, (12, 3)) * [0.01, 0.003, 0.008], 4) + np.array([0, y, 0])
        trimesh.convex.convex_hull(points).export(tmp_path / f"{name}.stl")
        text += f"""<link name="{name}"><collision><geometry><mesh filename="{name}.stl"/></geometry></collision></link>
          <joint name="{name}" type="prismatic"><parent link="base"/><child link="{name}"/><axis xyz="0 1 0"/>
          <limit lower="-1" upper="1" effort="1" velocity="9"/></joint>"""
    physx.load(written(tmp_path / "r.urdf", text + "</robot>"))
    assert settled(physx, 2) == pytest.approx({"a": 0, "b": 0}, abs=1e-6)


@pytest.mark.usefixtures("physx")
def test_the_engines_agree_on_a_tuned_light_finger(sim):
    sim.load_urdf(finger(velocity=50), init_joint_pos={"j1": 0.4})
    assert sim.autotune(poses=1, apply=True, plot=False)["met"]
    result = sim.compare(tolerance=0.25)
    assert (result["agree"], result["compared"]) == (True, 4)


@pytest.mark.usefixtures("physx")
def test_a_comparison_that_diverges_names_the_engine_and_a_cure(sim):
    """A tip of 1 kg on links of 0.1 g and less is more than a tendon can hold."""
    sim.load_urdf(finger((1e-4, 1e-5, 1)), actuator={"stiffness": 1e4, "damping": 0, "effort": 1e4})
    before = sim.everything()
    refusal = sim.refusal("compare")
    assert (refusal.code, refusal.message.startswith("on physx, in the step test")) == ("diverged", True)
    assert ("ran on mujoco" in refusal.hint, "joint_armature" in refusal.hint, sim.everything()) == (True, True, before)
    actuator = {"stiffness": 1e4, "damping": 0, "effort": 1e4}
    sim.load_urdf(finger((1e-4, 1e-5, 1)), actuator=actuator, joint_armature=0.01)
    assert sim.compare()["compared"]
