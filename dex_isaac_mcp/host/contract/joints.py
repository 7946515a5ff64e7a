"""The part of the engine contract that is about one robot: its drives, limits, contacts, trials and pictures."""

import base64
import math
import struct
from collections.abc import Callable

from dex_isaac_mcp.errors import WorkbenchError
from dex_isaac_mcp.host.contract.runner import GRAVITY, ContractError, ContractRunner, expect
from dex_isaac_mcp.settings import DEFAULT_DT


def a_load_sags_by_weight_over_stiffness(sim: ContractRunner) -> None:
    sim.load_carts()
    expect("the position of the sagging cart", sim.positions_after(60)["lift.0"], -2 * GRAVITY / 2000, 2e-4)


def gains_can_be_changed_live_for_one_joint(sim: ContractRunner) -> None:
    sim.load_carts()
    sim("set_params", stiffness={"lift.0": 500}, damping={"lift.0": 63})
    sim("set_targets", positions={"push": 0.1})
    positions = sim.positions_after(90)
    expect("the position of the sagging cart", positions["lift.0"], -2 * GRAVITY / 500, 8e-4)
    expect("the position of the cart whose gains were not changed", positions["push"], 0.1, 1e-3)


def the_effort_limit_caps_the_drive_and_the_position_limit_holds(sim: ContractRunner) -> None:
    sim.load_carts()
    sim("set_params", effort={"lift.0": 0.9 * 2 * GRAVITY})
    expect("the position of a cart that is too heavy for its drive", sim.positions_after(150)["lift.0"], -0.2, 1e-3)


def a_velocity_limit_slows_a_move(sim: ContractRunner) -> None:
    sim.load_carts()
    sim("set_params", velocity={"push": 0.2})
    sim("set_targets", positions={"push": 0.2})
    halfway = sim.positions_after(50)["push"]
    expect("the cart's speed", (sim.positions_after(30)["push"] - halfway) / (30 * DEFAULT_DT), 0.2, 0.01)


def a_mimic_joint_follows_its_leader(sim: ContractRunner) -> None:
    sim.load_carts()
    sim("set_targets", positions={"push": 0.1})
    expect("the position of the mimic joint", sim.positions_after(70)["echo"], -0.5 * 0.1 + 0.02, 1e-3)


def props_rest_on_the_floor_and_on_each_other(sim: ContractRunner) -> None:
    sim.load_carts()
    sim("spawn_object", name="table", size=[0.4, 0.4, 0.2], pos=[2, 0, 0.1], static=True)
    sim("spawn_object", name="ball", shape="sphere", radius=0.03, pos=[2, 0, 0.25])
    sim("spawn_object", name="cube", size=[0.06, 0.06, 0.06], pos=[3, 0, 0.05])
    sim("step", n=90)
    expect("the ball's height", sim.prop_position("ball")[2], 0.23, 1e-3)
    expect("the cube's height", sim.prop_position("cube")[2], 0.03, 1e-3)
    sim("remove_object", name="table")
    sim("step", n=90)
    expect("the ball's height with no table", sim.prop_position("ball")[2], 0.03, 1e-3)


def an_obstacle_stops_a_joint_and_is_reported(sim: ContractRunner) -> None:
    sim.load_carts()
    sim("spawn_object", name="wall", size=[0.2, 0.1, 0.2], pos=[0.25, 0.4, 1], static=True)
    sim("set_params", effort={"push": 10})
    sim("set_targets", positions={"push": 0.2})
    expect("the position of the blocked cart", sim.positions_after(120)["push"], 0.1, 2e-3)
    contacts = sim("get_contacts")["contacts"]
    if [contact["links"] for contact in contacts] not in ([["push", "wall"]], [["push"]]):
        raise ContractError(f"only the cart should touch the wall, but the contacts are {contacts}")
    expect("the wall's force on the cart", contacts[0]["force"][0], -10, 0.3)
    if contacts[0]["pos"]:
        expect("the contact's distance from where they touch", math.dist(contacts[0]["pos"], (0.15, 0.4, 1)), 0, 3e-3)


def a_trial_is_repeatable_and_restores_the_state(sim: ContractRunner) -> None:
    sim.load_carts()
    before = sim.positions_after(5)
    first, second = sim("sweep", param="stiffness", values=[800, 800], steps=30)["results"]
    expect("the mean error of a repeated trial", second["mean_driven_err"], first["mean_driven_err"], 1e-5)
    state = sim("get_joint_state")
    for name, position in zip(state["names"], state["pos"], strict=True):
        expect(f"the position of {name} after the sweep", position, before[name], 1e-6)
    expect(
        "the position of the sagging cart after the sweep", sim.positions_after(60)["lift.0"], -2 * GRAVITY / 2000, 2e-4
    )


def reset_gives_a_fresh_start(sim: ContractRunner) -> None:
    sim.load_carts()
    fresh = sim.positions_after(10)
    sim("set_params", stiffness=100)
    sim("spawn_object", name="cube", pos=[3, 0, 1])
    sim("wave", n=20)
    sim("reset", settle=0)
    for name, position in sim.positions_after(10).items():
        expect(f"the position of {name} after a reset", position, fresh[name], 1e-5)


def pictures_and_recordings_show_the_motion(sim: ContractRunner) -> None:
    sim.load_carts()
    sim("set_backdrop", color=[0.2, 0.4, 0.8])
    sim("frame_robot", direction=[1, 0, 0.2], margin=1.6, width=160, height=120)
    png = base64.b64decode(sim("capture", width=160, height=120)["png_base64"])
    expect("the picture's width", struct.unpack(">I", png[16:20])[0], 160, 0)
    larger = base64.b64decode(sim("capture", width=200, height=100)["png_base64"])
    expect("the width of a picture of another size", struct.unpack(">I", larger[16:20])[0], 200, 0)
    sim("record_start", every=5, width=160, height=120, caption="selftest")
    sim("set_targets", joints={"lift.0": 1})
    sim("step", n=20)
    expect("the number of recorded frames", sim("record_stop", name="selftest")["frames"], 4, 0)
    if base64.b64decode(sim("capture", width=160, height=120)["png_base64"]) == png:
        raise ContractError("the picture is the same after the robot has moved")


def joint_armature_friction_and_damping_take_effect(sim: ContractRunner) -> None:
    sim.load_carts("geared", joint_armature={"lift.0": 6}, joint_friction={"lift.0": 4}, joint_damping={"push": 100})
    # Newton counts a saturated drive's damping, times the step, as inertia.
    sim("set_params", effort={"push": 10, "lift.0": 2 * GRAVITY + 10}, damping={"lift.0": 1})
    sim("set_targets", positions={"push": 0.2, "lift.0": 0.2})
    first, second, third = (sim.positions_after(20) for _ in range(3))
    seconds = 20 * DEFAULT_DT
    acceleration = (third["lift.0"] - 2 * second["lift.0"] + first["lift.0"]) / seconds**2
    expect("the acceleration against armature and friction", acceleration, (10 - 4) / (2 + 6), 0.04)
    expect("the speed against damping", (third["push"] - second["push"]) / seconds, 10 / 100, 0.005)


def a_floating_base_falls_freely(sim: ContractRunner) -> None:
    sim.load_carts("floating", fix_root_link=False)
    for _ in range(2):
        sim("step", n=30)
        expect(
            "the height of the falling base",
            sim("get_joint_state")["root_pos"][2],
            1 - GRAVITY * (30 * DEFAULT_DT) ** 2 / 2,
            0.015,
        )
        sim("reset", settle=0)


def a_linkage_stays_closed_and_a_coupled_joint_follows(sim: ContractRunner) -> None:
    sim.load("gripper")
    sim("set_targets", positions={"left_drive": math.radians(20)})
    positions = sim.positions_after(90)
    for joint, sign in (("left_drive", 1), ("left_rocker_pin", 1), ("left_jaw_pin", -1), ("right_drive", -1)):
        expect(f"the position of {joint}", positions[joint], sign * math.radians(20), 0.01)


def a_failed_reload_keeps_the_robot(sim: ContractRunner) -> None:
    sim.load("gripper")
    try:
        sim("reload", usd=__file__)
    except WorkbenchError:
        expect("the step count after a failed reload", sim("step", n=2)["steps"], 2, 0)
    else:
        raise ContractError("a file that is not a robot was loaded without an error")


JOINT_CHECKS: tuple[Callable[[ContractRunner], None], ...] = (
    a_load_sags_by_weight_over_stiffness,
    gains_can_be_changed_live_for_one_joint,
    the_effort_limit_caps_the_drive_and_the_position_limit_holds,
    a_velocity_limit_slows_a_move,
    a_mimic_joint_follows_its_leader,
    props_rest_on_the_floor_and_on_each_other,
    an_obstacle_stops_a_joint_and_is_reported,
    a_trial_is_repeatable_and_restores_the_state,
    reset_gives_a_fresh_start,
    pictures_and_recordings_show_the_motion,
    joint_armature_friction_and_damping_take_effect,
    a_floating_base_falls_freely,
    a_linkage_stays_closed_and_a_coupled_joint_follows,
    a_failed_reload_keeps_the_robot,
)
