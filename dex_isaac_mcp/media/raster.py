"""A renderer in numpy, for machines with no OpenGL: flat shading, 2x supersampling and a shadow on the floor."""

import numpy as np
from PIL import Image, ImageFilter

from dex_isaac_mcp.media import spans
from dex_isaac_mcp.media.camera import Camera
from dex_isaac_mcp.media.drawable import BLACK_LIFT, NO_PART, TO_SUN, Backdrop, PartHits, RenderScene
from dex_isaac_mcp.media.surroundings import Surroundings, draw_surroundings
from dex_isaac_mcp.models.transforms import Array

_BAND_SAMPLES = 1 << 21  # The picture is drawn in horizontal bands of this many samples, which bounds the memory.
_SHADOW_DARKNESS = 0.22
_SHADOW_ROWS = 240  # The shadow is drawn this many pixels high, and then scaled to the picture.


class Rasteriser:
    """The numpy `Renderer`. Its arrays of triangles have the shape (3 coordinates, 3 corners, triangles)."""

    name = "raster"

    def __init__(self) -> None:
        self._merged: tuple[RenderScene, frozenset[int]] | None = None

    def render(
        self, scene: RenderScene, poses: Array, camera: Camera, size: tuple[int, int], backdrop: Backdrop | None
    ) -> Array:
        """Draw an RGB picture, as bytes of shape (height, width, 3). `size` is (width, height)."""
        surroundings = draw_surroundings(camera, size, scene.ground, backdrop)
        picture = surroundings.picture.copy()
        if not scene.parts:
            return picture
        self._merge_parts(scene, camera.hidden_parts)
        world = _world_vertices(scene, poses)
        if scene.ground:
            self._cast_shadow(picture, world, camera, surroundings)
        self._draw_triangles(picture, _to_camera_frame(world, camera)[:, self._faces], camera, surroundings)
        return picture

    def render_hits(self, scene: RenderScene, poses: Array, camera: Camera, size: tuple[int, int]) -> PartHits:
        """Find the nearest part at each pixel, with no smoothing. The floor is left out."""
        width, height = size
        hits = PartHits(np.full((height, width), np.inf, np.float32), np.full((height, width), NO_PART, np.int32))
        if not scene.parts:
            return hits
        self._merge_parts(scene, camera.hidden_parts)
        corners = _to_camera_frame(_world_vertices(scene, poses), camera, np.float64)[:, self._faces]
        clipped, source = spans.clip_near(corners, camera.near)
        triangles = _to_screen(clipped, size, width / height, camera)
        slope_x, slope_y = camera.ray_slopes(size)
        a, b, c = corners.transpose(1, 0, 2)
        normals = np.cross(b - a, c - a, axis=0)
        offsets = (normals * a).sum(axis=0)
        band_rows = max(_BAND_SAMPLES // width, 1)
        for top in range(0, height, band_rows):
            pixels, pieces, _ = spans.nearest(triangles, width, top, min(top + band_rows, height))
            rows, columns = np.divmod(pixels + top * width, width)
            faces = source[pieces]
            # The depth buffer is too coarse for a face that passes the camera, so rays are met with its plane.
            approach = normals[0, faces] * slope_x[columns] + normals[1, faces] * slope_y[rows] + normals[2, faces]
            with np.errstate(all="ignore"):
                depth = offsets[faces] / approach
            # A face that is seen edge on has no such point, but its corners bound the depth.
            nearest, farthest = triangles[2].max(axis=0)[pieces], triangles[2].min(axis=0)[pieces]
            hits.depth[rows, columns] = np.fmin(np.fmax(depth, 1 / nearest), 1 / farthest)
            hits.parts[rows, columns] = np.searchsorted(self._face_ends, faces, side="right")
        return hits

    def _merge_parts(self, scene: RenderScene, hidden_parts: frozenset[int]) -> None:
        """Join the parts that show into one mesh, which is kept until they change."""
        if (scene, hidden_parts) == self._merged:
            return
        first_vertices = np.cumsum([0] + [len(part.vertices) for part in scene.parts[:-1]])
        faces = [part.faces + first for part, first in zip(scene.parts, first_vertices, strict=True)]
        for index in hidden_parts:
            faces[index] = faces[index][:0]
        counts = [len(part_faces) for part_faces in faces]
        self._face_ends = np.cumsum(counts)
        self._faces = np.ascontiguousarray(np.concatenate(faces).T)
        colors = np.array([part.color for part in scene.parts], np.float32)
        self._colors = np.repeat(colors, counts, axis=0)
        self._merged = scene, hidden_parts

    def _cast_shadow(self, picture: Array, world: Array, camera: Camera, surroundings: Surroundings) -> None:
        """Darken the floor under the triangles, projected along the sun's direction."""
        height, width = picture.shape[:2]
        shadow_size = (min(max(round(width * _SHADOW_ROWS / height), 1), 4 * _SHADOW_ROWS), _SHADOW_ROWS)
        flattened = world - np.outer(TO_SUN / TO_SUN[2], world[2])
        faces = self._faces if world[2].min() >= 0 else self._faces[:, (world[2] > 0)[self._faces].any(axis=0)]
        corners, _ = spans.clip_near(_to_camera_frame(flattened, camera)[:, faces], camera.near)
        covered = spans.coverage(_to_screen(corners, shadow_size, width / height, camera), *shadow_size)
        soft = Image.fromarray(covered * np.uint8(255)).filter(ImageFilter.GaussianBlur(0.8))
        shadow = np.asarray(soft.resize((width, height), Image.Resampling.BILINEAR)) * surroundings.on_floor
        where = np.nonzero(shadow)
        picture[where] = picture[where] * (1 - shadow[where][:, None] * np.float32(_SHADOW_DARKNESS / 255))

    def _draw_triangles(self, picture: Array, corners: Array, camera: Camera, surroundings: Surroundings) -> None:
        """Draw camera-space triangles with four samples per pixel, and blend them over the picture."""
        height, width = picture.shape[:2]
        clipped, source = spans.clip_near(corners, camera.near)
        triangles = _to_screen(clipped, (2 * width, 2 * height), width / height, camera)
        band_rows = max(_BAND_SAMPLES // (4 * width), 1)
        for top in range(0, height, band_rows):
            bottom = min(top + band_rows, height)
            samples, face_indices, inverse_depth = spans.nearest(triangles, 2 * width, 2 * top, 2 * bottom)
            pixels = samples // (4 * width) * width + samples % (2 * width) // 2
            # The floor's depth is known per pixel, not per sample, so things that rest on it get some slack.
            shown = inverse_depth >= 0.998 * surroundings.inverse_depth[top:bottom].ravel()[pixels]
            pixels, face_indices = pixels[shown], source[face_indices[shown]]
            visible = np.flatnonzero(np.bincount(face_indices, minlength=1))
            shades = np.zeros((3, len(self._colors)), np.float32)
            shades[:, visible] = _shade(corners[:, :, visible], self._colors[visible].T, camera)
            band = picture[top:bottom].reshape(-1, 3)
            hits = np.bincount(pixels, minlength=1)
            touched = np.flatnonzero(hits)
            for channel, shade in enumerate(shades):
                total = np.bincount(pixels, shade[face_indices], minlength=1)[touched]
                band[touched, channel] = (total + (4 - hits[touched]) * band[touched, channel]) / 4 + 0.5


def _world_vertices(scene: RenderScene, poses: Array) -> Array:
    """The vertices of all the parts as columns, in the world frame."""
    return np.concatenate(
        [poses[part.body, :3, :3] @ part.vertices.T + poses[part.body, :3, 3:] for part in scene.parts], axis=1
    )


def _to_camera_frame(world: Array, camera: Camera, dtype: type = np.float32) -> Array:
    """Points as columns, from the world frame into the camera's: right, up and depth."""
    return np.asarray(camera.axes() @ (world - np.array(camera.eye)[:, None]), dtype)


def _to_screen(corners: Array, size: tuple[int, int], aspect: float, camera: Camera) -> Array:
    """Camera-space corners as x and y in pixels, and the inverse depth."""
    width, height = size
    inverse_depth = 1 / corners[2]
    x = width / 2 * (1 + corners[0] * inverse_depth / (camera.half_height * aspect))
    y = height / 2 * (1 - corners[1] * inverse_depth / camera.half_height)
    return np.stack([x, y, inverse_depth])


def _shade(corners: Array, colors: Array, camera: Camera) -> Array:
    """Each face's colour under the sun and a headlight, from 0 to 255.

    Real meshes are wound inconsistently, so each face is lit on the side that the camera sees.
    """
    a, b, c = corners.transpose(1, 0, 2)
    normals = np.cross(b - a, c - a, axis=0)
    normals *= -np.sign((normals * a).sum(axis=0)) / np.maximum(np.linalg.norm(normals, axis=0), 1e-30)
    sun = camera.axes() @ TO_SUN
    halfway = (sun - (0, 0, 1)) / max(float(np.linalg.norm(sun - (0, 0, 1))), 1e-9)
    light = 0.36 + 0.36 * np.maximum(sun @ normals, 0) + 0.38 * np.abs(normals[2])
    gloss = 0.16 * np.maximum(halfway @ normals, 0) ** 12
    return np.asarray(np.minimum((BLACK_LIFT + (1 - BLACK_LIFT) * colors) * light + gloss, 1) * 255)
