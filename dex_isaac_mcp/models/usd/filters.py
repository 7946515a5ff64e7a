"""Reads what a USD file says must not collide, by filtered pairs and by collision groups."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from itertools import product

from pxr import Usd

from dex_isaac_mcp.models.usd.bodies import is_body, owner
from dex_isaac_mcp.models.usd.stage import Prim, UsdStage, value

Pair = tuple[str, str]


def collision_filters(
    stage: UsdStage, prims: list[Prim], links: Mapping[str, str], colliders: Mapping[str, list[Prim]]
) -> tuple[tuple[Pair, ...], tuple[Pair, ...]]:
    """Return the pairs of links that never collide, and for the other links the colliders that never do.

    Args:
        links: The name of each link, by the prim path of its body.
        colliders: The shapes that collide, by the prim path of their body. The result names them by prim path.
    """
    bodies = {str(shape.GetPath()): path for path, shapes in colliders.items() for shape in shapes}

    def colliders_at(prim: Prim) -> list[str]:
        """Return a body's own colliders, or those at and under any other prim."""
        path = str(prim.GetPath())
        if is_body(prim):
            return [shape for shape, body in bodies.items() if body == path]
        owning_body = owner(prim)
        inside = str(owning_body.GetPath()) if owning_body else None
        return [shape for shape in bodies if f"{shape}/".startswith(f"{path}/") and inside in (None, bodies[shape])]

    pairs = list(_group_pairs(stage, list(bodies)))
    for prim in prims:
        for other in filter(None, stage.targets(prim, "physics:filteredPairs")):
            pairs += product(colliders_at(prim), colliders_at(other))
    order = {path: place for place, path in enumerate(links)}
    by_bodies: dict[Pair, dict[Pair, None]] = defaultdict(dict)
    for pair in pairs:
        first, second = sorted(pair, key=lambda shape: order[bodies[shape]])
        if bodies[first] != bodies[second]:
            by_bodies[bodies[first], bodies[second]][first, second] = None
    fully_filtered = {
        (a, b) for (a, b), filtered in by_bodies.items() if len(filtered) == len(colliders[a]) * len(colliders[b])
    }
    return (
        tuple((links[a], links[b]) for a, b in by_bodies if (a, b) in fully_filtered),
        tuple(pair for both, filtered in by_bodies.items() if both not in fully_filtered for pair in filtered),
    )


def _group_pairs(stage: UsdStage, shapes: list[str]) -> Iterator[Pair]:
    def group_key(group: Prim) -> str:
        return str(value(group, "physics:mergeGroup") or group.GetPath())

    groups = [prim for prim in stage.usd.Traverse() if prim.GetTypeName() == "PhysicsCollisionGroup"]
    members: dict[str, list[str]] = {group_key(group): [] for group in groups}
    for group in groups:
        includes = Usd.CollectionAPI(group, "colliders").ComputeMembershipQuery().IsPathIncluded
        members[group_key(group)] += filter(includes, shapes)
    for group in groups:
        named = filter(None, stage.targets(group, "physics:filteredGroups"))
        others = {shape for other in named for shape in members.get(group_key(other), ())}
        is_inverted = bool(value(group, "physics:invertFilteredGroups"))
        yield from product(members[group_key(group)], (shape for shape in shapes if (shape in others) != is_inverted))
