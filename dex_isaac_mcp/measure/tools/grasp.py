"""The grasp test."""

from dex_isaac_mcp import limits
from dex_isaac_mcp.core.frozen import frozen
from dex_isaac_mcp.core.schema import Vec3, arg, out
from dex_isaac_mcp.sim.tools.plotted import PlottedResult, PlottingCommand
from dex_isaac_mcp.sim.tools.props import Touching


@frozen
class Grasp(PlottedResult):
    held: bool = out("Under its own weight, whichever way the hand is turned.")
    verdict: str
    prop: str
    pos: list[float | None] = out("Where it was before the fingers closed.")
    size: float
    weight: float = out("N.")
    contacts: list[Touching] = out("On the prop, once the fingers have closed.")
    grip_force: float = out("The sum of their sizes, in N.")
    penetration: float | None = out("The deepest, in m. Null on isaac.")
    slip: float | None = out("The furthest that its weight moved it for good, in m.")
    pull: float | None = out("The least steady force that loses it, in N. Null if none that was tried does.")
    pull_direction: list[float | None] | None
    shake: float | None = out("The least shake at 5 Hz that loses it, in g. Null as for pull.")


@frozen
class GraspTest(PlottingCommand, tool="sim_grasp_test", result=Grasp, effect="read"):
    """Test a grip on a prop, or a cube that it places: held, forces, slip, and the pull or shake that loses it."""

    prop: str | None = arg("Between the fingers.", None, most=64)
    pose: str | None = arg("To close to.", None, most=200)
    size: float | None = arg("Cube's edge.", None, low=0.001, high=10)
    mass: float | None = arg("Cube's kg (0.1).", None, low=1e-4, high=1e4)
    friction: float | None = arg("Cube's (0.8).", None, low=0, high=100)
    pos: Vec3 | None = arg("Cube's centre.", None, low=-limits.METRES, high=limits.METRES)
