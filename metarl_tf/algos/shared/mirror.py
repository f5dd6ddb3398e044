"""The mirror loss of "Learning Symmetric and Low-Energy Locomotion" (Yu, Turk and Liu 2018)."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from metarl_tf.actors.heads import Parameters
from metarl_tf.core import checks, spaces
from metarl_tf.core.specs import EnvSpec
from metarl_tf.saving import Saveable


class _Reflection(NamedTuple):
    permutation: np.ndarray
    signs: np.ndarray


class MirrorSymmetry(Saveable):
    """Asks a policy to answer a mirrored observation with the mirrored action.

    The mirror image of a flat vector x is `signs * x[permutation]`. Mirroring twice must give x.

    Args:
        observation_permutation: Of the flat observation, as it is before `normalize`.
        action_permutation: Of the flat action, or of the choices of a Discrete one.
        weight: The weight of the squared error in the loss. With 0 the error is only logged.
        observation_signs: 1 or -1 for each entry. By default, all are 1.
        action_signs: The same for a Box of actions.
    """

    def __init__(
        self,
        observation_permutation: Sequence[int],
        action_permutation: Sequence[int],
        weight: float = 1.0,
        *,
        observation_signs: Sequence[float] | None = None,
        action_signs: Sequence[float] | None = None,
    ) -> None:
        self._observations = _reflection('observation', observation_permutation, observation_signs)
        self._actions = _reflection('action', action_permutation, action_signs)
        self.weight = checks.number('weight', weight, low=0)
        self.record(
            observation_permutation=self._observations.permutation,
            action_permutation=self._actions.permutation,
        )

    def check(self, spec: EnvSpec) -> None:
        """Refuse an env that these maps do not fit."""
        if not isinstance(spec.action_space, spaces.Box | spaces.Discrete):
            raise ValueError(f'A mirror takes Box or Discrete actions, not {spec.action_space}.')
        for kind, reflection, space in (
            ('observation', self._observations, spec.observation_space),
            ('action', self._actions, spec.action_space),
        ):
            if len(reflection.permutation) != space.flat_dim:
                raise ValueError(
                    f'{kind}_permutation has {len(reflection.permutation)} entries, but a flat '
                    f'{kind} has {space.flat_dim}.'
                )
        if isinstance(spec.action_space, spaces.Discrete) and (self._actions.signs < 0).any():
            raise ValueError('Discrete actions have no signs, so leave out action_signs.')

    def mirror_observations(self, observations: np.ndarray) -> np.ndarray:
        """Return the images of [..., O] flat, raw observations."""
        permutation, signs = self._observations
        return signs * observations[..., permutation]

    def mirror_actions(self, actions: Any) -> tf.Tensor:
        """Return the images of [..., A] flat actions."""
        permutation, signs = self._actions
        return signs * tf.gather(actions, permutation, axis=-1)

    def errors(self, head: Any, straight: Parameters, mirrored: Parameters) -> tf.Tensor:
        """Return each step's squared error, given the head's answers to it and to its image.

        It is between the means, in units where a finite Box is [-1, 1], or the probabilities.
        """
        if 'logits' in straight:
            actions, images = tf.nn.softmax(straight['logits']), tf.nn.softmax(mirrored['logits'])
            scale = 1.0
        else:
            actions, images = straight['mean'], mirrored['mean']
            scale = head.scale
        return tf.reduce_sum(((actions - self.mirror_actions(images)) / scale) ** 2, -1)


def _reflection(kind: str, permutation: Any, signs: Any) -> _Reflection:
    order = np.array(permutation)
    if order.ndim != 1 or order.dtype.kind not in 'iu' or sorted(order) != [*range(len(order))]:
        raise ValueError(
            f'{kind}_permutation must hold each integer from 0 up once, but got {permutation!r}. '
            f'To negate an entry, use {kind}_signs.'
        )
    wrong = np.flatnonzero(order[order] != np.arange(len(order)))
    if len(wrong):
        i = wrong[0]
        raise ValueError(
            f'{kind}_permutation must be its own inverse, but it takes {i} to {order[i]} and '
            f'{order[i]} to {order[order[i]]}.'
        )
    factors = np.ones(len(order), np.float32) if signs is None else np.array(signs, np.float32)
    if (
        factors.shape != order.shape
        or (abs(factors) != 1).any()
        or (factors[order] != factors).any()
    ):
        raise ValueError(
            f'{kind}_signs must be {len(order)} values of 1 or -1, equal for two entries that '
            f'change places, but got {signs!r}.'
        )
    return _Reflection(order, factors)
