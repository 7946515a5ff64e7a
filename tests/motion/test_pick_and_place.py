"""Picking and placing with a gantry, where Coulomb's law says what can be held."""

import json
from pathlib import Path

import pytest
from motion_support import GANTRY_GAINS, gantry_urdf, load_gantry
from support import GRAVITY

from dex_isaac_mcp import load_scene
from dex_isaac_mcp.engines.base import Contact
from dex_isaac_mcp.motion.execution import Executor
from dex_isaac_mcp.motion.pick import PickMemory, run_pick
from dex_isaac_mcp.motion.place import run_place
from dex_isaac_mcp.motion.tools import Pick, Place
from dex_isaac_mcp.scene.progress import Progress
from dex_isaac_mcp.settings import Settings

CUBE = {"name": "cube", "size": [0.04] * 3, "pos": [0.2, 0.1, 0.02], "rot": [0.97, 0, 0, 0.26]}


def test_a_bin_has_a_bottom_and_walls(sim):
    load_gantry(sim)
    sim.spawn_object(name="bin", shape="bin", size=[0.3, 0.2, 0.1], pos=[1, 0, 0.05], static=True)
    sim.spawn_object(name="ball", shape="sphere", radius=0.02, pos=[1, 0, 0.04], lin_vel=[0.5, 0.5, 0], friction=0)
    sim.step(n=120)
    x, y, z = sim.prop("ball")["pos"]
    assert (abs(x - 1) < 0.121, abs(y) < 0.071, z) == (True, True, pytest.approx(0.01 + 0.02, abs=1e-3))


def test_a_cube_is_carried_over_a_wall_into_a_bin_and_out_onto_a_block(sim):
    load_gantry(sim)
    sim.spawn_object(**CUBE)
    sim.spawn_object(name="wall", size=[0.02, 1.5, 0.2], pos=[0, 0, 0.1], static=True)
    sim.spawn_object(name="bin", shape="bin", size=[0.2, 0.2, 0.05], pos=[-0.3, 0, 0.025], static=True)
    sim.spawn_object(name="block", size=[0.1, 0.1, 0.06], pos=[-0.3, 0.3, 0.03], mass=2)
    picked = sim.pick(object="cube")
    assert (picked["held"], picked["stage"], sorted(picked["fingers"])) == (True, None, ["left", "right"])
    assert picked["lifted"] == pytest.approx(0.1, abs=2e-3)
    assert "already holds cube" in str(sim.refusal("pick", object="cube"))

    # There, the fingers would clear the wall, but the cube below them would not.
    assert "cube and wall overlap" in sim.ik(link="palm", pos=[0, 0, 0.272])["reason"]
    moved = sim.move_to(link="palm", pos=[-0.15, 0.1, 0.15])
    assert (moved["arrived"], moved["touched"], moved["holding"]) == (True, [], ["cube"])

    placed = sim.place(on="bin")
    assert (placed["placed"], placed["rests_on"], placed["touched"]) == (True, ["bin"], [])
    assert sim.prop("cube")["pos"] == pytest.approx([-0.3, 0, 0.005 + 0.02], abs=2e-3)

    assert sim.pick(object="cube")["held"]
    placed = sim.place(pos=[-0.31, 0.3, 0.3])
    assert (placed["placed"], placed["rests_on"]) == (True, ["block"])
    assert sim.prop("cube")["pos"] == pytest.approx([-0.31, 0.3, 0.06 + 0.02], abs=2e-3)
    assert sim.prop("cube")["rot"] == pytest.approx(CUBE["rot"], abs=0.02)


@pytest.mark.slow
def test_a_prop_is_lifted_from_between_two_that_touch_it_but_not_from_under_another(sim):
    load_gantry(sim)
    for name, pos in (("left_one", [0.2, -0.04, 0.02]), ("middle", [0.2, 0, 0.02]), ("right_one", [0.2, 0.04, 0.02])):
        sim.spawn_object(name=name, size=[0.04] * 3, pos=pos)
    assert sim.pick(object="middle")["held"]
    assert sim.place(on="left_one")["placed"]
    assert "take off what rests on it: middle" in sim.pick(object="left_one")["reason"]


@pytest.mark.slow
@pytest.mark.parametrize(("length", "fits"), [(0.2, True), (0.3, False)])
def test_a_bar_is_turned_to_fit_a_narrow_bin_or_is_not_placed(sim, length, fits):
    load_gantry(sim)
    sim.spawn_object(name="bar", size=[0.03, length, 0.03], pos=[0.2, 0, 0.015])
    sim.spawn_object(
        name="bin", shape="bin", size=[0.26, 0.12, 0.04], pos=[-0.3, 0, 0.02], rot=[0.98, 0, 0, 0.2], static=True
    )
    assert sim.pick(object="bar")["held"]
    result = sim.place(on="bin")
    assert (result["placed"], result["pos"][2] < 0.02) == (fits, fits)


@pytest.mark.slow
def test_a_move_of_all_joints_keeps_the_grip_unless_it_opens_the_fingers(sim):
    load_gantry(sim)
    sim.spawn_object(**CUBE)
    sim.pick(object="cube")
    assert sim.move_to(positions={"x": 0, "left": sim.pos()["left"]})["holding"] == ["cube"]
    opened = sim.move_to(positions={"left": 0.04})
    assert (opened["arrived"], opened["holding"], "Grip harder" in opened["verdict"]) == (True, [], False)


@pytest.mark.slow
def test_fingers_with_no_room_open_only_after_the_reach(sim):
    load_gantry(sim)
    sim.spawn_object(name="post", size=[0.02, 0.02, 0.36], pos=[0, 0.027, 0.18])
    sim.spawn_object(**CUBE)
    assert sim.pick(object="cube")["held"]
    assert sim.prop("post")["pos"] == pytest.approx([0, 0.027, 0.18], abs=1e-3)


@pytest.mark.slow
def test_a_prop_that_slides_off_and_lies_beside_its_support_is_not_placed(sim):
    load_gantry(sim)
    sim.spawn_object(**CUBE, friction=0.15)
    sim.spawn_object(name="ball", shape="sphere", radius=0.1, pos=[-0.3, 0, 0.1], static=True)
    assert sim.pick(object="cube")["held"]
    result = sim.place(on="ball", pos=[-0.26, 0, 0.2], tolerance=5)
    assert (result["placed"], result["stage"]) == (False, "rest")


@pytest.mark.slow
def test_a_prop_that_is_pushed_onto_a_rim_is_not_let_go(sim):
    """The cube has 3 mm of room on each side, and the push moves it by 22 N over 5,000 N/m, or 4.4 mm."""
    load_gantry(sim)
    sim.spawn_object(name="cube", size=[0.04] * 3, pos=[0.2, 0, 0.02])
    sim.spawn_object(name="bin", shape="bin", size=[0.056, 0.2, 0.05], pos=[-0.3, 0, 0.025], static=True)
    assert sim.pick(object="cube")["held"]
    sim.set_params(stiffness={"x": 5000})
    sim.apply_force(link="palm", force=[22, 0, 0], seconds=60)
    result = sim.place(on="bin", pos=[-0.3, 0, 0])
    assert (result["stage"], result["dropped_from"], result["touched"]) == ("lower", None, ["bin"])


def test_only_friction_holds_the_prop(sim):
    load_gantry(sim)
    sim.spawn_object(**CUBE)
    grip = sim.pick(object="cube")["grip_force"]
    sim.snapshot()
    for share, is_held in ((0.7, True), (1.3, False)):
        sim.restore()
        sim.apply_force(link="cube", force=[0, 0, -share * 0.8 * grip + 0.1 * GRAVITY], seconds=0.3)
        sim.step(n=90)
        assert (sim.prop("cube")["pos"][2] > 0.1) == is_held


@pytest.mark.slow
def test_a_prop_that_is_too_heavy_fails_at_the_lift_and_the_hand_lets_go(sim):
    """The one drive gives 2 N, which the two fingers share. So friction carries 1.6 N."""
    load_gantry(sim, finger_force=2)
    sim.spawn_object(**CUBE, mass=0.25)
    result = sim.pick(object="cube")
    assert (result["held"], result["stage"]) == (False, "lift")
    assert "carries at most 1.6 N" in result["reason"]
    assert [contact["links"] for contact in sim.get_contacts()["contacts"]] == [["cube", "the floor"]]


@pytest.mark.slow
def test_soft_fingers_press_until_they_hold_and_the_verdict_says_how(sim):
    load_gantry(sim)
    sim.set_params(stiffness={"left": 50}, damping={"left": 3})  # At its closed target, that gives 1 N.
    sim.spawn_object(**CUBE)
    result = sim.pick(object="cube")
    assert result["held"]
    assert "beyond their limits" in result["verdict"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("props", "words"),
    [
        ([{**CUBE, "size": [0.1] * 3, "pos": [0.2, 0.1, 0.05]}], "0.1 m wide where it is narrowest"),
        ([{**CUBE, "pos": [1, 0, 0.02]}], "joint limit is in the way: the goal would take x at 1"),
        ([CUBE, {"name": "lid", "size": [0.3, 0.3, 0.01], "pos": [0.2, 0.1, 0.06], "static": True}], "would hit lid"),
        ([{"name": "cube", "shape": "sphere", "pos": [0.2, 0, 0.025], "lin_vel": [0.3, 0, 0]}], "still moving"),
    ],
)
def test_with_no_grasp_the_cause_is_named_and_the_robot_stays(sim, props, words):
    load_gantry(sim)
    for prop in props:
        sim.spawn_object(**prop)
    result = sim.pick(object="cube")
    assert (result["held"], result["stage"], result["trajectory"]) == (False, "grasp", None)
    assert words in result["reason"]
    assert sim.pos() == pytest.approx(dict.fromkeys(sim.pos(), 0), abs=2e-3)


@pytest.mark.slow
def test_a_place_that_fails_keeps_hold_or_says_where_the_prop_went(sim):
    load_gantry(sim)
    sim.spawn_object(**CUBE, friction=0.3)
    sim.spawn_object(name="block", size=[0.1, 0.1, 0.3], pos=[-0.3, 0.3, 0.15], static=True)
    sim.spawn_object(name="ramp", size=[0.2, 0.2, 0.01], pos=[0.3, -0.3, 0.07], rot=[0.97, 0, 0.24, 0], static=True)
    assert sim.pick(object="cube")["held"]
    for args, words in (
        ({"pos": [2, 0, 0]}, "cannot bring cube there"),
        ({"pos": [-0.3, 0.3, 0.1]}, "would be inside block"),
        ({"pos": [0, 0, 0], "on": "block"}, "not over a free part of block"),
    ):
        result = sim.place(**args)
        assert (result["placed"], result["stage"], sorted(result["rests_on"])) == (False, "spot", ["left", "right"])
        assert words in result["reason"]
    result = sim.place(on="ramp")  # Its slope is 28°, and tan(28°) is more than the friction.
    assert (result["placed"], result["stage"], result["rests_on"]) == (False, "rest", ["the floor"])


@pytest.mark.slow
def test_an_engine_that_gives_only_each_links_total_force_picks_and_places(tmp_path, monkeypatch):
    """That is what Kit gives, which cannot be run here. So MuJoCo's contacts are cut down to it."""
    (tmp_path / "gantry.urdf").write_text(gantry_urdf())
    settings = Settings(tmp_path, tmp_path / "s.sock")
    scene = load_scene(tmp_path / "gantry.urdf", settings=settings)
    scene.set_gains(**GANTRY_GAINS)
    scene.add_prop(**CUBE)
    scene.add_prop("bin", "bin", pos=[-0.3, 0, 0.05], static=True)
    engine, links = scene.rig.engine, range(len(scene.rig.setup.model.links))
    whole = engine.contacts

    def totals():
        sides = [side for each in whole() for side in ((each.first, each.force), (each.second, -each.force))]
        return [Contact(body, None, force, None) for body, force in sides if body in links]

    monkeypatch.setattr(engine, "contacts", totals)
    monkeypatch.setattr(engine, "capabilities", frozenset())
    memory = PickMemory()
    assert run_pick(Executor(scene.rig, Progress()), scene, Pick(object="cube"), memory, settings).held
    assert run_place(Executor(scene.rig, Progress()), scene, Place(on="bin"), memory, settings).placed
    assert scene.observe("cube").links["cube"].pos == pytest.approx([-0.3, 0, 0.03], abs=3e-3)


def test_a_fixed_prop_and_an_arm_with_no_hand_are_refused(sim):
    sim.example("arm")
    sim.spawn_object(name="table", pos=[1, 0, 0], static=True)
    sim.spawn_object(**CUBE)
    assert "cannot move" in str(sim.refusal("pick", object="table"))
    assert "robot_attach" in sim.refusal("pick", object="cube").hint


@pytest.mark.slow
def test_the_grasp_test_gives_and_saves_its_closing_pose(sim, tmp_path):
    load_gantry(sim)
    assert sim.grasp_test(size=0.03, plot=False, save_as="grasp")["closing_pose"] == {"left": 0}
    sim.reset()
    assert sim.list_poses()["poses"] == {"grasp": {"left": 0}}
    sim.set_targets(joints={"left": 1})
    assert sim.set_pose(name="grasp")["unit"][-1] == 0
    exported = sim.host.call("robot_export", path=str(tmp_path / "robot.json"))
    assert json.loads(Path(exported["path"]).read_text())["poses"] == {"grasp": {"left": 0}}
