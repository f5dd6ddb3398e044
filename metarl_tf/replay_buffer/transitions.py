"""The form in which buffers keep transitions, and the way back to what networks take."""

import math

import numpy as np

from metarl_tf.core import pictures, spaces
from metarl_tf.core.batches import EpisodeBatch
from metarl_tf.core.specs import EnvSpec
from metarl_tf.saving.chunks import Arrays
from metarl_tf.transforms import Pipeline


def transitions_of(episodes: EpisodeBatch, packed: bool = True) -> Arrays:
    """Return a batch's `observations`, `actions`, `rewards`, `next_observations` and `terminals`.

    Each is [S, ...]. Observations and rewards are those from before `normalize`, whose statistics
    go on changing, and actions are those that the env got. Dicts and Tuples are flat, and if
    they hold pictures they are `packed` too, as `core.pictures.pack` describes.
    """
    observations = _stored(episodes, episodes.raw_observations, episodes.observations, packed)
    following = np.concatenate([observations[1:], observations[:1]])
    following[episodes.ends] = _stored(
        episodes, episodes.raw_last_observations, episodes.last_observations, packed
    )
    space = episodes.env_spec.action_space
    actions = spaces.clip(space, spaces.rows_of(space, episodes.actions, keep_floats=True))
    return {
        'observations': observations,
        'actions': narrow(spaces.flat_rows(space, actions) if space.shape is None else actions),
        'rewards': episodes.raw_rewards.astype(np.float32),
        'next_observations': following,
        'terminals': episodes.terminals,
    }


def raw_inputs(episodes: EpisodeBatch) -> tuple[np.ndarray, np.ndarray]:
    """Return the [S, O] observations and the [N, O] last ones, flat but not normalised."""
    return (
        _flat(episodes, episodes.raw_observations, episodes.observations),
        _flat(episodes, episodes.raw_last_observations, episodes.last_observations),
    )


class Renormalizer:
    """Makes stored transitions into networks' inputs, by the present statistics of `normalize`.

    Args:
        spec: The spec of the env that is sampled.
        pipeline: Its transforms.
    """

    def __init__(self, spec: EnvSpec, pipeline: Pipeline) -> None:
        self.spec = spec
        self._pipeline = pipeline
        normalizer = pipeline.observation_normalizer
        self._normalizer = normalizer
        self._raw_space = (normalizer.inner if normalizer else spec).observation_space
        self._pictures = pictures.pictures_in(self._raw_space)

    def __call__(self, transitions: Arrays) -> Arrays:
        """Return the same names, each flat, float32 and as the policy would see it now."""
        size = len(transitions['rewards'])
        return transitions | {
            'observations': self._inputs(transitions['observations']),
            'actions': transitions['actions'].reshape(size, -1),
            'rewards': transitions['rewards'].reshape(size) * np.float32(self.reward_scale),
            'next_observations': self._inputs(transitions['next_observations']),
            'terminals': transitions['terminals'].reshape(size).astype(np.float32),
        }

    @property
    def reward_scale(self) -> float:
        """The factor from a raw reward to the one that the policy gets."""
        return float(self._pipeline.rewards(1.0))

    @property
    def transition_bytes(self) -> int:
        """The memory that one stored transition takes."""
        raw = self._raw_space
        spec = self.spec
        observation = 4 * spec.observation_space.flat_dim
        if _keeps_its_form(raw, spec) and raw.dtype.kind != 'f':
            observation = raw.dtype.itemsize * int(np.prod(raw.shape))
        else:
            # A packed pixel takes one byte, and not four.
            observation -= 3 * sum(math.prod(each.shape) for each in self._pictures)
        reward_and_flag = 4 + 1
        return 2 * observation + 4 * spec.action_space.flat_dim + reward_and_flag

    def normalize(self, flat: np.ndarray) -> np.ndarray:
        """Return what `raw_inputs` gives as the policy would see it now."""
        if self._normalizer is None:
            return flat
        width = self._raw_space.flat_dim
        normalized = self._normalizer.standardize(flat[:, :width])
        return np.concatenate([normalized, flat[:, width:]], axis=1, dtype=np.float32)

    def _inputs(self, stored: np.ndarray) -> np.ndarray:
        if _keeps_its_form(self._raw_space, self.spec):
            return self.normalize(spaces.network_input(self._raw_space, stored))
        is_packed = stored.dtype == np.uint8
        return self.normalize(pictures.unpack(self._pictures, stored) if is_packed else stored)


def _keeps_its_form(raw_space: spaces.Space, spec: EnvSpec) -> bool:
    """Return whether observations are stored as they come: one array, with nothing appended."""
    return raw_space.shape is not None and raw_space.flat_dim == spec.observation_space.flat_dim


def _stored(episodes: EpisodeBatch, raw: np.ndarray, seen: np.ndarray, packed: bool) -> np.ndarray:
    raw_space = episodes.raw_observation_space
    spec = episodes.env_spec
    if _keeps_its_form(raw_space, spec):
        return narrow(raw)
    flat = _flat(episodes, raw, seen)
    found = pictures.pictures_in(raw_space)
    return pictures.pack(found, flat) if found and packed else flat


def _flat(episodes: EpisodeBatch, raw: np.ndarray, seen: np.ndarray) -> np.ndarray:
    raw_space = episodes.raw_observation_space
    spec = episodes.env_spec
    flat = spaces.network_input(raw_space, raw)
    if raw_space.flat_dim == spec.observation_space.flat_dim:
        return flat
    # A wrapper outside `normalize`, such as `RL2Env`, has appended inputs of its own.
    appended = spaces.network_input(spec.observation_space, seen)[:, raw_space.flat_dim :]
    return np.concatenate([flat, appended], axis=1)


def narrow(array: np.ndarray) -> np.ndarray:
    """Return floats as float32, and any other array as it is."""
    return array.astype(np.float32, copy=False) if array.dtype.kind == 'f' else array
