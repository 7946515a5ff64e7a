"""Captures a rig for the planner."""

from dex_isaac_mcp.planning.scene import PlanningScene
from dex_isaac_mcp.scene.progress import Progress
from dex_isaac_mcp.scene.rig import Rig
from dex_isaac_mcp.sim.holding import held_props


def planning_scene(rig: Rig, progress: Progress) -> PlanningScene:
    """Capture the rig, with what it holds."""
    rig.raise_if_diverged()
    held = held_props(rig, progress)
    scene = PlanningScene.of(rig)
    for prop, link in held.items():
        scene = scene.carrying(prop, link)
    return scene
