"""Connects the live view to the rig. A person's input waits in a queue until the main thread takes it."""

import time
from collections import deque
from collections.abc import Callable

from dex_isaac_mcp.control.controller import PolicyController
from dex_isaac_mcp.media.camera import Camera
from dex_isaac_mcp.media.viewer import View
from dex_isaac_mcp.models.transforms import to_quaternion
from dex_isaac_mcp.scene.rig import Rig
from dex_isaac_mcp.sim.view_controls import Controls, JointControls, PolicyControls

_FRAME_SECONDS = 1 / 30


class LiveView:
    """The browser page or the window that shows the robot, with sliders for its joints or its policy's command.

    `wake` is called, on any thread, when there is input for `exchange` to apply.
    """

    def __init__(self, open_view: Callable[..., View], wake: Callable[[], None]) -> None:
        # Each entry is (slider index, position) for a slider, or (None, whether to play) for the play button.
        self._input: deque[tuple[int | None, float]] = deque(maxlen=1000)

        def receive(slider: int | None, value: float) -> None:
            self._input.append((slider, value))
            wake()

        self._viewer = open_view(receive, lambda playing: receive(None, playing))
        self.url = self._viewer.url
        self.refresh_seconds = self._viewer.refresh_seconds
        self._shown_at = 0.0

    def present(self, name: str, rig: Rig, camera: Camera) -> None:
        """Show a newly loaded robot, with its own sliders. Input for the last robot is dropped."""
        is_commanded = isinstance(rig.controller, PolicyController)
        self._controls: Controls = PolicyControls(rig) if is_commanded else JointControls(rig)
        self._viewer.set_controls(name, self._controls.sliders, self._controls.buttons)
        self._input.clear()
        self._camera: Camera | None = None
        self.exchange(rig, False, camera)

    def exchange(self, rig: Rig, playing: bool, camera: Camera) -> bool:
        """Apply the queued input to the rig, update the view, and return whether physics should play.

        Moving a slider starts playing, or the robot would not follow it.
        """
        while self._input:
            slider, value = self._input.popleft()
            if slider is not None and not rig.diverged:
                self._controls.apply(slider, value)
            playing = (slider is not None or bool(value)) and not rig.diverged
        if camera is not self._camera:
            self._viewer.aim(camera)
            self._camera = camera
        if not playing or time.monotonic() - self._shown_at > _FRAME_SECONDS:
            pairs = zip(self._controls.values(), self._controls.sliders, strict=True)
            values = [min(max(value, slider.low), slider.high) for value, slider in pairs]
            state = "diverged: call sim_reset" if rig.diverged else f"{rig.steps * rig.setup.dt:.1f} s"
            self._viewer.show_controls(values, playing, state)
            self.show(rig)
        return playing

    def show(self, rig: Rig) -> None:
        """Send the bodies' present poses to the view."""
        if not rig.diverged:
            poses = rig.engine.body_poses()
            quaternions = [to_quaternion(pose) for pose in poses]
            self._viewer.show(rig.engine.scene(), poses[:, :3, 3], quaternions, self._controls.travel(poses))
        self._shown_at = time.monotonic()

    def close(self) -> None:
        """Close the page's server."""
        self._viewer.close()
