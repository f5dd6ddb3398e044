"""Action masks: which options of a Discrete or a MultiDiscrete action an env allows at a step.

Inside the library a mask is `forbidden`, a flag for each of the policy's logits, so that zeros
forbid nothing. Adding `shifts` of it to the logits rules those options out, and so does adding them
to the Gumbel noise with which an actor chooses.

Axes: B rows, K choices, M the most options that one has, L = K x M logits.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from metarl_tf.core import spaces

KEY = 'action_mask'
"""Where an env gives its mask: in `info`, or else in a Dict observation."""

FORBIDDEN = 'forbidden'
"""The name of the flags in `agent_infos` and in a loss's rows, and in `episode_infos` that of the
flags after the last step."""

ABSENT = -1e4
"""The logit of an option that cannot be chosen. Its probability is 0, and its log finite."""


def fits(space: spaces.Space) -> bool:
    """Return whether actions of this space can be masked."""
    return isinstance(space, spaces.Discrete | spaces.MultiDiscrete)


def options(space: spaces.Space) -> list[int]:
    """Return how many options each choice has."""
    return np.ravel(space.n if isinstance(space, spaces.Discrete) else space.nvec).tolist()


def given_with(observation: Any, info: Any) -> Any:
    """Return the mask that came with an observation, or None."""
    for place in (info, observation):
        if isinstance(place, Mapping) and place.get(KEY) is not None:
            return place[KEY]
    return None


def kept_in_info(observation: Any, info: dict[str, Any]) -> dict[str, Any]:
    """Return an info with any mask in the observation, for a wrapper that flattens observations."""
    mask = given_with(observation, info)
    return info if mask is None else info | {KEY: mask}


def allowed(space: spaces.Space, mask: Any) -> np.ndarray:
    """Return a mask as flat flags. It may come flat, or with an array for each choice."""
    counts = options(space)
    parts = mask if isinstance(mask, Sequence) else [mask]
    flat = np.concatenate([np.zeros(0), *map(np.ravel, parts)])
    if len(flat) != sum(counts) or not ((flat == 0) | (flat == 1)).all():
        raise ValueError(
            f'An {KEY} for {space} must have a 0 or a 1 for each of its {sum(counts)} options, '
            f'but got {mask!r:.200}.'
        )
    return flat == 1


def forbidden(space: spaces.Space, flags: Any) -> Any:
    """Map [B, options] flags of what is allowed to [B, L]. The arrays may be traced."""
    parts = []
    for choice in _by_choice(space, flags):
        parts.append(choice.astype(np.float32))
        if n_lacking := max(options(space)) - choice.shape[1]:
            parts.append(np.zeros((choice.shape[0], n_lacking), np.float32))
    return np.concatenate(parts, 1) < 0.5


def leaves_no_choice(space: spaces.Space, forbidden: Any) -> Any:
    """Return [B]: whether every option of some choice is forbidden."""
    by_choice = forbidden.reshape(forbidden.shape[0], len(options(space)), -1)
    return by_choice.astype(np.float32).min(axis=2).max(axis=1) > 0


def shifts(forbidden: Any) -> Any:
    """Return what is added to the logits, or to the noise."""
    return forbidden.astype(np.float32) * np.float32(ABSENT)


def column_of(agent_infos: Mapping[str, Any]) -> dict[str, np.ndarray]:
    """Return what a batch's masks add to the rows of a loss: one column, or none."""
    return {k: x.astype(np.float32) for k, x in agent_infos.items() if k == FORBIDDEN}


def sample(space: Any, mask: Any) -> Any:
    """Return a random action of a Gymnasium space that a mask allows, if it allows any."""
    own = spaces.to_akro(space)
    choices = [x[0] for x in _by_choice(own, allowed(own, mask)[None])]
    if not all(choice.any() for choice in choices):
        raise ValueError(f'The {KEY} {mask!r:.200} allows no action.')
    chosen = [space.np_random.choice(np.flatnonzero(choice)) for choice in choices]
    return (np.reshape(chosen, space.shape) + space.start).astype(space.dtype)


def _by_choice(space: spaces.Space, flags: Any) -> list[Any]:
    counts = options(space)
    ends = np.cumsum(counts).tolist()
    return [flags[:, end - count : end] for count, end in zip(counts, ends, strict=True)]
