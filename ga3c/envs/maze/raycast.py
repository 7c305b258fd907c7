"""The ray caster: one ray for each column of the image. Lengths are in cells.

A frame is drawn on a canvas of 32-bit pixels: red in the low byte, then green, blue and the depth
bin. One store writes a whole pixel, and the depth is always that of what the image shows.

The innermost loops index with unsigned integers, which removes numba's test for negative indices.
"""

import numpy as np
from numpy import uint32, uint64

from ga3c.envs.maze.intrinsics import multiply
from ga3c.envs.maze.layout import MAX_SIDE_LENGTH
from ga3c.envs.maze.sprites import SPRITE_TEXELS
from ga3c.envs.maze.textures import WALL_TEXELS
from ga3c.system.jit import register_device_function

IMAGE_SIZE = 84
PIXEL_COUNT = IMAGE_SIZE * IMAGE_SIZE
FOCAL_LENGTH = IMAGE_SIZE / 2  # in pixels: a field of view of 90°
HORIZON_ROW = IMAGE_SIZE // 2
EYE_HEIGHT = 0.4  # walls are 1 high
SPRITE_SIZE = 0.6
BLUR_LEVEL_COUNT = 4
ATTENUATION = 0.07  # brightness is 1 / (1 + ATTENUATION * depth)
MAX_RAY_CELLS = 2 * MAX_SIDE_LENGTH

# Depth is the distance along the line of sight, sampled at the same pixels as in DeepMind Lab.
DEPTH_ROWS = np.arange(16, 56, 13)
DEPTH_COLUMNS = np.arange(2, 78, 5)
DEPTH_EDGES = np.array([0.22, 0.32, 0.48, 0.7, 1.0, 1.5, 2.5])  # the sky is in the last bin
DEPTH_SAMPLE_COUNT = len(DEPTH_ROWS) * len(DEPTH_COLUMNS)

# The depth of the floor in each row of the image.
FLOOR_DEPTHS = EYE_HEIGHT * FOCAL_LENGTH / (np.arange(IMAGE_SIZE) + 0.5 - HORIZON_ROW)
FLOOR_DEPTHS[:HORIZON_ROW] = np.inf

_FIRST_SLOPE = (0.5 - FOCAL_LENGTH) / FOCAL_LENGTH  # of the ray of column 0
_MIN_SPRITE_DEPTH = 0.05
_FIXED_ONE = 1 << 16  # 1 in fixed point


@register_device_function
def draw_background_row(
    canvas: np.ndarray, row: int, pose: tuple[float, float, float, float], background: np.ndarray
) -> None:
    """Draw the sky, or a floor of half-cell tiles. `pose` is (x, y, cos, sin)."""
    x, y, cos, sin = pose
    depth = FLOOR_DEPTHS[row] if row >= HORIZON_ROW else 0.0
    tile_x = int((x + multiply(depth, cos - multiply(_FIRST_SLOPE, sin))) * (2 * _FIXED_ONE))
    tile_y = int((y + multiply(depth, sin + multiply(_FIRST_SLOPE, cos))) * (2 * _FIXED_ONE))
    step_x = int(-depth * sin / FOCAL_LENGTH * (2 * _FIXED_ONE))
    step_y = int(depth * cos / FOCAL_LENGTH * (2 * _FIXED_ONE))
    light, dark = background[row, 0], background[row, 1]
    for column in range(IMAGE_SIZE):
        is_odd = uint32(((tile_x + column * step_x) ^ (tile_y + column * step_y)) & _FIXED_ONE)
        canvas[uint64(row * IMAGE_SIZE + column)] = dark if is_odd else light


@register_device_function
def draw_column(
    canvas: np.ndarray,
    column: int,
    pose: tuple[float, float, float, float],
    walls: np.ndarray,  # [y, x]
    items: np.ndarray,  # [y, x]
    textures: np.ndarray,  # [texture, blur level, x, y] pixels
    sprites: np.ndarray,  # [item, x, y] pixels, 0 where transparent
    strip: np.ndarray,  # scratch: [WALL_TEXELS] pixels
    item_cells: np.ndarray,  # scratch: [MAX_RAY_CELLS] of y << 8 | x
) -> None:
    """Draw the wall that the ray of `column` hits, and the items in front of it."""
    x, y, cos, sin = pose

    # Follow the ray from one grid line to the next. Its forward component has length 1, so the
    # distance along it is the depth.
    slope = (column + 0.5 - FOCAL_LENGTH) / FOCAL_LENGTH
    ray_x, ray_y = cos - multiply(slope, sin), sin + multiply(slope, cos)
    cell_x, cell_y = int(x), int(y)
    next_x = abs((cell_x + (ray_x > 0) - x) / ray_x)
    next_y = abs((cell_y + (ray_y > 0) - y) / ray_y)
    delta_x, delta_y = abs(1 / ray_x), abs(1 / ray_y)
    depth, crossed_x, item_count = 0.0, False, 0
    while walls[cell_y, cell_x] < 0:
        if items[cell_y, cell_x]:
            item_cells[item_count] = cell_y << 8 | cell_x
            item_count += 1
        crossed_x = next_x < next_y
        if crossed_x:
            depth, next_x = next_x, next_x + delta_x
            cell_x += 1 if ray_x > 0 else -1
        else:
            depth, next_y = next_y, next_y + delta_y
            cell_y += 1 if ray_y > 0 else -1

    # Shade one column of the wall's texture, blurred where a pixel covers many texels.
    if crossed_x:
        wall_offset = y + multiply(depth, ray_y) - cell_y
    else:
        wall_offset = x + multiply(depth, ray_x) - cell_x
    u = min(max(int(wall_offset * WALL_TEXELS), 0), WALL_TEXELS - 1)
    blur_level = min(int(depth * (delta_x if crossed_x else delta_y) * 0.4), BLUR_LEVEL_COUNT - 1)
    brightness = uint32(int((256 if crossed_x else 212) / (1 + multiply(ATTENUATION, depth))))
    depth_bits, texture = _get_depth_bits(depth), uint64(walls[cell_y, cell_x])
    for v in range(WALL_TEXELS):
        texel = textures[texture, uint64(blur_level), uint64(u), v]
        red_blue = (texel & 0xFF00FF) * brightness & 0xFF00FF00
        green = (texel & 0x00FF00) * brightness & 0x00FF0000
        strip[v] = (red_blue | green) >> 8 | depth_bits

    start_row, end_row, v, v_step = _get_span(depth, 1.0, WALL_TEXELS)
    for row in range(start_row, end_row):
        canvas[uint64(row * IMAGE_SIZE + column)] = strip[uint64(v >> 16)]
        v += v_step

    # A sprite stays inside its cell, so only those in the cells that the ray crossed are visible.
    for index in range(item_count - 1, -1, -1):
        cell_x, cell_y = int(item_cells[index]) & 0xFF, int(item_cells[index]) >> 8
        to_x, to_y = cell_x + 0.5 - x, cell_y + 0.5 - y
        depth = multiply(to_x, cos) + multiply(to_y, sin)
        centre_offset = multiply(to_y, cos) - multiply(to_x, sin)
        sprite_offset = (multiply(slope, depth) - centre_offset) / SPRITE_SIZE + 0.5
        if depth < _MIN_SPRITE_DEPTH or not 0 <= sprite_offset < 1:
            continue
        item, u = uint64(items[cell_y, cell_x]), int(sprite_offset * SPRITE_TEXELS)
        depth_bits = _get_depth_bits(depth)
        start_row, end_row, v, v_step = _get_span(depth, SPRITE_SIZE, SPRITE_TEXELS)
        for row in range(start_row, end_row):
            texel = sprites[item, uint64(u), uint64(v >> 16)]
            if texel:
                canvas[uint64(row * IMAGE_SIZE + column)] = texel | depth_bits
            v += v_step


@register_device_function
def sample_depth(canvas: np.ndarray, sample: int, depth_map: np.ndarray) -> None:
    """Copy one depth bin from `canvas` to the element of `depth_map` with flat index `sample`."""
    row, column = sample // len(DEPTH_COLUMNS), sample % len(DEPTH_COLUMNS)
    depth_map[row, column] = canvas[DEPTH_ROWS[row] * IMAGE_SIZE + DEPTH_COLUMNS[column]] >> 24


@register_device_function
def _get_span(depth: float, height: float, texel_count: int) -> tuple[int, int, int, int]:
    """The rows covered by an object on the floor, as (start row, end row, v, v's step).

    v is the start row's texel in fixed point. Both round down, so v never leaves the texture.
    """
    pixels_per_cell = FOCAL_LENGTH / depth
    top = HORIZON_ROW - multiply(height - EYE_HEIGHT, pixels_per_cell)
    bottom = HORIZON_ROW + multiply(EYE_HEIGHT, pixels_per_cell)
    start_row = int(top + 0.5) if top > 0 else 0
    end_row = int(bottom + 0.5) if bottom < IMAGE_SIZE else IMAGE_SIZE
    v_step = (texel_count * _FIXED_ONE - 1) / (bottom - top)
    return start_row, end_row, int((start_row + 0.5 - top) * v_step), int(v_step)


@register_device_function
def _get_depth_bits(depth: float) -> int:
    """The bin of `depth`, in the top byte of a pixel."""
    depth_bin = 0
    for index in range(len(DEPTH_EDGES)):
        depth_bin += depth >= DEPTH_EDGES[index]
    return int(depth_bin) << 24
