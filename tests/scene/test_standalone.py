"""The scene in Python, with no daemon, and the ordinary MuJoCo model."""

import math

import mujoco
import numpy as np
import pytest
from robot_support import written
from support import DATA, DT, GRAVITY, slider_urdf

from dex_isaac_mcp import load_scene
from dex_isaac_mcp.engines.mujoco.build import ordinary_model
from dex_isaac_mcp.errors import WorkbenchError

pytestmark = pytest.mark.usefixtures("at_home")


@pytest.fixture
def rail(tmp_path):
    return load_scene(written(tmp_path / "rail.urdf", slider_urdf(mass=2, axis="0 0 1", effort=100)), ground=False)


def test_a_controller_closes_the_loop_at_its_own_rate(rail):
    class Spring:
        period = 2

        def __init__(self):
            self.calls = []

        def update(self, rig):
            self.calls.append(rig.steps)
            cart = rail.observe("cart").links["cart"]
            rail.set_targets(efforts={"x": 200 * (0.3 - cart.pos[2]) - 40 * cart.lin_vel[2]})

    rail.set_gains(stiffness=0, damping=0)
    spring = Spring()
    rail.step(5, spring)
    rail.step(355, spring)
    assert spring.calls == list(range(0, 360, 2))
    assert (rail.positions["x"], rail.time) == pytest.approx((0.3 - 2 * GRAVITY / 200, 3), abs=1e-4)


def test_props_that_are_added_in_a_row_all_fall_and_are_warned_of(sim):
    sim.example("arm")
    for number in range(3):
        assert "warnings" not in sim.spawn_object(name=f"p{number}", pos=[2 + number, 0, 1], lin_vel=None)
    assert "p1 and twin by 40.0 mm" in sim.spawn_object(name="twin", pos=[3.01, 0, 1])["warnings"][0]
    assert "the floor and sunk by 25.0 mm" in sim.spawn_object(name="sunk", pos=[0, 3, 0])["warnings"][0]
    assert "warnings" not in sim.spawn_object(name="footing", pos=[0, -3, 0], static=True)
    sim.remove_object(name="twin")
    sim.step(n=30)
    heights = [sim.prop(f"p{number}")["pos"][2] for number in range(3)]
    assert heights == pytest.approx([1 - GRAVITY * 0.25 * (0.25 + DT) / 2] * 3, abs=1e-5)


@pytest.mark.parametrize(
    "mistake",
    [
        lambda scene: scene.set_state({"x": math.nan}),
        lambda scene: scene.set_state(base_pos=[1, 2]),
        lambda scene: scene.set_targets({"x": 0.1}, efforts={"y": 1}),
        lambda scene: scene.apply_force("cart", [1, 0, 0], seconds=-1),
        lambda scene: scene.set_payload("cart", -1),
        lambda scene: scene.add_robot("a/b", "arm"),
        lambda scene: scene.add_prop("box", sise=[1, 1, 1]),
        lambda scene: scene.add_sensor("s", "sonar", "cart"),
        lambda scene: scene.step(-1),
        lambda scene: load_scene("arm", engine="isaac"),
    ],
)
def test_a_mistake_is_refused_and_changes_nothing(rail, mistake):
    before = rail.save()
    with pytest.raises(WorkbenchError):
        mistake(rail)
    after = rail.save()
    assert (after.contents, after.rig.targets.tolist(), after.rig[6:]) == (before.contents, [0], before.rig[6:])


def test_numpy_values_and_paths_are_accepted(rail):
    rail.add_robot("second", DATA / "arm.urdf", pos=np.array([2.0, 0, 0]))
    rail.add_prop("box", pos=np.array([0.0, 5, 1]), mass=np.float32(2))
    assert rail.observe("box", robot="second").links["box"].pos.tolist() == [0, 5, 1]


def test_the_ordinary_model_has_true_limits_and_native_actuators(rail):
    rail.set_gains(stiffness=500, damping=60)
    model = ordinary_model(rail.rig.setup, rail.rig.gains)
    data = mujoco.MjData(model)
    for target, expected in ((0.2, 0.2 - 2 * GRAVITY / 500), (5, 1)):
        data.actuator("x").ctrl = target
        mujoco.mj_step(model, data, 600)
        assert data.site("cart").xpos[2] == pytest.approx(expected, abs=1e-3)
    assert data.actuator("x").force == pytest.approx(100)
