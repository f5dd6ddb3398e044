"""What differs between a simulator and a robot, on rows of envs. `RobotGaps` has the meanings.

Axes: B rows.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from metarl_tf import seeding
from metarl_tf.core import spaces, trees
from metarl_tf.core.specs import EnvSpec
from metarl_tf.core.trees import Tree

MAX_DELAY = 100

# They keep these streams apart from each other, and from the env's own on the same seed.
_NOISE, _PUSHES = np.uint64(0x6E6F697365 << 24), np.uint64(0x70757368 << 32)


class Gaps:
    """Changes the actions on their way to n envs, and the observations on their way back.

    All that is random in an episode is a function of its seed and its step.

    Attributes:
        parameters: Each one's value in each row.
    """

    def __init__(self, spec: EnvSpec, n: int) -> None:
        self._acted, self._observed = _Floats(spec.action_space), _Floats(spec.observation_space)
        self.parameters: dict[str, np.ndarray] = {
            'action_delay': np.zeros(n, np.int64),
            'action_gain': np.ones((n, *self._acted.shape)),
            'observation_noise': np.zeros((n, *self._observed.shape)),
            'observation_bias': np.zeros((n, *self._observed.shape)),
            'push_force': np.zeros(n),
            'push_interval': np.full(n, 50),
            'push_duration': np.full(n, 5),
            'push_body': np.ones(n, np.int64),
        }
        self._seeds, self._steps = np.zeros(n, np.uint64), np.zeros(n, np.int64)
        self._pushed = np.zeros(n, np.int64)  # The body that a force is on, or 0, the world.
        self._rest = _at_rest(spec.action_space)
        self._sent = trees.apply(
            lambda rest: np.zeros((n, MAX_DELAY + 1, *rest.shape), rest.dtype), self._rest
        )

    def load(self, rows: np.ndarray, other: 'Gaps') -> None:
        """Give some rows the parameters of a batch of one."""
        for name, values in self.parameters.items():
            values[rows] = other.parameters[name]

    def start(self, rows: np.ndarray, seeds: Any) -> None:
        """Begin an episode in each row, with no action under way."""
        self._seeds[rows], self._steps[rows] = seeds, 0
        trees.apply(lambda sent, rest: sent.__setitem__(rows, rest), self._sent, self._rest)

    def actions(self, rows: np.ndarray, actions: Tree, simulations: Sequence[Any]) -> Tree:
        """Return the actions that arrive at this step, and push the `MjData` that are due."""
        steps, gains = self._steps[rows], self.parameters['action_gain'][rows]
        now, then = steps % (MAX_DELAY + 1), steps - self.parameters['action_delay'][rows]

        def delayed(sent: np.ndarray, latest: np.ndarray) -> np.ndarray:
            sent[rows, now] = latest
            return sent[rows, then % (MAX_DELAY + 1)]

        if self.parameters['push_force'][rows].any() or self._pushed[rows].any():
            self._push(rows, simulations)
        self._steps[rows] += 1
        return self._acted.combine(np.multiply, trees.apply(delayed, self._sent, actions), gains)

    def observations(self, rows: np.ndarray, observations: Tree) -> Tree:
        """Return observations as the sensors give them."""
        sizes, errors = (self.parameters[f'observation_{x}'][rows] for x in ('noise', 'bias'))
        if sizes.any():
            radii, angles = self._uniform(rows, _NOISE, self._steps[rows], sizes[0].size)
            normal = np.sqrt(-2 * np.log1p(-radii)) * np.cos(math.tau * angles)
            errors = errors + sizes * normal.reshape(sizes.shape)
        return self._observed.combine(np.add, observations, errors)

    def _push(self, rows: np.ndarray, simulations: Sequence[Any]) -> None:
        force, interval, duration, body = (
            self.parameters[f'push_{x}'][rows] for x in ('force', 'interval', 'duration', 'body')
        )
        number, phase = np.divmod(self._steps[rows], interval)
        times, angles = (x[:, 0] for x in self._uniform(rows, _PUSHES, number, 1))
        start = np.floor(times * np.maximum(interval - duration + 1, 1))
        body = body * ((start <= phase) & (phase < start + duration) & (force > 0))
        forces = force * np.stack([np.cos(math.tau * angles), np.sin(math.tau * angles)])
        for i in np.flatnonzero(body | self._pushed[rows]):
            applied = simulations[rows[i]].xfrc_applied
            applied[self._pushed[rows[i]], :2] = 0
            applied[body[i], :2] = forces[:, i] * bool(body[i])
        self._pushed[rows] = body

    def _uniform(self, rows: np.ndarray, stream: Any, turns: np.ndarray, width: int) -> np.ndarray:
        """Return [2, B, width] numbers in [0, 1), which are new at each of a row's turns."""
        counters = np.arange(2 * width).reshape(2, 1, width) + 2 * width * turns[:, None]
        seeds = np.broadcast_to((self._seeds[rows] ^ stream)[:, None], counters.shape)
        return seeding.uniform(seeds, counters)


class _Floats:
    """The continuous entries of a space: in its shape if it is a Box, and otherwise flat."""

    def __init__(self, space: spaces.Space) -> None:
        self._space, self._leaves = space, list(spaces.leaves(space).values())
        self._sizes = [leaf.flat_dim * spaces.is_float_box(leaf) for leaf in self._leaves]
        self.shape = space.shape if spaces.is_float_box(space) else (sum(self._sizes),)

    def combine(self, operation: Callable[..., Any], rows: Tree, values: np.ndarray) -> Tree:
        """Return rows with the operation applied to those entries. It takes none out of bounds."""
        flat, parts, end = values.reshape(len(values), -1), [], 0
        for leaf, size, part in zip(
            self._leaves, self._sizes, spaces.leaf_rows(self._space, rows), strict=True
        ):
            end += size
            if size:
                changed = operation(part, flat[:, end - size : end].reshape(part.shape))
                low, high = np.minimum(leaf.low, part), np.maximum(leaf.high, part)
                part = np.minimum(np.maximum(changed, low), high).astype(leaf.dtype)
            parts.append(part)
        return spaces.from_leaves(self._space, iter(parts))


def _at_rest(space: spaces.Space) -> Tree:
    """Return the action that stands in for those not yet sent: zeros, or a first choice."""
    parts = (
        np.clip(0, leaf.low, leaf.high).astype(leaf.dtype)
        if isinstance(leaf, spaces.Box)
        else np.full(leaf.shape, getattr(leaf, 'start', 0), leaf.dtype)
        for leaf in spaces.leaves(space).values()
    )
    return spaces.from_leaves(space, map(np.asarray, parts))
