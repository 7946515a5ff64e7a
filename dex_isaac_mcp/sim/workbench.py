"""All that the daemon holds: the robot, its snapshots, the cameras, a recording and the live view."""

import logging
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar
from weakref import WeakKeyDictionary

from dex_isaac_mcp.control.controller import PolicyController
from dex_isaac_mcp.core.schema import dump
from dex_isaac_mcp.engines.registry import start_backend
from dex_isaac_mcp.media.recorder import Recorder
from dex_isaac_mcp.models.model import Link
from dex_isaac_mcp.protocol import address
from dex_isaac_mcp.scene.load import LoadedRobot, prepare_robot
from dex_isaac_mcp.scene.options import LoadOptions
from dex_isaac_mcp.scene.progress import Progress
from dex_isaac_mcp.scene.rig import Rig
from dex_isaac_mcp.scene.scene import Scene, SceneState
from dex_isaac_mcp.scene.source import read_source, search_folders
from dex_isaac_mcp.settings import Settings
from dex_isaac_mcp.sim.cameras import Cameras
from dex_isaac_mcp.sim.daemon_flags import flags_from
from dex_isaac_mcp.sim.host.daemon_state import DaemonState
from dex_isaac_mcp.sim.live_view import LiveView
from dex_isaac_mcp.sim.tools.props import SpawnObject
from dex_isaac_mcp.sim.tools.session import PolicyStatus, SimStatus
from dex_isaac_mcp.sim.tools.wire import PROTOCOL_VERSION

T = TypeVar("T")

log = logging.getLogger(__name__)


class Workbench:
    """The state of one daemon, which every handler in the daemon is given.

    Only the main thread may use it, except for `status`.

    Attributes:
        settings: The daemon's settings.
        backend: Creates engines, finds model files and opens the live view. It lives as long as the process.
        scene: The robots, props and sensors. Each load makes a new one.
        source: The first robot as its files were at the load.
        load_id: Differs for each load, so that a client can be told of one that it did not ask for.
        cameras: The viewport camera, the capture camera and the backdrop. Each load resets them.
        recorder: The open recording, if there is one. It continues across a load.
        snapshots: The states that sim_snapshot has saved, by name. Each load drops them.
        spawned: The command that made each prop, by the prop's link, so that another daemon can make the same prop.
        gains_in_force: The rig's gains between commands. During a test, the rig has those that are being tried.
        playing: Whether the main loop steps physics in real time between requests.
        busy: The name of the command that is running, if one is.
        stopping: Whether the main loop is to end.
        wake: Wakes the main loop while it waits for a request. Any thread may call it.
    """

    def __init__(self, settings: Settings, options: LoadOptions, supervised: bool) -> None:
        """Start the engine's backend and load the robot. `supervised` says whether a runner started this daemon."""
        self.settings = settings
        self._supervised = supervised
        scratch = address.run_folder(settings.socket) / "staged"
        self.backend = start_backend(options.engine, options.device, options.gui, settings, scratch)
        self.recorder: Recorder | None = None
        self.busy: str | None = None
        self.stopping = False
        self.wake: Callable[[], None] = lambda: None
        self._view: LiveView | None = None
        self.load(options, Progress())

    def load(self, options: LoadOptions, progress: Progress) -> None:
        """Load a robot in place of the present one, paused. If the load fails, nothing is replaced."""
        with progress.following_log():
            source = read_source(options, self.settings, self.backend.locate)
            robot = prepare_robot(source, self.settings)
        scene = Scene(robot, self.backend.create, self.backend.reloads)
        rig = scene.rig
        warnings = [*map(str, robot.findings), *rig.engine.warnings]
        if pairs := rig.describe_overlaps():
            warnings.append(
                f"Colliders overlap at the start, which kicks or jams joints: {pairs}. In the robot JSON, change "
                "init_joint_pos or spawn_pos, or list the pair in solver.filtered_pairs."
            )
        cameras = Cameras(rig, robot.config.camera)
        progress.add()
        self._open_or_close_view(options.gui)

        self.scene = scene
        self.source = source
        self.load_id = os.urandom(4).hex()
        self.cameras = cameras
        self._warnings = warnings
        self.rig.observer = self
        self.snapshots: dict[str, SceneState] = {}
        self.spawned: WeakKeyDictionary[Link, SpawnObject] = WeakKeyDictionary()
        self._feature_states: dict[type, Any] = {}
        self.playing = False
        self._published: tuple[object, ...] = ()  # What the cached status shows.

        log.info("loaded %s from %s", robot.name, self.rig.setup.model.source)
        for warning in warnings:
            log.warning("%s", warning)
        if self._view:
            self._view.present(robot.name, self.rig, cameras.viewport)
        self.publish_status()
        state = DaemonState(options.engine, tuple(flags_from(robot.options)), self.backend.reloads, self._supervised)
        state.write(self.settings.socket)

    @property
    def rig(self) -> Rig:
        """The scene's robots on their engine, with the present targets, gains and props."""
        return self.scene.rig

    @property
    def robot(self) -> LoadedRobot:
        """The first robot as it was loaded. Its gains are those at the start, and do not follow later changes."""
        return self.scene.robot

    @property
    def policy(self) -> PolicyController | None:
        """The policy that is in control of the first robot, if one is."""
        return self.rig.controller if isinstance(self.rig.controller, PolicyController) else None

    def _open_or_close_view(self, is_wanted: bool) -> None:
        if is_wanted and not self._view:
            self._view = LiveView(self.backend.open_view, lambda: self.wake())
            log.info("live view at %s", self._view.url or "the window")
        elif self._view and not is_wanted:
            self._view.close()
            self._view = None

    def state_of(self, kind: type[T]) -> T:
        """The one instance of `kind` in which a feature keeps its state between commands.

        It is made with no arguments at the first use, and dropped when a robot is loaded.
        """
        if kind not in self._feature_states:
            self._feature_states[kind] = kind()
        state: T = self._feature_states[kind]
        return state

    def locate(self, reference: str) -> Path | str:
        """Find a model file that a user named. The result is a URL where the engine opens that by itself."""
        return self.backend.locate(reference, search_folders(self.settings))

    @property
    def idle_seconds(self) -> float | None:
        """How long the main loop may sleep while paused, before the live view needs an update. None is no limit."""
        return self._view.refresh_seconds if self._view else None

    def close(self) -> None:
        """Close the live view."""
        if self._view:
            self._view.close()

    def steps_to_next(self) -> int | None:
        """The physics steps until the recording's next frame, or None with no recording. Part of `Observer`."""
        return None if self.recorder is None else self.recorder.steps_to_next

    def stepped(self, steps: int) -> None:
        """Count steps towards the recording's next frame, and take that frame if it is due. Part of `Observer`."""
        if self.recorder is not None:
            self.recorder.stepped(steps, lambda size: self.cameras.picture(self.cameras.capture, size)[0])

    def sync_view(self) -> None:
        """Apply what a person did in the live view, and show the present state there. Called between requests."""
        if self._view:
            self.playing = self._view.exchange(self.rig, self.playing, self.cameras.viewport)
            self.publish_status()  # The person may have changed a policy's command.

    def show(self) -> None:
        """Show the present state in the live view, and leave its input for later. Called during a long request."""
        if self._view:
            self._view.show(self.rig)

    def describe(self) -> SimStatus:
        """Build the status of the loaded robot."""
        robot, rig = self.robot, self.rig
        return SimStatus(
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
            poses=list(self.scene.poses),
            robots=[name for name in self.scene.contents.robots if name],
            steps=rig.steps,
            params=rig.params(),
            warnings=self._warnings,
            pid=os.getpid(),
            protocol=PROTOCOL_VERSION,
            sim=self.settings.sim,
            sensors={name: sensor.kind for name, sensor in rig.sensors.items()},
            view_url=self._view.url if self._view else None,
            policy=self._policy_status(),
        )

    def _policy_status(self) -> PolicyStatus | None:
        policy = self.policy
        return PolicyStatus(str(policy.source.path), policy.command.tolist()) if policy else None

    def publish_status(self) -> None:
        """Update the cached status, if the robots, the gains, the couplings, the sensors or the policy have changed.

        Never call this inside a trial, or the cache would show gains that are only being tried.
        """
        self.gains_in_force = self.rig.gains
        controls = (self.rig.setup, self.policy and self.policy.policy)
        current = (controls, self.rig.gains, self.rig.couplings, self.rig.sensors, self._policy_status())
        if current != self._published:
            if self._view and self._published and self._published[0] != controls:
                self._view.present(self.robot.name, self.rig, self.cameras.viewport)
            self._status = dump(self.describe())
            self._published = current

    def status(self) -> dict[str, Any]:
        """The cached status as JSON, with the fields that change during a request brought up to date.

        The socket thread calls this, so it reads only plain attributes and never touches the engine.
        """
        rig = self.rig
        diverged = None if rig.in_trial else rig.diverged
        status = {**self._status, "steps": rig.steps, "playing": self.playing}
        if busy := self.busy:  # Read once, because the main thread may clear it meanwhile.
            status["busy"] = busy
        if diverged:
            status["diverged"] = str(diverged)
        return status
