"""Agent motion, wall collisions and item pickup. Lengths are in cells."""

import math

import numpy as np

from ga3c.envs.maze.intrinsics import multiply
from ga3c.system.jit import register_device_function

STEP_LENGTH = 0.3
CLEARANCE = 0.2
PICKUP_RADIUS = 0.5
HEADING_COUNT = 24  # 15° apart, clockwise on the map from +x
SUBSTEP_COUNT = 6  # each much shorter than CLEARANCE, so that none ends inside a wall

# Steps forward, steps to the right, and turns to the right.
ACTIONS = {
    "turn left": (0, 0, -1),
    "turn right": (0, 0, 1),
    "strafe left": (0, -1, 0),
    "strafe right": (0, 1, 0),
    "forward": (1, 0, 0),
    "back": (-1, 0, 0),
    "forward and turn left": (1, 0, -1),
    "forward and turn right": (1, 0, 1),
}
ACTION_COUNT = len(ACTIONS)
_CONTROLS = np.array(list(ACTIONS.values()), np.int64)

_ANGLES = 2 * np.pi * np.arange(HEADING_COUNT) / HEADING_COUNT
# The unit vector of each heading, rounded so that every maths library gives the same bits.
HEADING_VECTORS = np.stack([np.cos(_ANGLES), np.sin(_ANGLES)], axis=1).round(12)


@register_device_function
def move_agent(
    walls: np.ndarray, position: np.ndarray, heading: int, action: int, velocity: np.ndarray
) -> int:
    """Turn, then move `position` in place, and return the new heading.

    `velocity` receives the motion after collisions, in the agent's frame.
    """
    forward, right, turn = _CONTROLS[action, 0], _CONTROLS[action, 1], _CONTROLS[action, 2]
    heading = (heading + turn) % HEADING_COUNT
    cos, sin = HEADING_VECTORS[heading, 0], HEADING_VECTORS[heading, 1]
    substep_length = STEP_LENGTH / SUBSTEP_COUNT
    substep_x = multiply(multiply(forward, cos) - multiply(right, sin), substep_length)
    substep_y = multiply(multiply(forward, sin) + multiply(right, cos), substep_length)

    x, y = position[0], position[1]
    for _ in range(SUBSTEP_COUNT):
        x += substep_x
        y += substep_y

        # Only the three other cells that meet at the nearest corner can be within CLEARANCE.
        column, row = int(x), int(y)
        corner_x, corner_y = int(x + 0.5), int(y + 0.5)
        next_column, next_row = 2 * corner_x - column - 1, 2 * corner_y - row - 1
        has_wall_x, has_wall_y = walls[row, next_column] >= 0, walls[next_row, column] >= 0
        gap_x, gap_y = x - corner_x, y - corner_y
        if has_wall_x and abs(gap_x) < CLEARANCE:
            x = corner_x + multiply(CLEARANCE, column - next_column)
        if has_wall_y and abs(gap_y) < CLEARANCE:
            y = corner_y + multiply(CLEARANCE, row - next_row)
        if not (has_wall_x or has_wall_y) and walls[next_row, next_column] >= 0:
            gap = math.sqrt(multiply(gap_x, gap_x) + multiply(gap_y, gap_y))
            if gap < CLEARANCE:
                x, y = corner_x + gap_x * CLEARANCE / gap, corner_y + gap_y * CLEARANCE / gap

    moved_x, moved_y = (x - position[0]) / STEP_LENGTH, (y - position[1]) / STEP_LENGTH
    position[0], position[1] = x, y
    velocity[0] = multiply(moved_x, cos) + multiply(moved_y, sin)
    velocity[1] = multiply(moved_y, cos) - multiply(moved_x, sin)
    velocity[2] = velocity[3] = velocity[5] = 0.0  # no climb, pitch or roll
    velocity[4] = turn
    return heading


@register_device_function
def find_item(items: np.ndarray, x: float, y: float) -> int:
    """The item within PICKUP_RADIUS of (x, y), or 0. Only the item of that cell can be."""
    column, row = int(x), int(y)
    gap_x, gap_y = x - column - 0.5, y - row - 0.5
    squared_distance = multiply(gap_x, gap_x) + multiply(gap_y, gap_y)
    return int(items[row, column]) if squared_distance < PICKUP_RADIUS * PICKUP_RADIUS else 0
