"""The 3D view of a simulator, with its contacts, its blocked links and a handle on its tool."""

import base64
import math
import threading
from contextlib import suppress
from itertools import zip_longest
from typing import Any

import numpy as np

from dex_isaac_mcp.core.rounding import significant
from dex_isaac_mcp.errors import ProtocolError, WorkbenchError
from dex_isaac_mcp.frontends.dashboard.calls import ButtonCall, run_call
from dex_isaac_mcp.frontends.dashboard.pages.robots import settings_of
from dex_isaac_mcp.media.camera import Camera
from dex_isaac_mcp.media.drawable import Part, RenderScene
from dex_isaac_mcp.media.scene_drawing import SceneDrawing
from dex_isaac_mcp.protocol.client import Client
from dex_isaac_mcp.protocol.mailbox import Record
from dex_isaac_mcp.settings import Settings

_MOVING_SECONDS = 1 / 25
_STILL_SECONDS = 0.2
_RETRY_SECONDS = 0.5
_CONTACT_COLOR = (225, 40, 225)
_CONTACT_SIZE = 0.009  # This and the handle's size are fractions of the camera's distance.
_HANDLE_SIZE = 0.08
_MOST_CONTACTS = 24  # The strongest ones.


class RobotView:
    """Follows the simulator of one name through reloads and restarts. Only one who `may_change` gets the handle."""

    def __init__(self, sim: str | None, settings: Settings, may_change: bool) -> None:
        self._settings = settings_of(sim, settings)
        self._may_change = may_change
        self._frame: Record = {}
        self._contacts: list[tuple[Any, Any]] = []
        self._handle: Any = None
        self._is_dragged = False

    def draw(self, server: Any, closed: threading.Event) -> None:
        """Ask the daemon for frames, and draw each one that is new, until `closed` is set."""
        self._server, self._drawing = server, SceneDrawing(server)
        client = Client(self._settings.socket, timeout=5)
        pause = 0.0
        while not closed.wait(pause):
            try:
                frame = client.call("watch_frame", scenery_id=self._frame.get("scenery_id"))
            except ProtocolError as error:
                if error.code != "timeout":
                    self._clear()
                pause = _RETRY_SECONDS
                continue
            if scenery := frame.pop("scenery", None):
                self._scene = _render_scene(scenery)
            pause = _MOVING_SECONDS if frame["is_stepping"] else _STILL_SECONDS
            if not frame["poses"]:
                self._clear()
            elif frame != self._frame:
                self._show(frame)
            self._frame = frame
            self._place_handle(frame["tool"])
        client.close()

    def _clear(self) -> None:
        self._drawing.clear()
        self._show_contacts([])
        self._place_handle(None)
        self._frame = {}

    def _show(self, frame: Record) -> None:
        if any(frame[key] != self._frame.get(key) for key in ("load_id", "camera")):
            eye, target = frame["camera"]
            self._camera = Camera(tuple(eye), tuple(target))
            self._drawing.aim(self._camera)
            self._place_handle(None)  # The next one is sized for this robot.
        poses, travel = np.array(frame["poses"]), np.array(frame["travel"])
        self._drawing.show(self._scene, poses[:, :3], list(poses[:, 3:]), travel)
        self._drawing.mark(frame["blocked"])
        self._show_contacts(frame["contacts"], travel)

    def _show_contacts(self, contacts: list[Record], travel: Any = 0) -> None:
        """A dot at each contact, and its force in a label, which shows even where a body hides the dot.

        They are reused, since a walking robot's contacts change in every frame.
        """
        located = [contact for contact in contacts if contact["pos"]][:_MOST_CONTACTS]
        scene = self._server.scene
        while len(self._contacts) < len(located):
            name = f"/contact{len(self._contacts)}"
            dot = scene.add_icosphere(name, _CONTACT_SIZE * self._camera.distance, _CONTACT_COLOR, subdivisions=2)
            self._contacts.append((dot, scene.add_label(f"{name}/force", "", font_screen_scale=0.8)))
        for (dot, label), contact in zip_longest(self._contacts, located):
            dot.visible = contact is not None
            if contact:
                dot.position, dot.radius = np.subtract(contact["pos"], travel), _CONTACT_SIZE * self._camera.distance
                label.text = f"{significant(math.hypot(*contact['force']), 2):g} N"

    def _place_handle(self, tool: list[float] | None) -> None:
        """The handle follows the tool, except while it is dragged and while the robot is on its way there."""
        if tool and self._may_change:
            if not self._handle:
                size = _HANDLE_SIZE * self._camera.distance
                self._handle = self._server.scene.add_transform_controls(
                    "/tool", size, disable_rotations=True, depth_test=False, position=tool
                )
                self._handle.on_update(self._on_drag)
            if not self._is_dragged:
                self._handle.position = tool
        elif self._handle:
            self._handle.remove()
            self._handle, self._is_dragged = None, False

    def _on_drag(self, event: Any) -> None:
        """This runs on a thread of viser's. The page shows the move's verdict, or its error, from the activity log."""
        if event.phase == "start":
            self._is_dragged = True
        elif event.phase == "end":
            args = {"sim": self._settings.sim, "pos": np.round(event.target.position, 4).tolist()}
            with suppress(WorkbenchError):
                run_call(ButtonCall(tool="sim_move_to", args=args, load_id=self._frame.get("load_id")), self._settings)
            self._is_dragged = False


def _render_scene(scenery: Record) -> RenderScene:
    def decoded(text: str, dtype: str) -> Any:
        return np.frombuffer(base64.b64decode(text), dtype).reshape(-1, 3)

    parts = (
        Part(part["body"], decoded(part["vertices"], "<f4"), decoded(part["faces"], "<u4"), tuple(part["color"]))
        for part in scenery["parts"]
    )
    return RenderScene(tuple(parts), scenery["ground"])
