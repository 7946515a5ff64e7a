"""The engine contract: what every engine must do, against answers in closed form.

`dex-isaac selftest` runs it on a user's machine, and the test suite on each engine. It takes few steps, because
Isaac Lab on a CPU manages only tens a second.
"""

import base64
import json
import math
import struct
from collections.abc import Callable
from pathlib import Path
from typing import Any

from dex_isaac_mcp.errors import WorkbenchError
from dex_isaac_mcp.host.router import Host
from dex_isaac_mcp.settings import DEFAULT_DT

GRAVITY = 9.81

_LINK = """<link name="{0}"><inertial><mass value="2"/><inertia ixx="0.01" iyy="0.01" izz="0.01"/></inertial>
  <collision><geometry><sphere radius="0.05"/></geometry></collision></link>"""
_SLIDER = """<joint name="{0}" type="prismatic"><parent link="base"/><child link="{0}"/><origin xyz="0 {1} 0"/>
  <axis xyz="{2}"/><limit lower="-0.2" upper="0.2" effort="500" velocity="10"/>{3}</joint>"""
# Three carts of 2 kg on rails of their own. `lift.0` is upright, and its name is no USD identifier.
_CARTS = "".join(
    [
        '<robot name="carts">',
        *(_LINK.format(name) for name in ("base", "lift.0", "push", "echo")),
        _SLIDER.format("lift.0", 0.2, "0 0 1", ""),
        _SLIDER.format("push", 0.4, "1 0 0", ""),
        _SLIDER.format("echo", 0.6, "1 0 0", '<mimic joint="push" multiplier="-0.5" offset="0.02"/>'),
        "</robot>",
    ]
)


class ContractError(AssertionError):
    """An engine gave a wrong answer."""


class Bench:
    """A daemon for the checks. It loads a robot only when another is wanted: on Kit, that takes a new process."""

    def __init__(self, host: Host, folder: Path, engine: str, runner: str | None = None) -> None:
        self._host, self._folder, self._placement = host, folder, {"engine": engine, "runner": runner}
        self._loaded: str | None = None

    def __call__(self, tool: str, /, **args: Any) -> dict[str, Any]:
        return self._host.call(f"sim_{tool}", **args)

    def load(self, robot: str) -> None:
        if robot == self._loaded:
            self("reset", settle=0)
        else:
            self._loaded = None
            self("reload", robot=robot, ground=True, gui=False, **self._placement)
            self._loaded = robot

    def load_carts(self, name: str = "carts", **keys: Any) -> None:
        """Under a robot JSON of that name, with these further keys."""
        (self._folder / "carts.urdf").write_text(_CARTS)
        gains = {"stiffness": 2000, "damping": 130}
        config = {"usd": "carts.urdf", "spawn_pos": [0, 0, 1], "actuator": gains, **keys}
        path = self._folder / f"{name}.json"
        path.write_text(json.dumps(config))
        self.load(str(path))

    def after(self, steps: int) -> dict[str, float]:
        self("step", n=steps)
        state = self("get_joint_state")
        return dict(zip(state["names"], state["pos"], strict=True))

    def prop(self, name: str) -> list[float]:
        return next(list(each["pos"]) for each in self("list_objects")["objects"] if each["name"] == name)


def expect(what: str, measured: float, expected: float, within: float) -> None:
    if not abs(measured - expected) <= within:
        raise ContractError(f"{what} is {measured:.6g}, and should be {expected:.6g} within {within:.2g}")


def a_load_sags_by_weight_over_stiffness(sim: Bench) -> None:
    sim.load_carts()
    expect("the sag", sim.after(60)["lift.0"], -2 * GRAVITY / 2000, 2e-4)


def gains_change_live_and_by_joint(sim: Bench) -> None:
    sim.load_carts()
    sim("set_params", stiffness={"lift.0": 500}, damping={"lift.0": 63})
    sim("set_targets", positions={"push": 0.1})
    positions = sim.after(90)
    expect("the sag", positions["lift.0"], -2 * GRAVITY / 500, 8e-4)
    expect("the other joint", positions["push"], 0.1, 1e-3)


def the_effort_limit_caps_the_drive_and_the_position_limit_holds(sim: Bench) -> None:
    sim.load_carts()
    sim("set_params", effort={"lift.0": 0.9 * 2 * GRAVITY})
    expect("a cart too heavy for its drive", sim.after(150)["lift.0"], -0.2, 1e-3)


def a_velocity_limit_slows_a_move(sim: Bench) -> None:
    sim.load_carts()
    sim("set_params", velocity={"push": 0.2})
    sim("set_targets", positions={"push": 0.2})
    halfway = sim.after(50)["push"]
    expect("the speed", (sim.after(30)["push"] - halfway) / (30 * DEFAULT_DT), 0.2, 0.01)


def a_mimic_follows_its_leader(sim: Bench) -> None:
    sim.load_carts()
    sim("set_targets", positions={"push": 0.1})
    expect("the follower", sim.after(70)["echo"], -0.5 * 0.1 + 0.02, 1e-3)


def props_rest_on_the_floor_and_on_each_other(sim: Bench) -> None:
    sim.load_carts()
    sim("spawn_object", name="table", size=[0.4, 0.4, 0.2], pos=[2, 0, 0.1], static=True)
    sim("spawn_object", name="ball", shape="sphere", radius=0.03, pos=[2, 0, 0.25])
    sim("spawn_object", name="cube", size=[0.06, 0.06, 0.06], pos=[3, 0, 0.05])
    sim("step", n=90)
    expect("the ball's height", sim.prop("ball")[2], 0.23, 1e-3)
    expect("the cube's height", sim.prop("cube")[2], 0.03, 1e-3)
    sim("remove_object", name="table")
    sim("step", n=90)
    expect("the ball's height with no table", sim.prop("ball")[2], 0.03, 1e-3)


def an_obstacle_stops_a_joint_and_is_reported(sim: Bench) -> None:
    sim.load_carts()
    sim("spawn_object", name="wall", size=[0.2, 0.1, 0.2], pos=[0.25, 0.4, 1], static=True)
    sim("set_params", effort={"push": 10})
    sim("set_targets", positions={"push": 0.2})
    expect("the blocked cart", sim.after(120)["push"], 0.1, 2e-3)
    contacts = sim("get_contacts")["contacts"]
    if [contact["links"] for contact in contacts] not in ([["push", "wall"]], [["push"]]):
        raise ContractError(f"only the cart should touch the wall, but the contacts are {contacts}")
    expect("the wall's force on the cart", contacts[0]["force"][0], -10, 0.3)
    if contacts[0]["pos"]:
        expect("the contact's distance from where they touch", math.dist(contacts[0]["pos"], (0.15, 0.4, 1)), 0, 3e-3)


def a_trial_repeats_and_restores(sim: Bench) -> None:
    sim.load_carts()
    before = sim.after(5)
    first, second = sim("sweep", param="stiffness", values=[800, 800], steps=30)["results"]
    expect("a repeated row", second["mean_driven_err"], first["mean_driven_err"], 1e-5)
    state = sim("get_joint_state")
    for name, position in zip(state["names"], state["pos"], strict=True):
        expect(f"{name} after the sweep", position, before[name], 1e-6)
    expect("the sag after the sweep", sim.after(60)["lift.0"], -2 * GRAVITY / 2000, 2e-4)


def reset_gives_a_fresh_start(sim: Bench) -> None:
    sim.load_carts()
    fresh = sim.after(10)
    sim("set_params", stiffness=100)
    sim("spawn_object", name="cube", pos=[3, 0, 1])
    sim("wave", n=20)
    sim("reset", settle=0)
    for name, position in sim.after(10).items():
        expect(f"{name} after a reset", position, fresh[name], 1e-5)


def pictures_and_recordings_show_the_motion(sim: Bench) -> None:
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
    expect("the frames", sim("record_stop", name="selftest")["frames"], 4, 0)
    if base64.b64decode(sim("capture", width=160, height=120)["png_base64"]) == png:
        raise ContractError("the picture is the same after the robot has moved")


def a_joints_own_armature_friction_and_damping_act(sim: Bench) -> None:
    sim.load_carts("geared", joint_armature={"lift.0": 6}, joint_friction={"lift.0": 4}, joint_damping={"push": 100})
    # Newton counts a saturated drive's damping, times the step, as inertia.
    sim("set_params", effort={"push": 10, "lift.0": 2 * GRAVITY + 10}, damping={"lift.0": 1})
    sim("set_targets", positions={"push": 0.2, "lift.0": 0.2})
    first, second, third = sim.after(20), sim.after(20), sim.after(20)
    seconds = 20 * DEFAULT_DT
    acceleration = (third["lift.0"] - 2 * second["lift.0"] + first["lift.0"]) / seconds**2
    expect("the acceleration against armature and friction", acceleration, (10 - 4) / (2 + 6), 0.04)
    expect("the speed against damping", (third["push"] - second["push"]) / seconds, 10 / 100, 0.005)


def a_floating_base_falls_freely(sim: Bench) -> None:
    sim.load_carts("floating", fix_root_link=False)
    for _ in range(2):
        sim("step", n=30)
        expect("the height", sim("get_joint_state")["root_pos"][2], 1 - GRAVITY * (30 * DEFAULT_DT) ** 2 / 2, 0.015)
        sim("reset", settle=0)


def a_loop_stays_closed_and_a_coupling_follows(sim: Bench) -> None:
    sim.load("gripper")
    sim("set_targets", positions={"left_drive": math.radians(20)})
    positions = sim.after(90)
    for joint, sign in (("left_drive", 1), ("left_rocker_pin", 1), ("left_jaw_pin", -1), ("right_drive", -1)):
        expect(joint, positions[joint], sign * math.radians(20), 0.01)


def a_failed_reload_keeps_the_robot(sim: Bench) -> None:
    sim.load("gripper")
    try:
        sim("reload", usd=__file__)
    except WorkbenchError:
        expect("the steps", sim("step", n=2)["steps"], 2, 0)
    else:
        raise ContractError("a file that is no robot was loaded")


CHECKS: tuple[Callable[[Bench], None], ...] = (
    a_load_sags_by_weight_over_stiffness,
    gains_change_live_and_by_joint,
    the_effort_limit_caps_the_drive_and_the_position_limit_holds,
    a_velocity_limit_slows_a_move,
    a_mimic_follows_its_leader,
    props_rest_on_the_floor_and_on_each_other,
    an_obstacle_stops_a_joint_and_is_reported,
    a_trial_repeats_and_restores,
    reset_gives_a_fresh_start,
    pictures_and_recordings_show_the_motion,
    a_joints_own_armature_friction_and_damping_act,
    a_floating_base_falls_freely,
    a_loop_stays_closed_and_a_coupling_follows,
    a_failed_reload_keeps_the_robot,
)
