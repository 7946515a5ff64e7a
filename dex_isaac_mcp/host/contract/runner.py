"""What the checks share: the means to drive a daemon, a robot of three carts, and `expect`."""

import json
from pathlib import Path
from typing import Any

from dex_isaac_mcp.host.router import Host

GRAVITY = 9.81

_LINK = """<link name="{0}"><inertial><mass value="2"/><inertia ixx="0.01" iyy="0.01" izz="0.01"/></inertial>
  <collision><geometry><sphere radius="0.05"/></geometry></collision></link>"""
_SLIDER = """<joint name="{0}" type="prismatic"><parent link="base"/><child link="{0}"/><origin xyz="0 {1} 0"/>
  <axis xyz="{2}"/><limit lower="-0.2" upper="0.2" effort="500" velocity="10"/>{3}</joint>"""
# Three carts of 2 kg on rails of their own. `lift.0` is vertical, and its name is not a valid USD identifier.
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


class ContractRunner:
    """Drives the daemon for the checks. Calling it with "step" runs sim_step, and so on."""

    def __init__(self, host: Host, folder: Path, engine: str, runner: str | None = None) -> None:
        self._host = host
        self._folder = folder
        self._placement = {"engine": engine, "runner": runner}
        self._loaded: str | None = None

    def __call__(self, tool: str, /, **args: Any) -> dict[str, Any]:
        return self._host.call(f"sim_{tool}", **args)

    def load(self, robot: str) -> None:
        """Load a robot, or only reset it if it is already loaded: on Kit, each load takes a new process."""
        if robot == self._loaded:
            self("reset", settle=0)
        else:
            self._loaded = None
            self("reload", robot=robot, ground=True, gui=False, **self._placement)
            self._loaded = robot

    def load_carts(self, name: str = "carts", **keys: Any) -> None:
        """Load the three carts, from a robot JSON with this name and these extra keys."""
        self.load_urdf(name, _CARTS, **{"actuator": {"stiffness": 2000, "damping": 130}, **keys})

    def load_urdf(self, name: str, urdf: str, **keys: Any) -> None:
        """Load a model 1 m above the floor, from a robot JSON with this name and these extra keys."""
        (self._folder / f"{name}.urdf").write_text(urdf)
        config = {"usd": f"{name}.urdf", "spawn_pos": [0, 0, 1], **keys}
        path = self._folder / f"{name}.json"
        path.write_text(json.dumps(config))
        self.load(str(path))

    def positions_after(self, steps: int) -> dict[str, float]:
        """Take some steps, and return each joint's position."""
        self("step", n=steps)
        state = self("get_joint_state")
        return dict(zip(state["names"], state["pos"], strict=True))

    def prop_position(self, name: str) -> list[float]:
        return next(list(prop["pos"]) for prop in self("list_objects")["objects"] if prop["name"] == name)


def expect(what: str, measured: float, expected: float, within: float) -> None:
    """Raise `ContractError` unless the measured value is close to the expected one. A NaN is never close."""
    if not abs(measured - expected) <= within:
        raise ContractError(f"{what} is {measured:.6g}, but should be {expected:.6g}, give or take {within:.2g}")
