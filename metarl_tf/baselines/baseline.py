"""The interface of a baseline."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from metarl_tf.core import spaces
from metarl_tf.core.batches import CLOCK_SIZE
from metarl_tf.core.specs import as_env_spec
from metarl_tf.saving import Saveable

Path = Mapping[str, Any]


class Baseline(Saveable):
    """Predicts the return that follows each step.

    A path is a dict of arrays over S steps, which may be of many episodes:

    - `observations`: [S, ...].
    - `features`: [S, F], what the policy's head sees.
    - `clock`: [S, 2], the fractions of the RL2 trial and of its episode that have passed. It is
      absent outside RL2, where a time limit is not the end and values must not depend on it.
    - `tasks`: under RL2 and VariBAD, the task's standardised numbers, [S, K], if `inputs` names
      it. Under `TEPPO`, its one-hot code, [S, M], beside the `latents`, [S, Z].
    - `returns`: [S], the targets. Only `fit` gets them.
    - `lengths`: [N], the steps of each episode or trial. Only `fit` gets them.

    Attributes:
        inputs: The entries that it cannot do without. An algorithm that lacks one refuses it.
        fits_afresh: Whether `fit` forgets earlier batches. It then gets Monte Carlo returns, and
            otherwise GAE's.
    """

    inputs: tuple[str, ...] = ()
    fits_afresh = False

    def __init__(self, env_spec: Any) -> None:
        self.env_spec = as_env_spec(env_spec)
        self.record(env_spec=self.env_spec)

    def predict(self, path: Path) -> np.ndarray:
        """Return [S] values."""
        raise NotImplementedError

    def fit(self, paths: Sequence[Path]) -> None:
        """Move the predictions toward the paths' returns."""
        raise NotImplementedError

    def reserve(self, most_steps: int | None) -> None:
        """Learn, before each `fit`, how many steps a batch could have, for one that compiles."""

    def flat_observations(self, path: Path) -> np.ndarray:
        """Return a path's observations as [S, O]."""
        space, observations = self.env_spec.observation_space, np.asarray(path['observations'])
        if observations.dtype == object:
            return spaces.network_input(space, list(observations))
        is_flat = observations.shape[1:] == (space.flat_dim,) and observations.dtype.kind == 'f'
        return observations if is_flat else space.flatten_n(observations)


def clock_of(path: Path, steps: int) -> np.ndarray:
    """Return a path's clock, or zeros if it has none."""
    return path['clock'] if 'clock' in path else np.zeros((steps, CLOCK_SIZE), np.float32)
