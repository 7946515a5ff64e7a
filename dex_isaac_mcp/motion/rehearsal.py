"""Tries a grasp on a MuJoCo copy of the scene, before the robot moves."""

from dataclasses import replace

import numpy as np

from dex_isaac_mcp.engines.base import GRAVITY
from dex_isaac_mcp.engines.mujoco.engine import MujocoEngine
from dex_isaac_mcp.errors import DivergedError
from dex_isaac_mcp.motion.execution import Executor
from dex_isaac_mcp.motion.fingers import centre_in_palm, close_fingers, last_support, prop_centre
from dex_isaac_mcp.planning.scene import PlanningScene
from dex_isaac_mcp.planning.trajectory import Trajectory
from dex_isaac_mcp.scene.hand import Targets
from dex_isaac_mcp.scene.progress import Progress
from dex_isaac_mcp.scene.rig import Rig

_NEARBY = 0.4  # Movable props that are further than this from the one to pick, in m, are left out.
_PULLS = np.array([[0, 0, -1], [1, 0, 0], [-1, 0, 0], [0, 1, 0], [0, -1, 0]]) * GRAVITY
_PULL_SECONDS = 0.15
_SHIFT_WEIGHT = 0.2  # Pushing the prop aside while closing counts this much against a grasp, beside slipping.


class Rehearsal:
    """A copy of the scene in which one prop is picked again and again."""

    def __init__(self, scene: PlanningScene, prop: str, palm: str, neighbours: list[str], progress: Progress) -> None:
        self._rig = Rig(MujocoEngine(scene.setup), scene.setup, scene.roles, scene.gains)
        place = scene.prop_pose(prop)[:3, 3]
        props = {other.link.name: other for other in scene.props}
        distances = {name: np.linalg.norm(scene.prop_pose(name)[:3, 3] - place) for name in props}
        self._rig.set_props(
            {name: other for name, other in props.items() if not other.dynamic or distances[name] < _NEARBY}
        )
        self._neighbours = neighbours
        self._rig.targets = scene.targets
        self._prop, self._palm, self._progress = prop, palm, progress

    def slip(
        self, scene: PlanningScene, opened: Targets, closed: Targets, approach: Trajectory, lift: Trajectory
    ) -> float:
        """Close, lift, and pull at the prop with its own weight. Gives its slip in m, or infinity if it is lost.

        Args:
            scene: The scene with the open hand around the prop.
        """
        rig, prop, palm = self._rig, self._prop, self._palm
        with rig.trial():
            rig.engine.write_state(replace(scene.state, velocities=np.zeros_like(scene.positions)))
            arm = dict(zip(approach.group.names, approach.configurations[-1] + approach.sag[-1], strict=True))
            rig.set_targets({**arm, **opened})
            executor = Executor(rig, self._progress)
            try:
                start = prop_centre(rig, prop)
                support = close_fingers(executor, closed, prop)
                shift = float(np.linalg.norm(prop_centre(rig, prop) - start))
                gripped = centre_in_palm(rig, prop, palm)
                if len(support.links) < 2 or executor.follow(
                    lift, {prop: palm}, [*support.others, *self._neighbours], settle=0.1
                ):
                    return np.inf
                for pull in _PULLS:
                    if last_support(rig, prop).others:
                        return np.inf
                    rig.engine.push_props(pull)
                    rig.run(rig.steps_in(_PULL_SECONDS), self._progress)
            except DivergedError:
                return np.inf
            finally:
                rig.engine.push_props(np.zeros(3))
            if len(last_support(rig, prop).links) < 2:
                return np.inf
            return float(np.linalg.norm(centre_in_palm(rig, prop, palm) - gripped)) + _SHIFT_WEIGHT * shift
