"""How training batches teach `normalize` the sizes of observations and rewards."""

import dataclasses
from typing import Any

import numpy as np

from metarl_tf.core import spaces
from metarl_tf.core.batches import EpisodeBatch
from metarl_tf.core.moments import Moments, Statistics
from metarl_tf.envs.batch.anatomy import Anatomy
from metarl_tf.transforms import Normalize


def hide_unmeasured(env: Anatomy, statistics: Statistics) -> None:
    """Have `normalize` show zeros for what it has yet to measure, as it would in any units."""
    pipeline = env.pipeline
    scaled = {'observation': pipeline.observation_normalizer, 'reward': pipeline.normalizes_reward}
    for name in scaled:
        if scaled[name] and not statistics[name].count:
            statistics[name] = Moments(variance=0.0)


def measure(batch: EpisodeBatch, env: Anatomy, statistics: Statistics, pace: float) -> EpisodeBatch:
    """Merge a batch into a policy's statistics, and return it with what was hidden filled in.

    What has passed through a user's wrapper on its way up cannot be worked out again, and stays
    as the policy saw it.

    Args:
        batch: It was sampled after `hide_unmeasured`.
        env: One of the envs that it is from.
        statistics: Those of the policy that sampled it.
        pace: The weight of its steps, from 0 to 1. The first batch counts in full.
    """
    pipeline, filled = env.pipeline, dict[str, Any]()
    if (normalizer := pipeline.observation_normalizer) is not None:
        was_hidden = not statistics['observation'].count
        _merge(statistics['observation'], normalizer.measured(batch.raw_observations), pace)
        if was_hidden and not env.interfering_wrapper:
            space = batch.env_spec.observation_space
            for name in ('observations', 'last_observations'):
                raw, seen = getattr(batch, f'raw_{name}'), getattr(batch, name)
                filled[name] = _standardized(normalizer, raw, space, seen)
    if pipeline.normalizes_reward:
        was_hidden = not pipeline.rewards(1.0)
        _merge(statistics['reward'], batch.raw_rewards, pace)
        if was_hidden and env.routes[0].lifted.normalizes_reward:
            filled['rewards'] = pipeline.rewards(batch.raw_rewards)
    return dataclasses.replace(batch, **filled) if filled else batch


def _merge(moments: Moments, values: np.ndarray, pace: float) -> None:
    if weight := pace if moments.count else 1:
        moments.update(values, weight)


def _standardized(
    normalizer: Normalize, raw: np.ndarray, space: spaces.Space, seen: np.ndarray
) -> np.ndarray:
    """Return `seen` observations, with what came from the normaliser worked out again.

    The transforms outside it only append entries or drop the last ones, so its own come first.
    """
    rows = normalizer.observations(spaces.rows_of(normalizer.inner.observation_space, raw), None)
    own = spaces.leaf_rows(normalizer.outer.observation_space, rows)
    leaves = spaces.leaf_rows(space, spaces.rows_of(space, seen))  # These are copies.
    for leaf, standard in zip(leaves, own, strict=False):
        flat, standard = leaf.reshape(len(leaf), -1), standard.reshape(len(leaf), -1)
        flat[:, : standard.shape[1]] = standard[:, : flat.shape[1]]
    return spaces.values_of(space, spaces.from_leaves(space, iter(leaves)))
