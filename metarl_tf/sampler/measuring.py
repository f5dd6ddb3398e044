"""How training batches teach `normalize` the sizes of observations and rewards."""

import contextlib
import dataclasses
from collections.abc import Iterator
from typing import Any

import numpy as np

from metarl_tf.core import spaces
from metarl_tf.core.batches import EpisodeBatch
from metarl_tf.core.moments import Moments, Statistics
from metarl_tf.core.pictures import is_picture
from metarl_tf.envs.batch.anatomy import Anatomy
from metarl_tf.transforms.normalize import Normalize, standardize

_LOOSE_STD = 0.3
"""A Gaussian policy with this much noise, on actions from -1 to 1, keeps up with its statistics."""


@contextlib.contextmanager
def unmeasured_hidden(statistics: Statistics) -> Iterator[None]:
    """Make `normalize` show zeros until it has statistics, so that units never matter."""
    unmeasured = [name for name in ('observation', 'reward') if not statistics[name].count]
    for name in unmeasured:
        statistics[name] = Moments(variance=0.0)
    try:
        yield
    finally:
        for name in unmeasured:
            statistics[name] = Moments()


def measure(batch: EpisodeBatch, env: Anatomy, statistics: Statistics, pace: float) -> EpisodeBatch:
    """Merge a batch into a policy's statistics, and return it with what was hidden filled in.

    What has passed through a user's wrapper on its way up cannot be worked out again, and stays
    as the policy saw it.

    Args:
        batch: It was sampled under `unmeasured_hidden`.
        env: One of the envs that it is from.
        statistics: Those of the policy that sampled it.
        pace: The weight of its steps, from 0 to 1. The first batch counts in full.
    """
    pipeline, filled = env.pipeline, dict[str, Any]()
    if (normalizer := pipeline.observation_normalizer) is not None:
        moments = statistics['observation']
        was_hidden = not moments.count
        _merge(moments, _observed(batch, normalizer), pace * _looseness(batch))
        if was_hidden and not env.interfering_wrapper:
            space = batch.env_spec.observation_space
            for name in ('observations', 'last_observations'):
                standard = standardize(normalizer.measured(getattr(batch, f'raw_{name}')), moments)
                filled[name] = _filled(space, getattr(batch, name), standard.astype(np.float32))
    if pipeline.normalizes_reward:
        was_hidden = not (statistics['reward'].count and pipeline.rewards(1.0))
        _merge(statistics['reward'], batch.raw_rewards, pace)
        if was_hidden and env.routes[0].lifted.normalizes_reward:
            filled['rewards'] = pipeline.rewards(batch.raw_rewards)
    return dataclasses.replace(batch, **filled) if filled else batch


def _observed(batch: EpisodeBatch, normalizer: Normalize) -> np.ndarray:
    """Return the observations that were acted on, and the last ones if an entry moves only there.

    Such an entry would otherwise be zero for ever, though a critic or a belief can learn from it.
    """
    acted_on = normalizer.measured(batch.raw_observations)
    is_still = (acted_on == acted_on[0]).all(axis=0)
    if is_still.any():
        last = normalizer.measured(batch.raw_last_observations)
        if (last != acted_on[0])[:, is_still].any():
            return np.concatenate([acted_on, last])
    return acted_on


def _looseness(batch: EpisodeBatch) -> float:
    """Return 1 for a noisy policy, and less as its variance falls.

    New statistics shift a policy's actions, and an update can move them back by only a part of
    their noise. At the full pace, a policy that has become precise would lose what it has learned.
    """
    if (log_std := batch.agent_infos.get('log_std')) is None:
        return 1.0
    return min(float(np.exp(log_std.mean()) / _LOOSE_STD) ** 2, 1.0)


def _merge(moments: Moments, values: np.ndarray, pace: float) -> None:
    weight = pace if moments.count else 1
    if weight:
        moments.update(values, weight)


def _filled(space: spaces.Space, seen: np.ndarray, standard: np.ndarray) -> np.ndarray:
    """Return N observations, with [N, W] numbers in place of their first that are not pixels.

    The transforms outside `normalize` only append entries or drop the last ones.
    """
    if space.shape is not None:
        flat = seen.reshape(len(seen), -1).copy()
        flat[:, : standard.shape[1]] = standard[:, : flat.shape[1]]
        return flat.reshape(seen.shape)
    leaves, values = spaces.leaves(space).values(), []
    for value, row in zip(seen, standard, strict=True):  # One by one, so no picture is copied.
        parts = spaces.leaf_rows(space, value)
        for i, leaf in enumerate(leaves):
            if len(row) and not is_picture(leaf):
                parts[i], row = np.split(row, [leaf.flat_dim])
        values.append(spaces.from_leaves(space, iter(parts)))
    return spaces.stack(space, values)
