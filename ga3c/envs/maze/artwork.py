"""The background, wall textures and sprites, packed as the ray caster reads them."""

from functools import cache

import numpy as np

from ga3c.envs.maze import raycast
from ga3c.envs.maze.sprites import draw_item_sprites
from ga3c.envs.maze.textures import draw_wall_textures


@cache
def build_artwork() -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The background, textures and sprites. The last two are column-major, as they are drawn."""
    levels = [draw_wall_textures()]
    for level in range(1, raycast.BLUR_LEVEL_COUNT):
        levels.append(_blur_textures(levels[-1], pass_count=level))
    textures = _pack_pixels(np.stack(levels, axis=1).swapaxes(2, 3))
    return _build_background(), textures, _pack_pixels(draw_item_sprites().swapaxes(1, 2))


def _build_background() -> np.ndarray:
    """Two pixels for each row. The sky is the same in every direction, to hide the heading."""
    haze = np.linspace(0, 1, raycast.HORIZON_ROW)[:, None, None]
    sky = (1 - haze) * np.array([[70, 130, 220]] * 2) + haze * np.array([205, 228, 248])

    # Far tiles fade into one colour, or they would alias.
    depth = raycast.FLOOR_DEPTHS[raycast.HORIZON_ROW :, None, None]
    contrast = np.array([[12], [-12]]) * (1.3 - depth / 3).clip(0, 1)
    floor = (np.array([138, 130, 116]) + contrast) / (1 + raycast.ATTENUATION * depth.clip(max=10))

    bins = np.digitize(raycast.FLOOR_DEPTHS, raycast.DEPTH_EDGES).astype(np.uint32)
    return _pack_pixels(np.concatenate([sky, floor])) | bins[:, None] << 24


def _blur_textures(textures: np.ndarray, pass_count: int) -> np.ndarray:
    for axis in (1, 2) * pass_count:
        textures = (np.roll(textures, -1, axis) + 2 * textures + np.roll(textures, 1, axis)) / 4
    return textures


def _pack_pixels(rgb: np.ndarray) -> np.ndarray:
    red, green, blue = np.moveaxis(rgb.round().astype(np.uint32), -1, 0)
    return np.ascontiguousarray(red | green << 8 | blue << 16)
