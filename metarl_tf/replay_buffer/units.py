"""The spaces of a buffer's rows, and the conversion of actions between their units.

A buffer holds observations as they came from beneath `normalize`, and actions as its algorithm's
policy gives them. The env's own bounds on the actions are its *bare* action space.
"""

import dataclasses
import math
from dataclasses import dataclass

import numpy as np

from metarl_tf.core import spaces
from metarl_tf.core.spaces import Space
from metarl_tf.core.specs import EnvSpec, space_changes
from metarl_tf.transforms import Pipeline
from metarl_tf.transforms.meaning import Meaning

_REMEDY = (
    "Convert them to the env's own spaces and units, and give those as the batch's env_spec. For "
    'another env, use a new buffer.'
)


@dataclass(frozen=True)
class Units:
    """The spaces of a buffer's observations and actions.

    Attributes:
        bare_action_space: The env's own bounds, which `action_space` stands for.
        shows_actions: Whether the observations hold actions too, which nothing converts.
    """

    observation_space: Space
    action_space: Space
    bare_action_space: Space
    shows_actions: bool = False

    @classmethod
    def of_env(cls, spec: EnvSpec, pipeline: Pipeline) -> 'Units':
        """Return the units of the batches of an env with this spec and these transforms."""
        normalizer = pipeline.observation_normalizer
        bare = Meaning.of(spec, pipeline).spec or spec
        observed = (normalizer.inner if normalizer else spec).observation_space
        return cls(observed, spec.action_space, bare.action_space, pipeline.has_rl2_inputs)

    def bare(self) -> 'Units':
        """Return these units, with the actions in the env's own bounds."""
        return dataclasses.replace(self, action_space=self.bare_action_space)

    def normalized(self) -> 'Units':
        """Return these units, with each bounded action in [-1, 1]."""
        space = self.action_space
        if not spaces.is_float_box(space):
            return self
        finite = spaces.is_finite(space)
        low, high = np.where(finite, -1, space.low), np.where(finite, 1, space.high)
        unit = spaces.Box(low.astype(np.float32), high.astype(np.float32))
        return dataclasses.replace(self, action_space=unit)

    def check(self, given: 'Units', what: str) -> None:
        """Refuse rows in other units, unless `convert` can bring their actions into these."""
        theirs = EnvSpec(given.observation_space, given.bare_action_space)
        changes = space_changes(theirs, EnvSpec(self.observation_space, self.action_space))
        shows_actions = self.shows_actions or given.shows_actions
        if changes and (not shows_actions or self.action_space == given.action_space):
            changes = space_changes(theirs, EnvSpec(self.observation_space, self.bare_action_space))
        if changes:
            raise ValueError(f'{what}: {"; ".join(changes)} here. {_REMEDY}')

    def convert(self, actions: np.ndarray, space: Space) -> np.ndarray:
        """Return [S, ...] actions of a space as the same shares of these units' bounds."""
        if not spaces.is_float_box(space) or _same_bounds(space, self.action_space):
            return actions
        center, scale = spaces.center_and_scale(space)
        new_center, new_scale = spaces.center_and_scale(self.action_space)
        shares = (actions.reshape(len(actions), -1).astype(np.float64) - center) / scale
        flat = np.clip(shares * new_scale + new_center, *_flat_bounds(self.action_space))
        return flat.reshape(actions.shape).astype(np.float32)

    def check_bounds(self, actions: np.ndarray) -> None:
        """Refuse [S, ...] actions that came with no space, if they cannot be in these units."""
        space = self.action_space
        if not spaces.is_float_box(space) or math.prod(actions.shape[1:]) != space.flat_dim:
            return
        flat = actions.reshape(-1, space.flat_dim)
        low, high = _flat_bounds(space)
        slack = 1e-3 * spaces.center_and_scale(space)[1]
        outside = (flat < low - slack) | (flat > high + slack)
        if outside.any():
            raise ValueError(
                f"The buffer's actions are its policy's, in {space}, but one that was added is "
                f'{flat[outside][0]:g}. Scale and clip them to those bounds, or add an '
                "EpisodeBatch whose env_spec has the env's own."
            )


def _flat_bounds(space: Space) -> tuple[np.ndarray, np.ndarray]:
    return space.low.ravel(), space.high.ravel()


def _same_bounds(first: Space, second: Space) -> bool:
    return all(map(np.array_equal, _flat_bounds(first), _flat_bounds(second)))
