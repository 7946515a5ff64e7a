"""Small robots against the closed-form answers in data/expected.json."""

import numpy as np
import pytest
from support import DATA, DT, EXPECTED, GRAVITY, close_to, gains_of, slider_urdf


def having(key):
    return [file for file, entry in EXPECTED.items() if key in entry["expected"]]


def load(sim, file):
    return sim.load(file, **({} if EXPECTED[file]["gains_in_file"] else {"actuator": gains_of(file)}))


@pytest.mark.parametrize("file", having("sag_at_zero_target"))
def test_sag(sim, file):
    load(sim, file)
    sim.step(n=2400)
    assert sim.pos() == close_to(EXPECTED[file]["expected"]["sag_at_zero_target"])


@pytest.mark.parametrize("file", having("hold"))
def test_hold(sim, file):
    hold = EXPECTED[file]["expected"]["hold"]
    load(sim, file)
    sim.set_targets(positions=hold["target"])
    sim.step(n=1200)
    assert sim.pos() == close_to(hold["settles"], hold.get("tolerance"))


def test_a_robot_that_would_start_in_the_floor_is_raised_clear_and_says_so(sim):
    status = sim.load("arm.urdf", ground=True, actuator=gains_of("arm.urdf"))
    sim.step(n=1200)
    assert sim.pos() == close_to(EXPECTED["arm.urdf"]["expected"]["sag_at_zero_target"])
    assert f"raised by {status['spawn_pos'][2]:g} m" in status["warnings"][0]


def test_a_spawn_pos_in_the_floor_is_kept_and_the_overlap_is_named(sim):
    status = sim.load("arm.urdf", ground=True, spawn_pos=[0, 0, 0], actuator=gains_of("arm.urdf"))
    assert status["spawn_pos"] == [0, 0, 0]
    assert "the floor and upper by 20.0 mm" in status["warnings"][0]


def test_a_healthy_file_gives_its_gains_in_si_and_no_warning(sim):
    status = sim.load("arm_m_zup.usda")
    assert status["warnings"] == []
    assert status["params"]["stiffness"] == pytest.approx({"shoulder": 100, "elbow": 50, "slide": 500})
    assert status["params"]["effort"] == {"shoulder": 50, "elbow": 20, "slide": 100}
    assert status["params"]["velocity"] is None


def test_missing_gains_are_sized_from_inertia(sim):
    status = sim.load("arm.urdf")
    inertia, omega = EXPECTED["arm.urdf"]["expected"]["inertia_about_joint_at_zero"], 2 * np.pi * 10
    assert status["params"]["stiffness"] == pytest.approx({n: i * omega**2 for n, i in inertia.items()}, rel=1e-3)
    assert status["params"]["damping"] == pytest.approx({n: 2 * i * omega for n, i in inertia.items()}, rel=1e-3)
    assert "sized from each joint's inertia" in status["warnings"][0]


def test_the_four_bar_stays_closed_while_it_swings(sim):
    assert sim.load("fourbar_loop.usda")["passive"] == ["coupler_pin", "rocker_pin"]
    for unit in (1, 0, 1):
        sim.set_targets(unit=[unit])
        for _ in range(15):
            sim.step(n=4)
            pos = sim.pos()
            assert (pos["rocker_pin"], -pos["coupler_pin"]) == pytest.approx((pos["drive"],) * 2, abs=1e-3)
    assert pos["drive"] > 0.7


def test_a_loop_starts_closed_at_any_start_pose(sim):
    status = sim.load("fourbar_loop.usda", init_joint_pos={"drive": 0.7})
    assert sim.pos() == pytest.approx({"drive": 0.7, "coupler_pin": -0.7, "rocker_pin": 0.7}, abs=1e-5)
    assert status["warnings"] == []


def test_a_mimic_follower_is_passive_and_starts_on_its_constraint(sim):
    status = load(sim, "gripper_mimic.urdf")
    assert (status["driven"], status["passive"]) == (["leader"], ["follower"])
    assert sim.pos() == {"leader": 0, "follower": 0.1}


def test_a_joint_whose_range_excludes_zero_starts_at_its_limit_with_no_kick(sim):
    status = sim.load("arm_zero_outside_limits.usda")
    assert sim.pos()["elbow"] == close_to(0.349066)
    assert "elbow" in status["warnings"][0]
    sim.step(n=1)
    assert np.abs(sim.get_joint_state()["vel"]).max() < 0.3  # what gravity gives in one step


def test_a_floating_base_falls_freely_and_reset_brings_it_back(sim):
    sim.load("arm_m_zup.usda", fix_root_link=False, spawn_pos=[0, 0, 2])
    sim.step(n=120)
    assert sim.get_joint_state()["root_pos"] == pytest.approx([0, -0.1, 3 - GRAVITY * DT**2 * 120 * 121 / 2], abs=1e-5)
    sim.reset()
    assert sim.get_joint_state()["root_pos"] == pytest.approx([0, -0.1, 3])


def test_a_floating_base_with_no_mass_is_given_one(sim):
    assert "base 0.001 kg" in " ".join(sim.load_urdf(slider_urdf(), fix_root_link=False)["warnings"])


def test_a_mimic_holds_against_a_strong_drive(sim):
    urdf = (
        (DATA / "gripper_mimic.urdf")
        .read_text()
        .replace('lower="-1"', 'lower="0"')
        .replace('0.1"/>\n      <inertia', '0.01"/>\n      <inertia')
    )
    sim.load_urdf(urdf, actuator={"stiffness": 50})
    sim.set_targets(unit=[1])
    sim.step(n=240)
    assert sim.pos() == pytest.approx({"leader": 0.2, "follower": 0}, abs=2e-3)


def test_a_long_fall_is_no_divergence(sim):
    sim.load("turret_overlap.usda", fix_root_link=False)
    assert sim.step(n=15_000)["steps"] == 15_000  # 1,226 m/s


def test_a_floating_base_comes_to_rest_on_the_floor(sim):
    sim.load("turret_overlap.usda", ground=True, fix_root_link=False)
    sim.step(n=480)
    assert sim.get_joint_state()["root_pos"][2] == pytest.approx(0.05, abs=2e-4)
