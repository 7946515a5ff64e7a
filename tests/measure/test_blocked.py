"""What blocks a joint, against robots whose answer is known."""

import math

import pytest
from support import EXPECTED, GRAVITY, close_to, gains_of, real_robot, slider_urdf

KNOWN = [file for file, entry in EXPECTED.items() if "blocked" in entry["expected"]] + ["fourbar_loop.usda"]
CART = """<link name="{0}"><inertial><mass value="1"/><inertia ixx="1" iyy="1" izz="1"/></inertial>
    <collision><geometry><sphere radius="0.04"/></geometry></collision></link>
  <joint name="{0}" type="prismatic"><parent link="base"/><child link="{0}"/><origin xyz="{1}"/><axis xyz="{2}"/>
    <limit lower="{3}" upper="{4}" effort="50" velocity="5"/>{5}</joint>"""


def carts(*specs):
    return f'<robot name="r"><link name="base"/>{"".join(CART.format(*spec, "") for spec in specs)}</robot>'


def blocked(sim, **args):
    entries = sim.range_test(**args)["blocked"]
    assert all(entry["confirmed"] for entry in entries)
    return entries


def check_known(sim, file):
    sim.load(file, **({} if EXPECTED[file]["gains_in_file"] else {"actuator": gains_of(file)}))
    entries = blocked(sim)
    for found, expected in zip(entries, EXPECTED[file]["expected"].get("blocked", []), strict=True):
        assert (found["joint"], found["when"]) == (expected["joint"], "always")
        assert (found["cause"], found["links"]) == (expected["cause"].replace("-", "_"), expected.get("links", []))
        for key in {"stalls_at", "effort_needed", "fraction_of_range"} & set(expected):
            assert found[key] == close_to(expected[key])


@pytest.mark.parametrize("file", KNOWN)
def test_the_small_robots(sim, file):
    check_known(sim, file)


@pytest.mark.parametrize("file", ["finger_blocked.usda", "rod_weak_effort.urdf", "gripper_mimic.urdf"])
def test_the_small_robots_on_physx(physx, file):
    check_known(physx, file)


@pytest.mark.parametrize("start", [-1, 1])
def test_a_joint_that_friction_seizes_at_either_limit(sim, start):
    sim.load_urdf(slider_urdf(effort=5), init_joint_pos={"x": start}, joint_friction=20)
    (entry,) = blocked(sim)
    assert (entry["cause"], entry["target"]) == ("effort", -start)
    assert (entry["stalls_at"], entry["effort_needed"]) == close_to((start, 20))


def test_soft_gains_are_told_from_a_weak_motor(sim):
    sim.load_urdf(slider_urdf(axis="0 0 1"), actuator={"stiffness": 40, "damping": 18})
    (entry,) = blocked(sim)
    assert (entry["cause"], entry["stalls_at"]) == ("stiffness", close_to(1 - 2 * GRAVITY / 40))
    sim.set_params(effort=10)
    (entry,) = blocked(sim)
    assert (entry["cause"], entry["effort_needed"]) == ("effort", close_to(2 * GRAVITY))


def test_a_speed_limit_comes_with_the_steps_that_it_takes(sim):
    sim.load_urdf(slider_urdf(velocity=0.5))
    (entry,) = blocked(sim, steps=240)
    assert entry["cause"] == "velocity"
    assert any(f"needs {steps} steps" in entry["why"] for steps in (480, 481))
    assert not blocked(sim, steps=481)


def test_an_obstacle_on_the_way_back_and_the_floor(sim):
    sim.load_urdf(
        carts(("a", "0 0 0.2", "1 0 0", -0.5, 0.5), ("b", "0 1 0.2", "0 0 1", -0.5, 0.5)),
        ground=True,
        spawn_pos=[0, 0, 0],
    )
    sim.spawn_object(name="wall", size=[0.2, 0.2, 0.2], pos=[-0.3, 0, 0.2], static=True)
    before = sim.everything()
    a, b = blocked(sim)
    assert (a["cause"], a["links"], b["cause"], b["links"]) == (
        "obstacle",
        ["a", "wall"],
        "obstacle",
        ["b", "the floor"],
    )
    assert [a["stalls_at"], b["stalls_at"], *a["at"]] == pytest.approx([-0.16, -0.16, -0.2, 0, 0.2], abs=2e-3)
    assert sim.everything() == before


@pytest.mark.slow
def test_a_contact_is_not_blamed_for_a_weak_motor(sim):
    """The cart lies on the floor, and cannot lift itself off it."""
    sim.load_urdf(
        carts(("a", "0 0 0.04", "0 0 1", -0.01, 0.5)), ground=True, spawn_pos=[0, 0, 0], actuator={"effort": 5}
    )
    assert [entry["cause"] for entry in blocked(sim)] == ["effort"]


def test_carts_that_meet_only_when_both_move(sim):
    sim.load_urdf(carts(("a", "0.15 0 0", "-1 0 0", 0, 0.2), ("b", "-0.15 0 0", "1 0 0", 0, 0.2)))
    entries = blocked(sim)
    assert [(entry["when"], entry["links"]) for entry in entries] == [
        ("together", ["a", "b"]),
        ("together", ["b", "a"]),
    ]
    assert sum(entry["stalls_at"] for entry in entries) == close_to(0.3 - 0.08)
    rows = sim.range_test()["joints"]
    assert [(row["status"], row["frac_together"]) for row in rows] == [("ok", close_to(0.11 / 0.2))] * 2


def test_a_cart_that_passes_once_another_has_moved_away(sim):
    sim.load_urdf(carts(("a", "0 0 0", "1 0 0", 0, 0.4), ("b", "0.2 0 0", "0 1 0", 0, 0.4)))
    (entry,) = blocked(sim, joints="a")
    assert (entry["when"], entry["stalls_at"]) == ("some_poses", close_to(0.12))


def test_a_follower_at_its_own_limit_stops_its_leader(sim):
    follower = CART.format("b", "0 1 0", "1 0 0", 0, 0.1, '<mimic joint="a" multiplier="0.5"/>')
    sim.load_urdf(carts(("a", "0 0 0", "1 0 0", 0, 0.5)).replace("</robot>", follower + "</robot>"))
    (entry,) = blocked(sim)
    assert (entry["joint"], entry["cause"], entry["links"], entry["stalls_at"]) == (
        "a",
        "constraint",
        ["b"],
        close_to(0.2),
    )


def test_a_joint_that_rubs_but_arrives(sim):
    """A soft cart is a little in the way, and is pushed aside."""
    sim.load_urdf(
        carts(("a", "0 0 0", "1 0 0", 0, 0.4), ("b", "0.2 0.07 0", "0 1 0", -0.001, 0.4)),
        actuator={"stiffness": {"a": 5000, "b": 50}},
    )
    result = sim.range_test(joints=["a"])
    (rub,) = result["rubs"]
    assert (result["blocked"], rub["links"]) == ([], ["a", "b"])
    assert rub["between"][0] == pytest.approx(0.2 - math.sqrt(0.08**2 - 0.07**2), abs=0.012)


@pytest.mark.slow
def test_what_is_said_of_the_franka_is_true(sim):
    """Each entry is a contact of some poses only, and with no contacts there is none."""
    sim.example("franka")
    entries = blocked(sim)
    assert {entry["cause"] for entry in entries} <= {"self_collision", "obstacle"}
    assert "always" not in {entry["when"] for entry in entries}
    sim.reload(ground=False, self_collisions=False)
    assert not blocked(sim)


def test_a_short_move_is_judged_by_its_own_length(sim):
    sim.load_urdf(slider_urdf(effort=5), init_joint_pos={"x": -1}, joint_friction=20)
    assert [entry["cause"] for entry in blocked(sim, target=0.05)] == ["effort"]


@pytest.mark.slow
def test_the_effort_needed_does_not_depend_on_a_speed_limit(sim):
    sim.load_urdf(slider_urdf(axis="0 0 1", effort=10, velocity=0.05))
    assert blocked(sim)[0]["effort_needed"] == close_to(2 * GRAVITY)


def test_a_loose_prop_gives_way_to_firmer_gains(sim):
    sim.load_urdf(carts(("a", "0 0 0.05", "1 0 0", 0, 0.3)), ground=True, spawn_pos=[0, 0, 0])
    sim.set_params(stiffness=10, damping=6)
    sim.spawn_object(name="box", size=[0.2, 0.2, 0.1], pos=[0.2, 0, 0.05], mass=1)
    (entry,) = blocked(sim)
    assert (entry["cause"], "Stiffer gains" in entry["why"]) == ("obstacle", True)


@pytest.mark.slow
def test_momentum_does_not_pass_a_motor_that_cannot_hold_its_link(sim):
    sim.load("rod_weak_effort.urdf", actuator={"stiffness": 100, "damping": 2, "effort": 1.85}, joint_damping=0)
    (entry,) = blocked(sim)
    assert (entry["cause"], entry["when"], entry["effort_needed"]) == ("effort", "always", close_to(1.962))


@pytest.mark.slow
def test_fingers_that_tangle_and_later_work_loose_are_blamed_on_their_contact(sim, tmp_path):
    hand = real_robot("urdf_allegro_ros/allegro_hand_description_right.urdf")
    sim.reload(robot=sim.host.call("robot_init", robot=hand, path=tmp_path / "r.json")["path"], ground=True)
    assert {entry["cause"] for entry in sim.range_test()["blocked"]} == {"self_collision"}
