"""The arrays that a log is read into, whatever its format.

Axes: S steps laid end to end, N episodes, A the options of all of an action's choices.
"""

from typing import Any, NamedTuple

import numpy as np

from metarl_tf.core import spaces
from metarl_tf.core.specs import EnvSpec

MAX_STEPS = 50_000_000

_ROUNDING = 1e-6
"""An action may pass its bound by this share of its range, as one that was rounded does."""


class Columns(NamedTuple):
    """A log's episodes, in the plant's own units. Those of a trial are together, and in order.

    Attributes:
        spec: Its spaces, and its time limit if that is known.
        observations: [S, ...]. Dicts and Tuples are flat.
        last_observations: [N, ...], what followed each episode's last action.
        actions: [S, ...], in the same way.
        rewards: [S].
        costs: [S], or None.
        lengths: [N].
        terminated: [N], whether nothing could follow the last step.
        trials: [N], the number of each one's trial, from 0.
        tasks: The task of each trial, or None if the log does not say.
        illegal: [S, A], the options that an action mask ruled out, or None if there were no masks.
        last_illegal: [N, A], the same for `last_observations`.
    """

    spec: EnvSpec
    observations: np.ndarray
    last_observations: np.ndarray
    actions: np.ndarray
    rewards: np.ndarray
    costs: np.ndarray | None
    lengths: np.ndarray
    terminated: np.ndarray
    trials: np.ndarray
    tasks: list[Any] | None
    illegal: np.ndarray | None
    last_illegal: np.ndarray | None


def as_column(space: spaces.Space, rows: Any) -> np.ndarray:
    """Return rows as one array: flat for a Dict or a Tuple, and with floats as float32."""
    column = spaces.flat_rows(space, rows) if space.shape is None else rows
    return column.astype(np.float32, copy=False) if column.dtype.kind == 'f' else column


def flat_masks(masks: Any) -> np.ndarray:
    """Return [S, A], from rows of action masks or a tuple of such rows for each choice."""
    parts = masks if isinstance(masks, tuple) else [masks]
    return np.hstack([np.reshape(part, (len(part), -1)) for part in parts])


def outside_bounds(space: spaces.Space, rows: Any) -> np.ndarray:
    """Return [S]: which rows of actions have a continuous entry out of its bounds."""
    parts = spaces.leaf_rows(space, rows)
    is_outside = np.zeros(len(parts[0]), bool)
    for leaf, values in zip(spaces.leaves(space).values(), parts, strict=True):
        if spaces.is_float_box(leaf):
            margin = 2 * _ROUNDING * spaces.center_and_scale(leaf)[1].reshape(leaf.shape)
            wrong = (values < leaf.low - margin) | (values > leaf.high + margin)
            is_outside |= wrong.reshape(len(values), -1).any(axis=1)
    return is_outside
