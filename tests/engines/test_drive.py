"""The drive rewrites MuJoCo's solver arrays. These tests fail if a new MuJoCo changes what those mean."""

import pytest
from support import DT, GRAVITY, slider_urdf


def track(sim, steps):
    positions = []
    for _ in range(steps):
        sim.step(n=1)
        positions.append(sim.pos()["x"])
    return positions


@pytest.mark.parametrize(("stiffness", "damping", "effort"), [(200, 4, 1e6), (1e7, 0, 1e9), (500, 30, 20), (0, 5, 1e6)])
def test_the_drive_is_a_backward_euler_spring_and_damper_capped_at_the_effort(sim, stiffness, damping, effort):
    sim.load_urdf(slider_urdf(mass=2, effort=effort), actuator={"stiffness": stiffness, "damping": damping})
    sim.set_targets(positions={"x": 0.3})
    x, v, expected = 0.0, 0.0, []
    for _ in range(40):
        free = (2 * v + DT * stiffness * (0.3 - x)) / (2 + DT * damping + DT**2 * stiffness)
        force = min(max(2 * (free - v) / DT, -effort), effort)
        v += DT * force / 2
        x += DT * v
        expected.append(x)
    assert track(sim, 40) == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize("damping", [5, 5e4])
def test_a_joints_own_damping_is_not_capped_by_the_effort(sim, damping):
    sim.load_urdf(slider_urdf(mass=2, axis="0 0 1", limit=100), actuator={"effort": 0}, joint_damping=damping)
    sim.step(n=1200)
    assert sim.get_joint_state()["vel"] == pytest.approx([-2 * GRAVITY / damping], rel=1e-4)


def test_the_speed_limit_holds(sim):
    sim.load_urdf(slider_urdf(effort=1000, velocity=0.5), actuator={"stiffness": 1e4, "damping": 100})
    sim.set_targets(unit=[0])
    sim.step(n=120)
    assert sim.pos()["x"] == pytest.approx(-0.5, abs=1e-3)
    sim.set_params(velocity=0.1)
    sim.step(n=120)
    assert sim.pos()["x"] == pytest.approx(-0.6, abs=1e-3)


def test_a_joint_that_falls_onto_its_limit_neither_passes_it_nor_bounces(sim):
    sim.load_urdf(slider_urdf(axis="0 0 1", limit=0.5), actuator={"effort": 0})
    positions = track(sim, 50)
    assert positions[19] == pytest.approx(-GRAVITY * DT**2 * 20 * 21 / 2, abs=1e-6)
    assert min(positions) == pytest.approx(-0.5, abs=1e-6)
    assert positions[-10:] == pytest.approx([-0.5] * 10, abs=1e-6)


@pytest.mark.parametrize("stiffness", [3, 300, 1e6])
def test_light_fingers_settle_though_their_drives_saturate(sim, stiffness):
    sim.example("hand")
    sim.set_params(stiffness=stiffness, damping=stiffness / 30, effort=0.5)
    sim.set_targets(joints={".*": 0.6})
    sim.step(n=240)
    state = sim.get_joint_state()
    assert state["driven_unit"] == pytest.approx([0.6] * 8, abs=0.01)
    assert max(map(abs, state["vel"])) < 1e-3
