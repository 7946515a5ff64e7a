"""Colour, depth and segmentation pictures of a rig, from any camera or from a camera sensor.

They are drawn outside the engine, from its visual meshes and its bodies' poses, so they are alike on every engine.
"""

from dataclasses import dataclass
from weakref import WeakKeyDictionary

import numpy as np

from dex_isaac_mcp.config.sensors import DEFAULT_FOV, Sensor
from dex_isaac_mcp.engines.base import FLOOR
from dex_isaac_mcp.engines.mujoco.renderers import choose_renderer_beside_engine
from dex_isaac_mcp.errors import BadArgumentError, NotFoundError, join_names, not_found, short_repr
from dex_isaac_mcp.media.camera import Camera
from dex_isaac_mcp.media.drawable import FAR_METRES, RenderScene
from dex_isaac_mcp.media.housing import housing_of
from dex_isaac_mcp.models.shapes import Mesh
from dex_isaac_mcp.models.skeleton import shapeless_links
from dex_isaac_mcp.models.transforms import Array, apply, inverse, transform
from dex_isaac_mcp.scene.rig import Rig
from dex_isaac_mcp.scene.sensors import rigid_group, sensor_place

SENSOR_NEAR = 0.005  # A sensor sees nothing that is nearer than this along its z, in metres.
NO_LABEL, FLOOR_LABEL, FIRST_BODY_LABEL = 0, 1, 2

_FOCUS_METRES = 1.5  # The shadows and the haze of a sensor's colour picture suit a subject at this distance.

_housings: WeakKeyDictionary[RenderScene, dict[Sensor, frozenset[int]]] = WeakKeyDictionary()


@dataclass(frozen=True, eq=False)
class ColorPicture:
    """RGB bytes as (height, width, 3), and the name of the renderer that drew them."""

    pixels: Array
    renderer: str


@dataclass(frozen=True, eq=False)
class DepthPicture:
    """What the ray through each pixel's centre meets first. No pixel is a blend of two surfaces.

    Attributes:
        depth: (height, width) float32, in metres along the camera's z. It is infinite where nothing is seen.
        labels: (height, width) int32. It is 0 where nothing is seen, 1 for the floor, and from 2 for the links and
            then the props.
        names: The name of each label that is in the picture, other than 0.
        intrinsics: The 3x3 camera matrix. The centre of the pixel in column u and row v is at (u, v).
        pose: The camera's frame in the world, as a 4x4 matrix: +x is right in the picture, +y down and +z forward.
        renderer: The name of the renderer that drew it.
    """

    depth: Array
    labels: Array
    names: dict[int, str]
    intrinsics: Array
    pose: Array
    renderer: str

    def points(self) -> Array:
        """The point that each pixel shows, in the world frame, in metres: (height, width, 3). NaN for nothing."""
        rows, columns = np.indices(self.depth.shape)
        rays = np.stack([columns, rows, np.ones_like(rows)], axis=-1) @ np.linalg.inv(self.intrinsics).T
        return apply(self.pose, rays * np.where(np.isfinite(self.depth), self.depth, np.nan)[..., None])


def sensor_camera(rig: Rig, name: str) -> Camera:
    """Give the camera of a sensor, where it is now. It does not follow the sensor's link afterwards."""
    sensor = _find_camera_sensor(rig, name)
    rig.raise_if_diverged()
    body, in_body = sensor_place(rig, sensor)
    poses = rig.engine.body_poses()
    pose = poses[body] @ in_body
    _, down, forward, eye = pose[:3].T
    scene = rig.engine.scene()
    housings = _housings.setdefault(scene, {})
    if sensor not in housings:
        housings[sensor] = _find_housing(scene, poses, rigid_group(rig, body), pose)
    return Camera(
        eye=tuple(eye.tolist()),
        target=tuple((eye + _FOCUS_METRES * forward).tolist()),
        up=tuple((-down).tolist()),
        fov=sensor.fov or DEFAULT_FOV,
        fixed_near=SENSOR_NEAR,
        hidden_parts=housings[sensor],
    )


def color_picture(rig: Rig, camera: Camera, size: tuple[int, int]) -> ColorPicture:
    """Take a colour picture of (width, height), which lines up with `depth_picture` pixel for pixel."""
    rig.raise_if_diverged()
    scene = rig.engine.scene()
    renderer = choose_renderer_beside_engine(rig.setup.renderer, scene)
    with np.errstate(all="ignore"):  # A body far out of view may overflow on its way to being culled.
        return ColorPicture(renderer.render(scene, rig.engine.body_poses(), camera, size, None), renderer.name)


def depth_picture(rig: Rig, camera: Camera, size: tuple[int, int]) -> DepthPicture:
    """Take a depth and segmentation picture of (width, height)."""
    rig.raise_if_diverged()
    scene = rig.engine.scene()
    renderer = choose_renderer_beside_engine(rig.setup.renderer, scene)
    with np.errstate(all="ignore"):
        depth, parts = renderer.render_hits(scene, rig.engine.body_poses(), camera, size)
    part_labels = [FIRST_BODY_LABEL + part.body for part in scene.parts]
    labels = np.array([*part_labels, NO_LABEL], np.int32)[parts]  # The index of no part is -1.
    if scene.ground:
        floor = _floor_depth(camera, size)
        labels[floor < depth] = FLOOR_LABEL
        depth = np.minimum(depth, floor)
    is_too_far = depth > FAR_METRES
    depth[is_too_far], labels[is_too_far] = np.inf, NO_LABEL
    all_names = {FLOOR_LABEL: FLOOR} | dict(enumerate(rig.body_names()[:-1], FIRST_BODY_LABEL))
    names = {label: all_names[label] for label in np.unique(labels).tolist() if label != NO_LABEL}
    return DepthPicture(depth, labels, names, camera.intrinsics(size), camera.pose(), renderer.name)


def hidden_bodies(rig: Rig, camera: Camera) -> list[str]:
    """The links and props of which a camera's pictures leave out some shapes, because those enclose it."""
    parts, names = rig.engine.scene().parts, rig.body_names()
    return [names[body] for body in sorted({parts[index].body for index in camera.hidden_parts})]


def picture_warnings(rig: Rig, camera: Camera) -> list[str]:
    """Sentences that say where a camera's pictures do not show the scene as it is."""
    warnings = []
    if shapeless := shapeless_links(rig.setup.model):
        warnings.append(
            f"These links have no shapes, so they are drawn as a stick figure: {join_names(shapeless)}. Do not measure "
            "them in this picture."
        )
    if rig.setup.ground and camera.eye[2] <= 0:
        warnings.append("The camera is not above the floor, so it does not see the floor.")
    return warnings


def _find_camera_sensor(rig: Rig, name: str) -> Sensor:
    cameras = [sensor.name for sensor in rig.sensors.values() if sensor.kind == "camera"]
    if name in cameras:
        return rig.sensors[name]
    hint = "Add one with sim_add_sensor and kind=camera, or omit `camera` to use the capture camera."
    if name in rig.sensors:
        message = f"the sensor {name!r} is of kind {rig.sensors[name].kind}, and not a camera"
        raise BadArgumentError(message, f"The cameras are: {join_names(cameras)}." if cameras else hint)
    if not cameras:
        raise NotFoundError(f"no camera is named {short_repr(name)}, as the scene has no camera sensor", hint)
    raise not_found("camera", name, cameras)


def _find_housing(scene: RenderScene, poses: Array, bodies: set[int], camera_pose: Array) -> frozenset[int]:
    """The parts of these bodies that enclose a camera.

    It is judged from the near plane, so a camera on a surface is inside if it looks in, and outside if it looks out.
    """
    from_world = inverse(camera_pose @ transform((0, 0, SENSOR_NEAR)))
    return housing_of(
        {
            index: Mesh(apply(from_world @ poses[part.body], part.vertices), part.faces)
            for index, part in enumerate(scene.parts)
            if part.body in bodies
        }
    )


def _floor_depth(camera: Camera, size: tuple[int, int]) -> Array:
    """The depth of the plane z = 0 at each pixel, or infinity. From below, it is not seen."""
    slope_x, slope_y = camera.ray_slopes(size)
    right, up, forward = camera.axes()[:, 2]
    descent = -(slope_x * right + slope_y[:, None] * up + forward)
    depth = camera.eye[2] / np.maximum(descent, 1e-30)
    return np.where((descent > 0) & (depth >= camera.near), depth, np.inf).astype(np.float32)
