"""What a USD file says must not collide: by filtered pairs, and by collision groups."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from itertools import product

from pxr import Usd

from dex_isaac_mcp.models.usd.bodies import is_body, owner
from dex_isaac_mcp.models.usd.stage import Prim, Stage, value

Pair = tuple[str, str]


def collision_filters(
    stage: Stage, prims: list[Prim], links: Mapping[str, str], colliders: Mapping[str, list[Prim]]
) -> tuple[tuple[Pair, ...], tuple[Pair, ...]]:
    """The pairs of links that never collide; and, of the other links, the paths of the colliders that never do.

    `links` and `colliders` are by the path of each body.
    """
    bodies = {str(shape.GetPath()): path for path, shapes in colliders.items() for shape in shapes}

    def meant(prim: Prim) -> list[str]:
        """A body's own colliders, or those at and under any other prim."""
        path = str(prim.GetPath())
        if is_body(prim):
            return [shape for shape, body in bodies.items() if body == path]
        inside = str(body.GetPath()) if (body := owner(prim)) else None
        return [shape for shape in bodies if f"{shape}/".startswith(f"{path}/") and inside in (None, bodies[shape])]

    pairs = list(_by_groups(stage, list(bodies)))
    for prim in prims:
        for other in filter(None, stage.targets(prim, "physics:filteredPairs")):
            pairs += product(meant(prim), meant(other))
    order = {path: place for place, path in enumerate(links)}
    by_bodies: dict[Pair, dict[Pair, None]] = defaultdict(dict)
    for pair in pairs:
        first, second = sorted(pair, key=lambda shape: order[bodies[shape]])
        if bodies[first] != bodies[second]:
            by_bodies[bodies[first], bodies[second]][first, second] = None
    whole = {(a, b) for (a, b), apart in by_bodies.items() if len(apart) == len(colliders[a]) * len(colliders[b])}
    return (
        tuple((links[a], links[b]) for a, b in by_bodies if (a, b) in whole),
        tuple(pair for both, apart in by_bodies.items() if both not in whole for pair in apart),
    )


def _by_groups(stage: Stage, shapes: list[str]) -> Iterator[Pair]:
    def merged(group: Prim) -> str:
        return str(value(group, "physics:mergeGroup") or group.GetPath())

    groups = [prim for prim in stage.usd.Traverse() if prim.GetTypeName() == "PhysicsCollisionGroup"]
    members: dict[str, list[str]] = {merged(group): [] for group in groups}
    for group in groups:
        holds = Usd.CollectionAPI(group, "colliders").ComputeMembershipQuery().IsPathIncluded
        members[merged(group)] += filter(holds, shapes)
    for group in groups:
        named = filter(None, stage.targets(group, "physics:filteredGroups"))
        others = {shape for other in named for shape in members.get(merged(other), ())}
        is_inverted = bool(value(group, "physics:invertFilteredGroups"))
        yield from product(members[merged(group)], (shape for shape in shapes if (shape in others) != is_inverted))
