"""MuJoCo's OpenGL renderer. It draws a model of its own, which has the visual meshes and no physics."""

import atexit
import ctypes
from dataclasses import replace
from importlib import import_module
from typing import Any

import mujoco
import numpy as np

from dex_isaac_mcp.media.camera import Camera
from dex_isaac_mcp.media.drawable import (
    BLACK_LIFT,
    FAR_METRES,
    FLOOR,
    FLOOR_LINE,
    GRID_METRES,
    NO_PART,
    SKY,
    TO_SUN,
    Backdrop,
    Part,
    PartHits,
    RenderScene,
)
from dex_isaac_mcp.models.transforms import Array

_FLOOR_HALF_METRES = 200
_SHADOW_TEXELS = 2048
_HIDDEN_GROUP = 5  # By default, MuJoCo draws only the geoms of groups 0 to 2.
_AMBIENT, _HEADLIGHT, _SUN = 0.42, 0.42, 0.24


class GlRenderer:
    """A `Renderer` that draws off screen. `backend` is MuJoCo's name for the source of its context, such as "egl"."""

    name = "gl"

    def __init__(self, backend: str) -> None:
        self._window = import_module(f"mujoco.{backend}").GLContext(16, 16)
        self._window.make_current()
        atexit.register(self._close)  # Left to the interpreter's teardown, the bindings go before the context does.
        self._scene: RenderScene | None = None
        self._context: Any = None

    def render(
        self, scene: RenderScene, poses: Array, camera: Camera, size: tuple[int, int], backdrop: Backdrop | None
    ) -> Array:
        """Draw the scene with its bodies at `poses`, and give the RGB bytes as (height, width, 3)."""
        self._arrange(scene, poses, camera, size, for_hits=False)
        if backdrop:
            self._add_panel(backdrop, camera)
        return self._draw(size, None)[::-1].copy()

    def render_hits(self, scene: RenderScene, poses: Array, camera: Camera, size: tuple[int, int]) -> PartHits:
        """Find the nearest part at each pixel, with no smoothing. The floor is left out."""
        # OpenGL has single precision, so the eye is made the origin.
        moved = poses.copy()
        moved[:, :3, 3] -= camera.eye
        centred = replace(camera, eye=(0, 0, 0), target=tuple(np.subtract(camera.target, camera.eye)))
        self._arrange(scene, moved, centred, size, for_hits=True)
        for geom in self._view.geoms[: self._view.ngeom]:
            geom.segid = geom.objid
        buffer = np.empty(size[::-1], np.float32)
        colors = self._draw(size, buffer)
        parts = colors[::-1] @ np.array([1, 1 << 8, 1 << 16], np.int32) - 1  # MuJoCo colours a geom as segid + 1.
        # The buffer is linear in the inverse depth, from 0 at the far plane to 1 at the near one.
        near, far = self._view.camera[0].frustum_near, self._view.camera[0].frustum_far
        depth = 1 / (1 / far + buffer[::-1] * (1 / near - 1 / far))
        return PartHits(np.where(parts == NO_PART, np.inf, depth), parts)

    def _arrange(self, scene: RenderScene, poses: Array, camera: Camera, size: tuple[int, int], for_hits: bool) -> None:
        """Fill the view with what the camera is to see. Segmentation mode also turns multisampling off."""
        self._window.make_current()
        if scene is not self._scene:
            self._build(scene, size)
            # The compiler's scratch memory is 70 MB for the Panda, and glibc would keep it.
            getattr(ctypes.CDLL(None), "malloc_trim", int)(0)
        if size != (self._context.offWidth, self._context.offHeight):
            mujoco.mjr_resizeOffscreen(*size, self._context)
        self._place(scene, poses)
        groups = self._model.geom_group  # The parts come first, and then the floor.
        groups[:] = 0
        groups[list(camera.hidden_parts)] = _HIDDEN_GROUP
        if for_hits:
            groups[len(scene.parts) :] = _HIDDEN_GROUP
        mujoco.mjv_updateScene(
            self._model,
            self._data,
            mujoco.MjvOption(),
            None,
            mujoco.MjvCamera(),
            mujoco.mjtCatBit.mjCAT_ALL,
            self._view,
        )
        for flag in (mujoco.mjtRndFlag.mjRND_SEGMENT, mujoco.mjtRndFlag.mjRND_IDCOLOR):
            self._view.flags[flag] = for_hits
        self._aim(camera, FAR_METRES if for_hits else 4 * _FLOOR_HALF_METRES + 20 * camera.distance)

    def _draw(self, size: tuple[int, int], depth: Array | None) -> Array:
        """Give the RGB bytes, and fill `depth` with the depth buffer if it is given. The bottom row comes first."""
        width, height = size
        pixels = np.empty((height, width, 3), np.uint8)
        frame = mujoco.MjrRect(0, 0, width, height)
        mujoco.mjr_render(frame, self._view, self._context)
        mujoco.mjr_readPixels(pixels, depth, frame, self._context)
        return pixels

    def _close(self) -> None:
        if self._context:
            self._context.free()
        del self._window

    def _build(self, scene: RenderScene, size: tuple[int, int]) -> None:
        spec = mujoco.MjSpec()
        spec.visual.global_.offwidth, spec.visual.global_.offheight = size
        spec.visual.quality.shadowsize = _SHADOW_TEXELS
        headlight = spec.visual.headlight
        headlight.ambient, headlight.diffuse, headlight.specular = [_AMBIENT] * 3, [_HEADLIGHT] * 3, [0.1] * 3
        spec.worldbody.add_light(
            type=mujoco.mjtLightType.mjLIGHT_DIRECTIONAL, dir=-TO_SUN, diffuse=[_SUN] * 3, specular=[0.25] * 3
        )
        sky = {"type": mujoco.mjtTexture.mjTEXTURE_SKYBOX, "builtin": mujoco.mjtBuiltin.mjBUILTIN_FLAT}
        spec.add_texture(name="sky", rgb1=SKY, rgb2=SKY, width=8, height=48, **sky)
        for index, part in enumerate(scene.parts):
            _add_part(spec, f"part {index}", part)
        if scene.ground:
            _add_floor(spec)
        model = spec.compile()
        if self._context:
            self._context.free()
        self._model, self._data = model, mujoco.MjData(model)
        mujoco.mj_forward(model, self._data)
        # The compiler moves each mesh to its centre of mass, and gives its geom the pose that undoes that.
        count = len(scene.parts)
        self._offsets = self._data.geom_xpos[:count].copy(), self._data.geom_xmat[:count].reshape(-1, 3, 3).copy()
        self._view = mujoco.MjvScene(model, count + 2)
        self._context = mujoco.MjrContext(model, mujoco.mjtFontScale.mjFONTSCALE_50)
        mujoco.mjr_setBuffer(mujoco.mjtFramebuffer.mjFB_OFFSCREEN, self._context)
        self._context.readDepthMap = mujoco.mjtDepthMap.mjDEPTH_ZEROFAR
        self._view.flags[mujoco.mjtRndFlag.mjRND_CULL_FACE] = False
        self._scene = scene

    def _place(self, scene: RenderScene, poses: Array) -> None:
        count = len(scene.parts)
        translations, rotations = self._offsets
        bodies = poses[[part.body for part in scene.parts]]
        self._data.geom_xpos[:count] = np.einsum("nij,nj->ni", bodies[:, :3, :3], translations) + bodies[:, :3, 3]
        self._data.geom_xmat[:count] = (bodies[:, :3, :3] @ rotations).reshape(-1, 9)

    def _aim(self, camera: Camera, far: float) -> None:
        _, up, forward = camera.axes()
        for eye in self._view.camera:
            eye.pos, eye.forward, eye.up = camera.eye, forward, up
            eye.frustum_near, eye.frustum_far = camera.near, far
            eye.frustum_top, eye.frustum_bottom = camera.near * camera.half_height, -camera.near * camera.half_height
            eye.frustum_center = eye.frustum_width = 0
        headlight, sun = self._view.lights[0], self._view.lights[1]
        headlight.pos, headlight.dir = camera.eye, forward
        # The shadow map covers what the camera looks at, so its resolution suits a hand as well as an arm.
        sun.pos = camera.target + 2 * camera.distance * TO_SUN
        self._context.shadowClip = 0.6 * camera.distance

    def _add_panel(self, backdrop: Backdrop, camera: Camera) -> None:
        """Add the backdrop, with its colour corrected so that it shows as given under these lights."""
        geom = self._view.geoms[self._view.ngeom]
        half = backdrop.size / 2
        axes = (camera.axes() * [[1], [1], [-1]]).T.ravel()
        color = np.array([*backdrop.color, 1], np.float32)
        mujoco.mjv_initGeom(geom, mujoco.mjtGeom.mjGEOM_BOX, [half, half, 1e-4], backdrop.middle(camera), axes, color)
        geom.category = mujoco.mjtCatBit.mjCAT_DECOR  # A decoration casts no shadow.
        geom.specular = 0
        brightness = _AMBIENT + _HEADLIGHT + _SUN * max(0, -camera.axes()[2] @ TO_SUN)
        geom.rgba[:3] /= brightness
        self._view.ngeom += 1


def _add_part(spec: Any, name: str, part: Part) -> None:
    # A shell has an inertia even where it encloses nothing. The spare points keep a flat or tiny part legal.
    spare = part.vertices[0] + np.eye(3) * 1e-3
    mesh = spec.add_mesh(name=name, inertia=mujoco.mjtMeshInertia.mjMESH_INERTIA_SHELL)
    mesh.uservert, mesh.userface = np.concatenate([part.vertices, spare]).ravel(), part.faces.ravel()
    color = [BLACK_LIFT + (1 - BLACK_LIFT) * channel for channel in part.color]
    spec.worldbody.add_geom(type=mujoco.mjtGeom.mjGEOM_MESH, meshname=name, rgba=[*color, 1], contype=0, conaffinity=0)


def _add_floor(spec: Any) -> None:
    tile = np.full((256, 256, 3), FLOOR)
    tile[[0, 1, -2, -1]] = tile[:, [0, 1, -2, -1]] = FLOOR_LINE
    texture = spec.add_texture(name="floor", type=mujoco.mjtTexture.mjTEXTURE_2D, width=256, height=256, nchannel=3)
    texture.data = (tile * 255 / (_AMBIENT + _SUN + _HEADLIGHT / 4)).astype(np.uint8).tobytes()
    material = spec.add_material(name="floor", texuniform=True, texrepeat=[2 / GRID_METRES] * 2, specular=0)
    material.textures[mujoco.mjtTextureRole.mjTEXROLE_RGB] = "floor"
    size = [_FLOOR_HALF_METRES, _FLOOR_HALF_METRES, 4]
    spec.worldbody.add_geom(type=mujoco.mjtGeom.mjGEOM_PLANE, size=size, material="floor", contype=0, conaffinity=0)
