"""Noticing that a MuJoCo simulation has blown up.

MuJoCo raises nothing then. It puts the bodies back at their start, counts a warning and steps on,
so the env returns finite numbers for a step that no physics made.
"""

import sys
from typing import Any

import gymnasium

REMEDY = (
    'Use a smaller model.opt.timestep, or less extreme gears, masses, stiffnesses and pushes in '
    'the tasks.'
)
_BLOW_UPS = ('mjWARN_BADQPOS', 'mjWARN_BADQVEL', 'mjWARN_BADQACC')
_MOST_SPEED = 1e10
"""MuJoCo's own limit, which it checks only at the next step. An episode may end before that."""


class UnstableError(FloatingPointError):
    """A simulation has blown up.

    Attributes:
        row: Which simulation of a batch it is.
    """

    row = 0


def simulations_of(env: gymnasium.Env) -> list[Any]:
    """Return each `MjData` that a bare env holds, or shows as its `data`."""
    if (mujoco := sys.modules.get('mujoco')) is None:
        return []
    bare = env.unwrapped
    data = getattr(bare, 'data', None)
    if type(data) is mujoco.MjData:
        return [data]
    return [value for value in vars(bare).values() if type(value) is mujoco.MjData]


def check_physics(env: gymnasium.Env) -> None:
    """Raise `UnstableError` if an env has a MuJoCo simulation that has blown up."""
    for data in simulations_of(env):
        check_simulation(data)


def check_simulation(data: Any, row: int = 0) -> None:
    """Raise `UnstableError` if an `MjData` has blown up since it was last reset or checked."""
    speeds = data.qvel
    has_blown_up = not speeds.dot(speeds) < _MOST_SPEED**2  # This catches a NaN too.
    counts = data.warning.number
    if any(counts.tolist()):
        places = [getattr(sys.modules['mujoco'].mjtWarning, name).value for name in _BLOW_UPS]
        has_blown_up = has_blown_up or counts[places].any()
        counts[places] = 0  # An env's reset need not clear them.
    if has_blown_up:
        error = UnstableError(
            'The MuJoCo simulation blew up: a position, a speed or an acceleration is huge or not '
            f'finite. {REMEDY}'
        )
        error.row = row
        raise error
