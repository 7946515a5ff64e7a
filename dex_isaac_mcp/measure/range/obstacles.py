"""Whether a contact stops a joint."""

from dataclasses import replace

import numpy as np

from dex_isaac_mcp.engines.base import FLOOR, Contact
from dex_isaac_mcp.measure.range.attempts import Attempts, Finding
from dex_isaac_mcp.measure.range.travel import Leg
from dex_isaac_mcp.scene.rig import Rig
from dex_isaac_mcp.sim.contacts import against, described

_ROUNDS = 4  # Behind one contact there may be another.
_WATCHED_STEPS = 4  # A contact that rattles is not there in every step.


def contact_cause(move: Attempts) -> Finding | None:
    rig = move.rig
    if not (contacts := _holding_back(move, rig, move.leg)):
        return None
    first, other = described(rig, contacts[0]), contacts[0].second
    is_own = other is not None and 0 <= other < len(rig.setup.model.links)
    why = f"{' touches '.join([*first.links, 'a prop or the floor'][:2])}."
    found = Finding("self_collision" if is_own else "obstacle", why, False, tuple(first.links), first.pos)
    pairs = [described(rig, contact).links for contact in contacts]
    for _ in range(_ROUNDS):
        if not (twin := _twin_without(move, pairs)) or not (leg := move.on(twin)):
            break
        if move.is_further(leg):
            gives_way = move.is_further(move.with_gains(move.firm))
            remedy = "Firmer gains would force their way on." if gives_way else "More stiffness will not help."
            return found._replace(why=f"{why} {remedy}", confirmed=True)
        if not (more := [described(twin, contact).links for contact in _holding_back(move, twin, leg)]):
            return None
        pairs += more
    return found


def _holding_back(move: Attempts, rig: Rig, leg: Leg) -> list[Contact]:
    """The contacts at the leg's end. The one that opposes the joint most comes first."""
    joint, found = move.joint, {}
    with rig.trial(leg.end):
        for _ in range(_WATCHED_STEPS):
            rig.run(1, move.progress)
            for contact in against(rig, move.name):
                found[contact.first, contact.second] = contact
        frame = rig.engine.body_poses()[rig.body_names().index(joint.child)] @ joint.in_child
    axis = frame[:3, :3] @ joint.axis * move.direction

    def help_given(contact: Contact) -> float:
        if contact.position is None or len(move.tied) > 1:
            return -float(np.linalg.norm(contact.force))
        turning = np.cross(contact.position - frame[:3, 3], contact.force)
        return float(axis @ (turning if joint.kind == "revolute" else contact.force))

    return sorted(found.values(), key=help_given)


def _twin_without(move: Attempts, pairs: list[list[str]]) -> Rig | None:
    rig, setup = move.rig, move.rig.setup
    links = {link.name for link in setup.model.links}
    own = tuple((pair[0], pair[1]) for pair in pairs if len(pair) == 2 and pair[1] in links)
    gone = {pair[-1] for pair in pairs} - links
    setup = replace(
        setup,
        model=replace(setup.model, filtered=setup.model.filtered + own),
        solver=replace(setup.solver, filtered_pairs=setup.solver.filtered_pairs + own),
        ground=setup.ground and FLOOR not in gone,
    )
    if twin := move.twin(setup):
        twin.set_props({name: prop for name, prop in rig.props.items() if name not in gone})
    return twin
