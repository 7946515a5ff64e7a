"""Props rest, slide and collide as physics says."""

import math

import mujoco
import pytest
from support import DT, GRAVITY, slider_urdf

TABLE = 0.4


@pytest.fixture
def table(sim):
    sim.load_urdf(slider_urdf(), ground=True)
    sim.spawn_object(name="table", size=[0.6, 0.6, TABLE], pos=[1, 0, TABLE / 2], static=True)
    return sim


@pytest.mark.parametrize("drop", [0.005, 0.1, 0.5])
@pytest.mark.parametrize(
    ("shape", "height"),
    [
        ({"shape": "sphere", "radius": 0.03}, 0.03),
        ({"shape": "cylinder", "radius": 0.03, "height": 0.08}, 0.04),
        ({"shape": "cuboid", "size": [0.04, 0.05, 0.06], "mass": 5}, 0.03),
        ({"shape": "capsule", "radius": 0.02, "height": 0.1, "rot": [1, 1, 0, 0]}, 0.02),
        ({"shape": "cone", "radius": 0.05, "height": 0.06}, 0.03),
    ],
    ids=lambda value: value["shape"] if isinstance(value, dict) else "",
)
def test_a_dropped_prop_rests_within_a_tenth_of_a_millimetre(table, shape, height, drop):
    table.spawn_object(name="p", pos=[1, 0, TABLE + height + drop], **shape)
    table.step(n=360)
    assert table.prop("p")["pos"][2] == pytest.approx(TABLE + height, abs=1e-4)


def test_a_usd_prop_is_converted_and_scaled(table, tmp_path):
    path = tmp_path / "crate.usda"  # With no metadata: centimetres, and Y up.
    path.write_text(
        '#usda 1.0\ndef Cube "crate" {\n double size = 10\n float3 xformOp:scale = (2, 1, 2)\n'
        ' uniform token[] xformOpOrder = ["xformOp:scale"]\n}'
    )
    result = table.spawn_object(name="crate", shape="usd", usd=path, scale=0.5, pos=[1, 0, 0.5])
    assert any("no colliders" in warning for warning in result["warnings"])
    table.step(n=240)
    assert table.prop("crate")["pos"] == pytest.approx([1, 0, TABLE + 0.025], abs=1e-4)


@pytest.mark.parametrize("friction", [0, 0.1, 0.3, 0.5])
def test_a_block_on_a_slope_obeys_coulomb(sim, friction):
    sim.load_urdf(slider_urdf())
    angle = math.radians(20)
    tilted = {"rot": [math.cos(angle / 2), 0, math.sin(angle / 2), 0], "friction": friction}
    sim.spawn_object(name="slope", size=[8, 1, 0.1], pos=[0, 0, 0], static=True, **{**tilted, "friction": 0.8})
    start = [0.06 * math.sin(angle), 0, 0.06 * math.cos(angle)]
    sim.spawn_object(name="block", size=[0.1, 0.1, 0.02], pos=start, **tilted)
    sim.step(n=120)
    acceleration = max(0, GRAVITY * (math.sin(angle) - friction * math.cos(angle)))
    slid = math.dist(sim.prop("block")["pos"], start)
    assert slid == pytest.approx(acceleration * DT**2 * 120 * 121 / 2, rel=0.03, abs=1e-3)


@pytest.mark.skipif(not hasattr(mujoco.mjtEnableBit, "mjENBL_SPECULATIVE"), reason="needs MuJoCo 4")
def test_a_small_fast_prop_does_not_pass_through_a_thin_plate(sim):
    sim.load_urdf(slider_urdf())
    sim.spawn_object(name="plate", size=[1, 1, 0.004], pos=[0, 0, 0], static=True)
    sim.spawn_object(name="bead", shape="sphere", radius=0.005, pos=[0, 0, 1.5])
    sim.step(n=240)
    assert sim.prop("bead")["pos"][2] == pytest.approx(0.007, abs=1e-4)


@pytest.mark.parametrize("kind", ["static", "kinematic"])
def test_a_fixed_prop_stays_put_and_stops_the_robot(sim, kind):
    sim.load("rod_force_drive.usda")
    sim.spawn_object(name="stop", size=[0.2, 1, 0.1], pos=[0.3, 0, 0.8], **{kind: True})
    sim.set_targets(unit=[1])
    sim.step(n=360)
    assert 0.2 < sim.pos()["hinge"] < 0.7
    assert sim.prop("stop")["pos"] == [0.3, 0, 0.8]


def test_a_prop_that_is_spawned_inside_something_says_so(table):
    assert "table and p by 25.0 mm" in table.spawn_object(name="p", shape="sphere", pos=[1, 0, TABLE])["warnings"][0]
    assert "warnings" not in table.spawn_object(name="q", pos=[1, 0, 1])


def test_contacts_carry_the_weight_and_reading_them_changes_nothing(table):
    table.spawn_object(name="heavy", pos=[1.1, 0, TABLE + 0.025], mass=2)
    table.spawn_object(name="light", shape="sphere", pos=[3, 0, 0.025])
    table.step(n=60)
    before = table.everything()
    heavy, light = table.get_contacts()["contacts"]
    assert (heavy["links"], light["links"]) == (["table", "heavy"], ["light", "the floor"])
    assert [*heavy["force"], *heavy["pos"]] == pytest.approx([0, 0, -2 * GRAVITY, 1.1, 0, TABLE], abs=1e-3)
    assert light["force"] == pytest.approx([0, 0, 0.1 * GRAVITY], abs=1e-3)
    assert table.everything() == before


def test_adding_and_removing_props_disturbs_nothing_else(sim):
    def run(meddle):
        sim.load("arm_m_zup.usda")
        sim.set_params(stiffness=30)
        sim.spawn_object(name="first", pos=[3, 0, 5])
        sim.spawn_object(name="second", pos=[4, 0, 5])
        sim.step(n=20)
        if meddle:
            sim.spawn_object(name="third", pos=[5, 0, 5])
            assert sim.remove_object(name="first") == {"removed": "first"}
        sim.step(n=20)
        return [*sim.pos().values(), *sim.prop("second")["pos"]]

    assert run(True) == pytest.approx(run(False), abs=1e-6)


def test_the_gripper_holds_a_cube_by_friction(sim):
    for friction, held in ((0.8, True), (0.001, False)):
        sim.example("gripper")
        sim.spawn_object(name="stand", size=[0.01, 0.01, 0.01], pos=[0, 0, 0.145], static=True)
        sim.spawn_object(name="cube", size=[0.03, 0.03, 0.02], pos=[0, 0, 0.16], mass=0.2, friction=friction)
        sim.set_pose(name="closed")
        sim.step(n=120)
        sim.remove_object(name="stand")
        sim.step(n=240)
        assert (abs(sim.prop("cube")["pos"][2] - 0.16) < 0.008) == held
