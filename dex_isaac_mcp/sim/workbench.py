"""All that the daemon holds: the robot, its snapshots, the cameras, a recording and the live view."""

import json
import logging
import os
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar
from weakref import WeakKeyDictionary

from dex_isaac_mcp.config.paths import ROBOT_DATA, is_remote
from dex_isaac_mcp.config.robot import RobotConfig
from dex_isaac_mcp.core.schema import dump
from dex_isaac_mcp.engines.base import Prop
from dex_isaac_mcp.engines.registry import start_backend
from dex_isaac_mcp.media.recorder import Recorder
from dex_isaac_mcp.protocol import address
from dex_isaac_mcp.scene.load import load_robot, search_folders
from dex_isaac_mcp.scene.options import LoadOptions
from dex_isaac_mcp.scene.progress import Progress
from dex_isaac_mcp.scene.rig import Rig, State
from dex_isaac_mcp.settings import Settings
from dex_isaac_mcp.sim.cameras import Cameras
from dex_isaac_mcp.sim.live_view import LiveView
from dex_isaac_mcp.sim.tools.props import SpawnObject
from dex_isaac_mcp.sim.tools.session import Status
from dex_isaac_mcp.sim.tools.wire import PROTOCOL_VERSION

T = TypeVar("T")

log = logging.getLogger(__name__)


class Workbench:
    """Only the main thread may use it, except for `status`. `wake` makes the main loop come round."""

    def __init__(self, settings: Settings, options: LoadOptions, supervised: bool) -> None:
        self.settings, self._supervised = settings, supervised
        scratch = address.run_folder(settings.socket) / "staged"
        self.backend = start_backend(options.engine, options.device, options.gui, settings, scratch)
        self.recorder: Recorder | None = None
        self.busy: str | None = None
        self.stopping = False
        self.wake: Callable[[], None] = lambda: None
        self._view: LiveView | None = None
        self.load(options, Progress())

    def load(self, options: LoadOptions, progress: Progress) -> None:
        """Nothing is replaced until the new robot stands. An open recording goes on."""
        with progress.following_log():
            robot = load_robot(options, self.settings, self.backend.locate)
        create = self.backend.create if self.backend.reloads else None
        rig = Rig(self.backend.create(robot.setup), robot.setup, robot.roles, robot.gains, create)
        warnings = [*map(str, robot.findings), *rig.engine.warnings]
        if pairs := rig.overlapping():
            fix = "Change init_joint_pos or spawn_pos, or list a pair in solver.filtered_pairs."
            warnings.append(f"Colliders overlap at the start, which kicks or jams joints: {pairs}. {fix}")
        cameras = Cameras(rig, robot.config.camera)
        progress.add()
        if options.gui and not self._view:
            self._view = LiveView(self.backend.open_view, lambda: self.wake())
            log.info("live view at %s", self._view.url or "the window")
        elif self._view and not options.gui:
            self._view.close()
            self._view = None
        self.robot, self.rig, self.cameras, self._warnings = robot, rig, cameras, warnings
        self.rig.observer = self
        self.snapshots: dict[str, tuple[State, int]] = {}
        self.spawned: WeakKeyDictionary[Prop, SpawnObject] = WeakKeyDictionary()
        self._feature_states: dict[type, Any] = {}
        self.playing = False
        self._published: tuple[object, ...] = ()
        log.info("loaded %s from %s", robot.name, self.rig.setup.model.source)
        for warning in warnings:
            log.warning("%s", warning)
        if self._view:
            self._view.present(robot.name, self.rig, cameras.viewport)
        self.publish_status()
        record = {"engine": options.engine, "flags": robot.options.to_flags(), "reloads": self.backend.reloads}
        with suppress(OSError):
            address.loaded_path(self.settings.socket).write_text(
                json.dumps({"version": 1, **record, "supervised": self._supervised})
            )

    def state_of(self, kind: type[T]) -> T:
        """What a feature keeps between commands. It is made at the first use, and dropped when a robot is loaded."""
        if kind not in self._feature_states:
            self._feature_states[kind] = kind()
        state: T = self._feature_states[kind]
        return state

    def locate(self, reference: str) -> Path | str:
        return self.backend.locate(reference, search_folders(self.settings))

    def tuned_config(self) -> RobotConfig:
        """The robot JSON as it would be with the live gains and couplings. Its model is named from any folder."""
        robot, rig, solver = self.robot, self.rig, self.rig.setup.solver
        named = robot.options.usd or robot.config.usd
        usd = named if is_remote(named) or named.startswith(f"package://{ROBOT_DATA}/") else str(rig.setup.model.source)
        actuator = rig.gains.as_actuator(rig.roles)
        return replace(
            robot.config, usd=usd, name=robot.name, actuator=actuator, couplings=rig.couplings, solver=solver
        )

    @property
    def idle_seconds(self) -> float | None:
        """How long the main loop may sleep while paused."""
        return self._view.refresh_seconds if self._view else None

    def close(self) -> None:
        if self._view:
            self._view.close()

    def steps_to_next(self) -> int | None:
        return None if self.recorder is None else self.recorder.steps_to_next

    def stepped(self, steps: int) -> None:
        if self.recorder is not None:
            self.recorder.stepped(steps, lambda size: self.cameras.picture(self.cameras.capture, size)[0])

    def sync_view(self) -> None:
        """Between requests: take what a person did in the browser, and show the state there."""
        if self._view:
            self.playing = self._view.exchange(self.rig, self.playing, self.cameras.viewport)

    def show(self) -> None:
        """During a long request: show the motion, and leave the browser's input for later."""
        if self._view:
            self._view.show(self.rig)

    def describe(self) -> Status:
        robot, rig = self.robot, self.rig
        return Status(
            up=True,
            robot=robot.name,
            robot_config=str(robot.config_path) if robot.config_path else None,
            engine=rig.engine.name,
            playing=self.playing,
            device=rig.engine.device,
            dt=rig.setup.dt,
            ground=rig.setup.ground,
            spawn_pos=robot.position,
            num_joints=len(rig.roles.joints),
            num_colliders=rig.setup.model.num_colliders,
            driven=list(rig.roles.driven),
            passive=list(rig.roles.passive),
            couplings=rig.coupling_reports(),
            poses=list(robot.poses),
            steps=rig.steps,
            params=rig.params(),
            warnings=self._warnings,
            pid=os.getpid(),
            protocol=PROTOCOL_VERSION,
            view_url=self._view.url if self._view else None,
        )

    def publish_status(self) -> None:
        """Never called inside a trial, so the cache does not show gains that are only being tried."""
        if (current := (self.rig.gains, self.rig.couplings)) != self._published:
            self._published, self._status = current, dump(self.describe())

    def status(self) -> dict[str, Any]:
        """For the socket thread: the cached status, and those plain attributes that change by themselves."""
        rig = self.rig
        diverged = None if rig.in_trial else rig.diverged
        passing = {"busy": self.busy, "diverged": diverged and str(diverged)}
        return {**self._status, "steps": rig.steps, "playing": self.playing, **{k: v for k, v in passing.items() if v}}
