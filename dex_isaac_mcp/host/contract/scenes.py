"""The part of the engine contract that is about scenes: states, forces, payloads, sensors and several robots."""

import ast
import math
import struct
from collections.abc import Callable, Sequence
from pathlib import Path

from dex_isaac_mcp.host.contract.runner import GRAVITY, ContractRunner, expect
from dex_isaac_mcp.settings import DEFAULT_DT

_MASS = '<inertial><origin xyz="{0} 0 0"/><mass value="{1}"/><inertia ixx="0.01" iyy="0.01" izz="0.01"/></inertial>'
# A boom of 1 kg, with its centre 0.25 m from the pivot. At 0.5 m it has a frame, and 0.1 m beyond that a tool of 2 kg.
_CRANE = f"""<robot name="crane"><link name="base">{_MASS.format(0, 5)}</link>
  <link name="boom">{_MASS.format(0.25, 1)}<visual><geometry><sphere radius="0.02"/></geometry></visual></link>
  <link name="flange"/>
  <link name="tool">{_MASS.format(0.1, 2)}
    <collision><origin xyz="0.1 0 0"/><geometry><sphere radius="0.05"/></geometry></collision></link>
  <joint name="pitch" type="revolute"><parent link="base"/><child link="boom"/><axis xyz="0 1 0"/>
    <limit lower="-1.5" upper="1.5" effort="200" velocity="20"/></joint>
  <joint name="mount" type="fixed"><parent link="boom"/><child link="flange"/><origin xyz="0.5 0 0"/></joint>
  <joint name="bolt" type="fixed"><parent link="flange"/><child link="tool"/></joint></robot>"""
_STIFFNESS = 400  # N·m/rad
_MOMENT = 1 * 0.25 + 2 * 0.6  # The masses times their distances from the pivot, in kg·m.


def _load_crane(sim: ContractRunner) -> None:
    sensors = [{"name": kind, "kind": kind, "link": "flange"} for kind in ("imu", "wrench", "contact")]
    sim.load_urdf("crane", _CRANE, actuator={"stiffness": _STIFFNESS, "damping": 40}, sensors=sensors)


def _expect_vector(what: str, measured: Sequence[float], expected: Sequence[float], within: float) -> None:
    for axis, value, wanted in zip("xyz", measured, expected, strict=True):
        expect(f"the {axis} of {what}", value, wanted, within)


def _sag(moment: float) -> float:
    """The angle at which the drive balances this moment of mass: stiffness * angle = moment * g * cos(angle)."""
    angle = 0.0
    for _ in range(20):
        angle = moment * GRAVITY * math.cos(angle) / _STIFFNESS
    return angle


def a_state_that_is_set_is_observed(sim: ContractRunner) -> None:
    _load_crane(sim)
    sim("set_state", positions={"pitch": 0.7}, velocities={"pitch": 2})
    flange = sim("observe", links=["flange"])["links"]["flange"]
    cos, sin = math.cos(0.7), math.sin(0.7)
    _expect_vector("the flange's position", flange["pos"], (0.5 * cos, 0, 1 - 0.5 * sin), 1e-5)
    _expect_vector("the flange's velocity", flange["lin_vel"], (-sin, 0, -cos), 1e-4)
    sim("set_state", velocities={"pitch": 0})
    expect("the angle a step later", sim.positions_after(1)["pitch"], 0.7, 2e-3)


def at_rest_sensors_read_gravity_and_the_weight_beyond_them(sim: ContractRunner) -> None:
    _load_crane(sim)
    angle = sim.positions_after(90)["pitch"]
    seen = sim("observe")
    down = (math.sin(angle), 0, -math.cos(angle))  # In the boom's frame.
    imu, wrench = seen["sensors"]["imu"], seen["sensors"]["wrench"]
    _expect_vector("the imu's acceleration", imu["acc"], [-GRAVITY * part for part in down], 0.01 * GRAVITY)
    _expect_vector("the imu's angular velocity", imu["gyro"], (0, 0, 0), 0.01)
    weight = 2 * GRAVITY
    _expect_vector("the force on the flange", wrench["force"], [weight * part for part in down], 0.01 * weight)
    _expect_vector("the torque on the flange", wrench["torque"], (0, -0.1 * weight * down[2], 0), 0.001 * weight)
    holding = _MOMENT * GRAVITY * math.cos(angle)
    expect("the drive's effort", seen["efforts"]["pitch"], -holding, 0.01 * holding)


def sensors_feel_a_table_that_the_tool_presses_on(sim: ContractRunner) -> None:
    _load_crane(sim)
    sim("spawn_object", name="table", size=[0.3, 0.3, 0.1], pos=[0.6, 0, 0.9], static=True)
    sim("step", n=90)
    seen = sim("observe")
    support = (_MOMENT * GRAVITY + seen["efforts"]["pitch"]) / 0.6
    expect("the table's force on the tool", seen["sensors"]["contact"]["force"][2], support, 0.02 * support)
    expect("the force on the flange", seen["sensors"]["wrench"]["force"][2], support - 2 * GRAVITY, 0.02 * support)


def depth_to_a_tilted_plane_turns_with_the_wrist(sim: ContractRunner) -> None:
    _load_crane(sim)
    along_the_boom = [0.5, -0.5, 0.5, -0.5]
    sim("add_sensor", name="eye", kind="camera", link="flange", pos=[0.2, 0, 0], rot=along_the_boom, fov=0.4)
    sim("add_sensor", name="beam", kind="rays", link="flange", pos=[0.2, 0, 0], count=1)
    try:
        for angle in (0.5, 1.0):
            sim("set_state", positions={"pitch": angle})
            height = 1 - 0.7 * math.sin(angle)
            picture = sim("capture", camera="eye", kind="depth", width=33, height=33)
            for row, depth in enumerate(_read_npy(picture["path"])[16::33]):
                slope = (row - 16) / picture["intrinsics"][1][1]
                expect(f"the depth in row {row}", depth, height / (math.sin(angle) + slope * math.cos(angle)), 1e-3)
            (distance,) = sim("observe", sensors=["beam"])["sensors"]["beam"]["distances"]
            expect("the length of a ray to the floor", distance, height / math.sin(angle), 1e-3)
    finally:
        sim("remove_object", name="eye")
        sim("remove_object", name="beam")


def a_payload_sags_a_boom(sim: ContractRunner) -> None:
    _load_crane(sim)
    sim("set_payload", link="flange", mass=3, com=[0.3, 0, 0])
    expected = _sag(_MOMENT + 3 * 0.8)
    expect("the angle of the loaded boom", sim.positions_after(150)["pitch"], expected, 0.01 * expected)


def drives_take_velocity_and_effort_commands(sim: ContractRunner) -> None:
    sim.load_carts()
    sim("set_params", stiffness=0, damping={"push": 130, "lift.0": 0})
    sim("set_targets", velocities={"push": 0.1}, efforts={"lift.0": 2 * GRAVITY + 1})
    first, second, third = (sim.positions_after(20) for _ in range(3))
    seconds = 20 * DEFAULT_DT
    expect("the speed of a velocity drive", (third["push"] - second["push"]) / seconds, 0.1, 1e-3)
    acceleration = (third["lift.0"] - 2 * second["lift.0"] + first["lift.0"]) / seconds**2
    expect("the acceleration under an effort", acceleration, 1 / 2, 0.01)


def a_force_gives_a_floating_robot_its_momentum(sim: ContractRunner) -> None:
    sim.load_carts("floating", fix_root_link=False)
    sim("apply_force", link="base", force=[0, 16, 0], seconds=0.105)
    sim("step", n=20)
    expected = (0, 16 * 0.105 / 8, -GRAVITY * 20 * DEFAULT_DT)
    _expect_vector("the velocity of the centre of mass", sim("observe")["com"]["lin_vel"], expected, 0.01 * expected[1])


def a_thrown_prop_keeps_its_velocity_and_takes_a_push(sim: ContractRunner) -> None:
    sim.load_carts()
    sim("spawn_object", name="ball", shape="sphere", mass=0.5, pos=[3, 0, 2], lin_vel=[1, 0, 0])
    sim("apply_force", link="ball", force=[0, 4, 0], seconds=0.1)
    sim("step", n=20)
    velocity = sim("observe", links=["ball"])["links"]["ball"]["lin_vel"]
    _expect_vector("the ball's velocity", velocity, (1, 4 * 0.1 / 0.5, -GRAVITY * 20 * DEFAULT_DT), 0.008)


def two_robots_push_on_each_other(sim: ContractRunner) -> None:
    sim.load_carts()
    half_turn = [0, 0, 0, 1]
    sim("add_robot", name="other", robot=sim("status")["robot_config"], pos=[0.2, 0.8, 1], rot=half_turn)
    try:
        sim("set_targets", positions={"push": 0.15})
        positions = sim.positions_after(90)
        # The carts touch after 0.1 m, and their equal drives share the remaining 0.05 m.
        expect("the position of the pushing cart", positions["push"], 0.125, 2e-3)
        expect("the position of the pushed cart", positions["other/push"], -0.025, 2e-3)
    finally:
        sim("remove_object", name="other")


def _read_npy(path: str) -> tuple[float, ...]:
    """Read the float32 numbers of an .npy file of version 1. The host may not import numpy."""
    content = Path(path).read_bytes()
    start = 10 + int.from_bytes(content[8:10], "little")
    count = math.prod(ast.literal_eval(content[10:start].decode())["shape"])
    return struct.unpack_from(f"<{count}f", content, start)


SCENE_CHECKS: tuple[Callable[[ContractRunner], None], ...] = (
    a_state_that_is_set_is_observed,
    at_rest_sensors_read_gravity_and_the_weight_beyond_them,
    sensors_feel_a_table_that_the_tool_presses_on,
    depth_to_a_tilted_plane_turns_with_the_wrist,
    a_payload_sags_a_boom,
    drives_take_velocity_and_effort_commands,
    a_thrown_prop_keeps_its_velocity_and_takes_a_push,
    two_robots_push_on_each_other,
    a_force_gives_a_floating_robot_its_momentum,
)
