"""Options survive the trip through the daemon's flags and through its record of what it has loaded."""

from dataclasses import replace

import pytest

from dex_isaac_mcp.config.robot import Actuator
from dex_isaac_mcp.protocol import address
from dex_isaac_mcp.scene.options import LoadOptions
from dex_isaac_mcp.settings import Settings
from dex_isaac_mcp.sim.daemon_flags import flag_parser, flags_from, options_from
from dex_isaac_mcp.sim.host.daemon_state import DaemonState

CHANGED = LoadOptions(
    robot="my robot.json",
    usd="-arm.urdf",
    gui=True,
    ground=False,
    self_collisions=False,
    pos_iters=8,
    actuator=Actuator(stiffness=0, damping=3, effort=9),
    dt=1 / 240,
    device="cuda:0",
)


@pytest.mark.parametrize("options", [LoadOptions(), CHANGED, replace(CHANGED, self_collisions=True)])
def test_the_flags_of_some_options_give_those_options(tmp_path, options):
    assert options_from(flag_parser(Settings(tmp_path, tmp_path)).parse_args(flags_from(options))) == options


def test_no_flags_give_the_default_options(tmp_path):
    assert options_from(flag_parser(Settings(tmp_path, tmp_path)).parse_args([])) == LoadOptions()


def test_the_daemons_state_is_read_as_it_was_written(tmp_path):
    socket = tmp_path / "simd.sock"
    assert DaemonState.read(socket) is None
    address.run_folder(socket).mkdir()
    state = DaemonState("physx", tuple(flags_from(CHANGED)), reloads=True, supervised=False)
    state.write(socket)
    assert DaemonState.read(socket) == state
