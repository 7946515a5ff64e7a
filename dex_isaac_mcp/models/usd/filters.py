"""Which bodies a USD file says must not collide: by filtered pairs, and by collision groups."""

from collections.abc import Iterator, Mapping
from itertools import product

from pxr import Usd

from dex_isaac_mcp.models.usd.bodies import owner
from dex_isaac_mcp.models.usd.stage import Prim, Stage, value


def filtered_pairs(
    stage: Stage, prims: list[Prim], links: Mapping[str, str], colliders: Mapping[str, list[Prim]]
) -> tuple[tuple[str, str], ...]:
    """`links` and `colliders` are by the path of each body. A filter on one collider counts for its whole body."""

    def meant(prim: Prim) -> list[str]:
        if body := owner(prim):
            return [links[path]] if (path := str(body.GetPath())) in links else []
        return [name for path, name in links.items() if path.startswith(f"{prim.GetPath()}/")]

    pairs: list[tuple[str, str]] = []
    for prim in prims:
        for other in filter(None, stage.targets(prim, "physics:filteredPairs")):
            pairs += product(meant(prim), meant(other))
    pairs += _by_groups(stage, links, colliders)
    return tuple(dict.fromkeys(pair for pair in pairs if pair[0] != pair[1]))


def _by_groups(
    stage: Stage, links: Mapping[str, str], colliders: Mapping[str, list[Prim]]
) -> Iterator[tuple[str, str]]:
    def merged(group: Prim) -> str:
        return str(value(group, "physics:mergeGroup") or group.GetPath())

    groups = [prim for prim in stage.usd.Traverse() if prim.GetTypeName() == "PhysicsCollisionGroup"]
    members: dict[str, list[str]] = {merged(group): [] for group in groups}
    for group in groups:
        holds = Usd.CollectionAPI(group, "colliders").ComputeMembershipQuery().IsPathIncluded
        members[merged(group)] += [
            name for path, name in links.items() if any(holds(shape.GetPath()) for shape in colliders[path])
        ]
    for group in groups:
        others = [
            name
            for other in stage.targets(group, "physics:filteredGroups")
            if other
            for name in members.get(merged(other), ())
        ]
        if value(group, "physics:invertFilteredGroups"):
            others = [name for name in links.values() if name not in others]
        yield from product(members[merged(group)], others)
