"""What differs between a simulator and a robot, on rows of envs. `RobotGaps` has the meanings.

Axes: B rows.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from metarl_tf import seeding
from metarl_tf.core import spaces, trees
from metarl_tf.core.specs import EnvSpec
from metarl_tf.core.trees import Tree

MAX_DELAY = 100
MOST_WIRED = 64

# Mixed into an episode's seed, so that the noise, the pushes and the env's own draws are unrelated.
_NOISE = np.uint64(0x6E6F697365 << 24)
_PUSHES = np.uint64(0x70757368 << 32)


class Gaps:
    """Changes the actions on their way to n envs, and the observations on their way back.

    All that is random in an episode is a function of its seed and its step.

    Attributes:
        parameters: By the name of a gap, its value in each row.
    """

    def __init__(self, spec: EnvSpec, n: int) -> None:
        self._acted = _Floats(spec.action_space)
        self._observed = _Floats(spec.observation_space)
        self.parameters: dict[str, np.ndarray] = {
            'action_delay': np.zeros(n, np.int64),
            'action_gain': np.ones((n, *self._acted.shape)),
            'action_wiring': self._acted.straight_wirings(n),
            'observation_noise': np.zeros((n, *self._observed.shape)),
            'observation_bias': np.zeros((n, *self._observed.shape)),
            'push_force': np.zeros(n),
            'push_interval': np.full(n, 50),
            'push_duration': np.full(n, 5),
            'push_body': np.ones(n, np.int64),
        }
        self._seeds = np.zeros(n, np.uint64)
        self._steps = np.zeros(n, np.int64)
        self._pushed = np.zeros(n, np.int64)  # The body that a force is on, or 0, the world.
        self._rest = spaces.at_rest(spec.action_space)  # It stands in for actions not yet sent.
        # A ring buffer of the actions that each row has sent.
        self._sent = trees.apply(
            lambda rest: np.zeros((n, MAX_DELAY + 1, *rest.shape), rest.dtype), self._rest
        )

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        # Stored runs may hold one that lacks it.
        self.parameters.setdefault('action_wiring', self._acted.straight_wirings(len(self._seeds)))

    def load(self, rows: np.ndarray, other: 'Gaps') -> None:
        """Give some rows the parameters of a batch of one."""
        for name, values in self.parameters.items():
            values[rows] = other.parameters[name]

    def start(self, rows: np.ndarray, seeds: Any) -> None:
        """Begin an episode in each row, with no action under way."""
        self._seeds[rows] = seeds
        self._steps[rows] = 0
        trees.apply(lambda sent, rest: sent.__setitem__(rows, rest), self._sent, self._rest)

    def actions(self, rows: np.ndarray, actions: Tree, simulations: Sequence[Any]) -> Tree:
        """Return the actions that arrive at this step, and push the `MjData` that are due."""
        steps = self._steps[rows]
        now = steps % (MAX_DELAY + 1)
        trees.apply(lambda sent, new: sent.__setitem__((rows, now), new), self._sent, actions)
        arriving = actions
        if self._has('action_delay'):
            then = (steps - self.parameters['action_delay'][rows]) % (MAX_DELAY + 1)
            arriving = trees.take(self._sent, (rows, then))
        if self._has('push_force') or np.count_nonzero(self._pushed):
            self._push(rows, simulations)
        self._steps[rows] = steps + 1
        arriving = self._acted.rewire(arriving, self.parameters['action_wiring'][rows])
        return self._acted.combine(np.multiply, arriving, self.parameters['action_gain'][rows])

    def observations(self, rows: np.ndarray, observations: Tree) -> Tree:
        """Return observations as the sensors give them."""
        if not (self._has('observation_noise') or self._has('observation_bias')):
            return observations
        deviations = self.parameters['observation_noise'][rows]
        errors = self.parameters['observation_bias'][rows]
        if deviations.any():
            # The Box-Muller transform.
            radii, angles = self._uniform(rows, _NOISE, self._steps[rows], deviations[0].size)
            normal = np.sqrt(-2 * np.log1p(-radii)) * np.cos(math.tau * angles)
            errors = errors + deviations * normal.reshape(deviations.shape)
        return self._observed.combine(np.add, observations, errors)

    def _has(self, gap: str) -> bool:
        """Return whether any row has a gap. One that none has takes no time."""
        return bool(np.count_nonzero(self.parameters[gap]))

    def _push(self, rows: np.ndarray, simulations: Sequence[Any]) -> None:
        """Apply the forces of the pushes that are under way, and remove those that are over."""
        force = self.parameters['push_force'][rows]
        interval = self.parameters['push_interval'][rows]
        duration = self.parameters['push_duration'][rows]
        number, phase = np.divmod(self._steps[rows], interval)
        times, angles = self._uniform(rows, _PUSHES, number, 1)[..., 0]
        start = np.floor(times * np.maximum(interval - duration + 1, 1))
        is_pushing = (start <= phase) & (phase < start + duration) & (force > 0)
        body = np.where(is_pushing, self.parameters['push_body'][rows], 0)
        forces = force * np.stack([np.cos(math.tau * angles), np.sin(math.tau * angles)])
        for i in np.flatnonzero(body | self._pushed[rows]):
            applied = simulations[rows[i]].xfrc_applied
            applied[self._pushed[rows[i]], :2] = 0
            if is_pushing[i]:
                applied[body[i], :2] = forces[:, i]
        self._pushed[rows] = body

    def _uniform(self, rows: np.ndarray, stream: Any, turns: np.ndarray, width: int) -> np.ndarray:
        """Return [2, B, width] numbers in [0, 1), which are new at each of a row's turns."""
        counters = np.arange(2 * width).reshape(2, 1, width) + 2 * width * turns[:, None]
        seeds = np.broadcast_to((self._seeds[rows] ^ stream)[:, None], counters.shape)
        return seeding.uniform(seeds, counters)


_identity = functools.cache(np.eye)


class _Floats:
    """The continuous entries of a space: in its shape if it is a Box, and otherwise flat."""

    def __init__(self, space: spaces.Space) -> None:
        self._space = space
        self._leaves = list(spaces.leaves(space).values())
        self._sizes = [leaf.flat_dim if spaces.is_float_box(leaf) else 0 for leaf in self._leaves]
        self.shape = space.shape if spaces.is_float_box(space) else (sum(self._sizes),)

    def straight_wirings(self, n: int) -> np.ndarray:
        """Return n identity matrices, which are empty if there are too many entries to rewire."""
        size = sum(self._sizes)
        return np.tile(np.eye(size if size <= MOST_WIRED else 0), (n, 1, 1))

    def rewire(self, rows: Tree, wirings: np.ndarray) -> Tree:
        """Return rows whose continuous entries are each mixed by a matrix, as shares of a range."""
        if not np.count_nonzero(wirings != _identity(wirings.shape[1])):
            return rows
        pairs = zip(self._leaves, spaces.leaf_rows(self._space, rows), strict=True)
        floats = [(leaf, part) for leaf, part in pairs if spaces.is_float_box(leaf)]
        scale = np.hstack([spaces.center_and_scale(leaf)[1] for leaf, _ in floats])
        shares = np.hstack([part.reshape(len(part), -1) for _, part in floats]) / scale
        mixed = scale * (wirings * shares[:, None]).sum(axis=-1)
        return self.combine(lambda _, new: new, rows, mixed)

    def combine(self, operation: Callable[..., Any], rows: Tree, values: np.ndarray) -> Tree:
        """Return the rows with `operation(entry, value)` for each continuous entry.

        The results are clipped to the bounds, but an entry that was outside may stay as far out.
        """
        flat = values.reshape(len(values), -1)
        parts = []
        end = 0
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
