"""The orders in which simulators, trainers and robots' SDKs list a robot's joints."""

from collections.abc import Callable, Collection, Iterator
from itertools import product, zip_longest

from dex_isaac_mcp.models.kinematics import link_poses
from dex_isaac_mcp.models.model import Joint, RobotModel

DEPTH_FIRST = "depth-first, as MuJoCo and Newton list them"
BREADTH_FIRST = "breadth-first, as PhysX lists them"


def depth_first(model: RobotModel) -> list[str]:
    """Each limb to its end before the next, as in the model's file."""
    return [joint.name for joint in model.movable]


def breadth_first(model: RobotModel, are_siblings_sorted: bool = False) -> list[str]:
    """All the joints that are one joint from the base, then those that are two, and so on."""
    children = _children(model)
    order: list[str] = []
    level = [model.links[0].name]
    while level:
        groups = [children.get(link, []) for link in level]
        if are_siblings_sorted:
            groups = [sorted(group, key=lambda joint: joint.child) for group in groups]
        order += [joint.name for group in groups for joint in group]
        level = [joint.child for group in groups for joint in group]
    return order


def _children(model: RobotModel) -> dict[str, list[Joint]]:
    """The movable joints that each rigid group of links carries, by the group's first link."""
    children: dict[str, list[Joint]] = {}
    for joint in model.movable:
        children.setdefault(model.welded_to[joint.parent], []).append(joint)
    return children


def limbs_of(model: RobotModel, joints: Collection[str]) -> list[list[Joint]]:
    """Cut the tree of some joints at each fork, into chains. They are in depth-first order."""
    children = _children(model)
    limbs: list[list[Joint]] = []
    for joint in model.movable:
        if limbs and children.get(limbs[-1][-1].child) == [joint]:
            limbs[-1].append(joint)
        else:
            limbs.append([joint])
    chosen = [[joint for joint in limb if joint.name in joints] for limb in limbs]
    return list(filter(None, chosen))


def usual_orders(model: RobotModel, joints: Collection[str]) -> Iterator[tuple[str, list[str]]]:
    """Some joints in each usual order, with a description of it. The most usual come first, and some may repeat."""
    whole = {
        BREADTH_FIRST: breadth_first(model),
        DEPTH_FIRST: depth_first(model),
        "that of the model's actuators": list(model.actuator_order),
        "breadth-first, with each link's children by name": breadth_first(model, are_siblings_sorted=True),
        "alphabetical": sorted(joints),
    }
    for description, order in whole.items():
        if set(order) >= set(joints):
            yield description, [name for name in order if name in joints]
    yield from _orders_by_place(model, limbs_of(model, joints))


def _orders_by_place(model: RobotModel, limbs: list[list[Joint]]) -> Iterator[tuple[str, list[str]]]:
    """Orders in which like limbs change places by where they are mounted: left or right, and front or rear."""
    poses = link_poses(model, dict.fromkeys(depth_first(model), 0.0))
    mounts = [(poses[limb[0].child] @ limb[0].in_child)[:2, 3].round(3) for limb in limbs]
    siblings: dict[tuple[str, int], list[int]] = {}
    for number, limb in enumerate(limbs):
        siblings.setdefault((model.welded_to[limb[0].parent], len(limb)), []).append(number)
    for end, is_side_by_side, side in product((1, -1), (True, False), (1, -1)):

        def place(number: int, end: int = end, side: int = side, is_end_first: bool = is_side_by_side) -> list[float]:
            x, y = mounts[number]
            return [-end * x, -side * y] if is_end_first else [-side * y, -end * x]

        ordered = _rearranged(limbs, siblings.values(), place)
        first = ", ".join(limb[0].name for limb in ordered[:4])
        yield f"limb by limb, from {first}", [joint.name for limb in ordered for joint in limb]
        across = [joint.name for level in zip_longest(*ordered) for joint in level if joint]
        yield f"across the limbs, from {first}", across


def _rearranged(
    limbs: list[list[Joint]], groups: Collection[list[int]], place: Callable[[int], list[float]]
) -> list[list[Joint]]:
    """Sort each group of limbs among the places that it has in the list."""
    ordered = list(limbs)
    for group in groups:
        for slot, number in zip(group, sorted(group, key=place), strict=True):
            ordered[slot] = limbs[number]
    return ordered
