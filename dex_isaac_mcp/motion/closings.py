"""Finds the ways in which a hand can close, and where an object of some width lies between its fingers in each."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from typing import NamedTuple

import numpy as np

from dex_isaac_mcp.engines.mujoco.engine import MujocoEngine
from dex_isaac_mcp.models.chains import Tip, hands_of, pad_after
from dex_isaac_mcp.models.transforms import Array, apply, inverse, normalized, transform
from dex_isaac_mcp.motion.hulls import Hull
from dex_isaac_mcp.motion.pinches import STYLES, PinchStyle, find_pinch
from dex_isaac_mcp.planning.scene import PlanningScene
from dex_isaac_mcp.planning.timing import resample
from dex_isaac_mcp.scene.hand import Hand, NamedPoses, Targets, thumb_first
from dex_isaac_mcp.scene.progress import Progress
from dex_isaac_mcp.scene.rig import Rig

_STAGES = 12
_LEAST_ROOM = 0.001  # On each side of an object, between it and the open fingers, in m.
_WIDTH_STEP = 0.01  # Objects whose widths round to the same multiple of this, in m, share a pinch.


class Closing(NamedTuple):
    """One way to close, in stages from open to closed. Each array has a row for each stage.

    Attributes:
        targets: Those of the hand's driven joints.
        positions: Those of all the joints.
        thumb: The point of the thumb's surface that faces the other fingers, in the palm's frame.
        opposite: The mean of their points that face the thumb.
        behind: A point from which the hand comes, such as that between the bases of those fingers.
    """

    opened: Targets
    closed: Targets
    targets: Array
    positions: Array
    thumb: Array
    opposite: Array
    behind: Array

    @property
    def gaps(self) -> Array:
        return np.asarray(np.linalg.norm(self.thumb - self.opposite, axis=1))


class Preshape(NamedTuple):
    """A hand that is about to close on an object of one width.

    Attributes:
        frame: In the palm's frame, where the object goes. The fingers close along x, and z points out of the hand.
        open_positions: The positions of the finger joints as the hand approaches.
        touching_positions: Those at which they will touch the object.
    """

    frame: Array
    opened: Targets
    closed: Targets
    open_positions: Array
    touching_positions: Array


class HandModel:
    """A copy of the robot on MuJoCo, held in the air, in which only the hand collides. Closings are tried on it.

    Attributes:
        hand: The hand, with its own open and closed targets.
        opened: The targets that open it wide.
        joints: The places of the finger joints in the arrays by joint.
    """

    def __init__(
        self, scene: PlanningScene, palm: str, poses: NamedPoses, pose: str | None, progress: Progress
    ) -> None:
        setup = replace(scene.setup.held_in_the_air(), start=scene.positions)
        in_hand = setup.model.subtree(palm)
        links = tuple(link if link.name in in_hand else replace(link, colliders=()) for link in setup.model.links)
        setup = replace(setup, model=replace(setup.model, links=links, filtered_colliders=()))
        self._rig = rig = Rig(
            MujocoEngine(setup), setup, replace(scene.roles, robot=setup.robot_of(palm).name), scene.gains
        )
        tree = next(hand for hand in hands_of(scene.setup.model) if hand.palm == palm)
        self.joints = np.array(sorted({rig.index[joint.name] for finger in tree.fingers for joint in finger}))
        # The hand's own start pose tells which joints curl its fingers.
        state, start = rig.engine.read_state(), scene.setup.start
        state.positions[self.joints] = start[self.joints]
        rig.engine.write_state(state)
        rig.set_targets({name: start[rig.index[name]] for name in rig.roles.driven if rig.index[name] in self.joints})
        self.hand = Hand(rig, poses, pose, progress, tree)
        self._palm = setup.model.link_index[palm]
        self._styles = STYLES if self.hand.is_dexterous and not pose else ()
        self.opened = self.hand.widest_targets
        model, merged = setup.model, setup.model.merged_links()
        ends = [tip.link for tip in self.hand.tips]
        self._hulls = {link: [Hull([geom]) for geom in merged[link].colliders] for link in ends}
        self._pads = self.hand.tips, [pad_after(model, model.carrier[link], at_the_end=True) for link in ends]
        self._own_closing = cache(lambda pads: self._closing(self.opened, self.hand.closed_targets, self._pads[pads]))
        self._pinch = cache(self._make_pinch)

    @property
    def grip_count(self) -> int:
        """The number of ways to grip.

        A hand of many joints has some pinches. Then comes every hand's own closing: first with the object at its pads,
        and then at its very tips, which reach a flat object on a table.
        """
        return len(self._styles) + len(self._pads)

    def closing(self, grip: int, width: float) -> Closing:
        """One of the ways to close on an object of this width."""
        if grip >= len(self._styles):
            return self._own_closing(grip - len(self._styles))
        return self._pinch(self._styles[grip], math.ceil(width / _WIDTH_STEP - 0.2) * _WIDTH_STEP)

    def preshape(self, grip: int, width: float, room: float) -> Preshape | None:
        """Open `room` metres beyond each side of an object, as far as the hand can. None if the object does not fit."""
        closing = self.closing(grip, width)
        gaps = closing.gaps
        widest = int(gaps.argmax())
        stages = np.arange(widest, widest + int(gaps[widest:].argmin()) + 1)[::-1]
        if not gaps[stages[0]] < width <= gaps[widest] - 2 * _LEAST_ROOM:
            return None

        def at_gaps(rows: Array) -> Array:
            return resample(np.array([width + 2 * room, width]), np.maximum.accumulate(gaps[stages]), rows[stages])

        (open_thumb, thumb), (open_opposite, opposite) = at_gaps(closing.thumb), at_gaps(closing.opposite)
        across = normalized(thumb - opposite)
        centre = (thumb + opposite) / 2
        centre = centre + across * (((open_thumb + open_opposite) / 2 - centre) @ across)
        sideways = normalized(np.cross(centre - closing.behind, across))
        frame = transform(centre, np.column_stack([across, sideways, np.cross(across, sideways)]))
        opened = dict(zip(closing.opened, at_gaps(closing.targets)[0].tolist(), strict=True))
        open_positions, touching_positions = at_gaps(closing.positions)[:, self.joints]
        return Preshape(frame, opened, closing.closed, open_positions, touching_positions)

    def positions_at(self, targets: Targets) -> Array:
        """The positions of the finger joints at these targets."""
        return np.asarray(next(self.hand.stages(targets, targets, 1))[1][self.joints])

    def _closing(self, opened: Targets, closed: Targets, tips: Sequence[Tip], fingers: Sequence[int] = ()) -> Closing:
        """Run a closing in the air. `fingers` are the places in `tips` of those that grip, thumb first, or else all."""
        model = self._rig.setup.model
        targets, positions = [], []
        pinches: list[tuple[Array, Array]] = []
        for stage_targets, stage_positions, body_poses in self.hand.stages(opened, closed, _STAGES):
            to_palm = inverse(body_poses[self._palm])
            poses = {tip.link: to_palm @ body_poses[model.link_index[tip.link]] for tip in tips}
            fingers = fingers or thumb_first(np.array([tip.at(poses) for tip in tips]))
            thumb, opposite = self._facing_points([tips[finger] for finger in fingers], poses)
            have_met = bool(pinches) and (thumb - opposite) @ np.subtract(*pinches[-1]) <= 0
            pinches.append(((thumb + opposite) / 2,) * 2 if have_met else (thumb, opposite))
            targets.append(list(stage_targets.values()))
            positions.append(stage_positions)
        thumb_knuckle, *other_knuckles = self.knuckles()[list(fingers)]
        behind = (thumb_knuckle + np.mean(other_knuckles, axis=0)) / 2
        thumbs, opposites = np.array(pinches).transpose(1, 0, 2)
        return Closing(opened, closed, np.array(targets), np.array(positions), thumbs, opposites, behind)

    def _facing_points(self, tips: Sequence[Tip], poses: dict[str, Array]) -> tuple[Array, Array]:
        """The point of the thumb's surface that faces the other fingers, and the mean of theirs that face it."""

        def on_surface(tip: Tip, direction: Array) -> Array:
            own_direction = direction @ poses[tip.link][:3, :3]
            crossings = (hull.last_crossing(tip.offset, own_direction) for hull in self._hulls[tip.link])
            depth = max((crossing for crossing in crossings if crossing is not None), default=0.0)
            return np.asarray(tip.at(poses) + depth * direction)

        thumb, *others = tips
        towards_thumb = normalized(thumb.at(poses) - np.mean([tip.at(poses) for tip in others], axis=0))
        return on_surface(thumb, -towards_thumb), np.mean([on_surface(tip, towards_thumb) for tip in others], axis=0)

    def knuckles(self) -> Array:
        """The base of each tip's finger, in the palm's frame."""
        poses = self._rig.engine.body_poses()
        return apply(inverse(poses[self._palm]), self.hand.tip_knuckles())

    def _make_pinch(self, style: PinchStyle, width: float) -> Closing:
        to_palm = inverse(self._rig.engine.body_poses()[self._palm])
        pinch = find_pinch(self._rig, self.hand, to_palm, style, width)
        return self._closing(pinch.opened, pinch.closed, self.hand.tips, pinch.fingers)._replace(behind=pinch.behind)
