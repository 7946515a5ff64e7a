"""Ties the live view to the rig. A person's input waits in a queue until the main thread takes it."""

import time
from collections import deque
from collections.abc import Callable

from dex_isaac_mcp.media.camera import Camera
from dex_isaac_mcp.media.viewer import Slider, View
from dex_isaac_mcp.models.transforms import to_quaternion
from dex_isaac_mcp.scene.rig import Rig
from dex_isaac_mcp.scene.wave import working_range

_FRAME_SECONDS = 1 / 30


class LiveView:
    def __init__(self, open_view: Callable[..., View], wake: Callable[[], None]) -> None:
        self._input: deque[tuple[int | None, float]] = deque(maxlen=1000)  # (slider, position) or (None, playing)

        def receive(slider: int | None, value: float) -> None:
            self._input.append((slider, value))
            wake()

        self._viewer = open_view(receive, lambda playing: receive(None, playing))
        self.url, self.refresh_seconds = self._viewer.url, self._viewer.refresh_seconds
        self._shown_at = 0.0

    def present(self, name: str, rig: Rig, camera: Camera) -> None:
        joints = [rig.roles.joints[index] for index in rig.driven]
        self._sliders = [Slider(j.name, *working_range(j, rig.targets[rig.index[j.name]])) for j in joints]
        self._viewer.set_controls(name, self._sliders)
        self._input.clear()
        self._camera: Camera | None = None
        self.exchange(rig, False, camera)

    def exchange(self, rig: Rig, playing: bool, camera: Camera) -> bool:
        """Returns whether to play. Moving a slider starts that, or nothing would move."""
        while self._input:
            slider, value = self._input.popleft()
            if slider is not None and slider < len(self._sliders):
                name = self._sliders[slider].label
                rig.set_targets({name: rig.joint(name).clamp(value)})
            playing = (slider is not None or bool(value)) and not rig.diverged
        if camera is not self._camera:
            self._viewer.aim(camera)
            self._camera = camera
        if not playing or time.monotonic() - self._shown_at > _FRAME_SECONDS:
            targets = rig.targets[rig.driven].tolist()
            values = [min(max(at, low), high) for at, (_, low, high) in zip(targets, self._sliders, strict=True)]
            state = "diverged: call sim_reset" if rig.diverged else f"{rig.steps * rig.setup.dt:.1f} s"
            self._viewer.show_controls(values, playing, state)
            self.show(rig)
        return playing

    def show(self, rig: Rig) -> None:
        if not rig.diverged:
            poses = rig.engine.body_poses()
            self._viewer.show(rig.engine.scene(), poses[:, :3, 3], [to_quaternion(pose) for pose in poses])
        self._shown_at = time.monotonic()

    def close(self) -> None:
        self._viewer.close()
