"""Answers a request in a worker, for a daemon that runs beside Isaac."""

from dataclasses import replace
from pathlib import Path

from dex_isaac_mcp.models.decomposition import decompose_colliders
from dex_isaac_mcp.motion.requests import Answer, PlannerWork
from dex_isaac_mcp.planning.scene import PlanningScene
from dex_isaac_mcp.scene.progress import Progress


def answer(work: PlannerWork[Answer]) -> Answer:
    """Handle a `PlannerWork`."""
    request = work.request
    return replace(request, scene=_with_convex_parts(request.scene, work.meshes)).answer_here(Progress())


def _with_convex_parts(scene: PlanningScene, cache: Path) -> PlanningScene:
    """Split the concave colliders. Isaac does that by itself, so its daemon has not."""
    model = replace(scene.setup.model, links=decompose_colliders(scene.setup.model.links, cache, []))
    props = {prop: replace(prop, link=decompose_colliders([prop.link], cache, [])[0]) for prop in scene.props}
    state = replace(scene.state, props={props[prop]: body for prop, body in scene.state.props.items()})
    return replace(scene, setup=replace(scene.setup, model=model), props=tuple(props.values()), state=state)
