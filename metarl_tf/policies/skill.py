"""DIAYN's policy, which acts on one of several skills."""

from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from metarl_tf.actors.latent import SkillActor
from metarl_tf.core.contracts import Actor
from metarl_tf.embeddings import MLPEncoder
from metarl_tf.policies.bounded import TanhGaussianMLPPolicy
from metarl_tf.policies.conditioned import ConditionedPolicy, check_inner


@keras.saving.register_keras_serializable('metarl_tf')
class SkillPolicy(ConditionedPolicy):
    """Skills, and the discriminator that tells them apart. `DIAYN` builds it.

    The state is the skill, one-hot. A blank state draws one uniformly, or with no noise takes 0.

    Args:
        env_spec: An `EnvSpec` or an env.
        policy: Acts on [observation, skill].
        discriminator: Maps the chosen entries of an observation to a logit for each skill.
        observation_indices: Those entries of the flat observation.
        name: The Keras model's name.
    """

    saved = ('inner', 'discriminator', 'statistics')

    def __init__(
        self,
        env_spec: Any,
        policy: TanhGaussianMLPPolicy,
        discriminator: MLPEncoder,
        observation_indices: Sequence[int],
        *,
        name: str | None = None,
    ) -> None:
        super().__init__(env_spec, check_inner('policy', policy), discriminator.output_dim, name)
        self.skills_num = self.num_tasks = self.latent_dim
        self.discriminator = discriminator
        self.observation_indices = np.array(observation_indices, np.int64)

    @property
    def state_size(self) -> int:
        """H, which is the number of skills."""
        return self.skills_num

    def logits(self, observations: Any) -> tf.Tensor:
        """Return the discriminator's logits for flat observations, as the policy sees them."""
        return self.discriminator(tf.gather(observations, self.observation_indices, axis=-1))

    def frozen_discriminator(self) -> dict[str, Any]:
        """Return, as plain data, all that `DiaynEnvWrapper` needs to judge raw observations."""
        if self.discriminator.trunk is not None:
            raise ValueError(
                'DiaynEnvWrapper cannot copy a discriminator of pictures. Give DIAYN the '
                'observation_indices of other parts.'
            )
        frozen = self.discriminator.to_numpy()
        return {
            'width': self.env_spec.observation_space.flat_dim,
            'indices': self.observation_indices,
            'moments': self.statistics.moments.get('observation'),
            'input_sizes': frozen.input_sizes,
            'layers': [vars(frozen.hidden), vars(frozen.output_layer)],
        }

    def actor(self) -> Actor:
        """Return the acting half, with a copy of the present built-in weights."""
        return SkillActor(self.inner.actor(), self.skills_num, self.noise_size)
