"""The policy of task embedding, which acts on a latent that stands for its task.

Axes: B envs, M tasks, Z latent.
"""

from typing import Any

import keras
import numpy as np

from metarl_tf.actors.heads import Parameters
from metarl_tf.actors.latent import EmbeddingActor
from metarl_tf.core import checks, spaces
from metarl_tf.embeddings import GaussianMLPEmbedding
from metarl_tf.policies.conditioned import ConditionedPolicy, augment
from metarl_tf.policies.gaussian import GaussianMLPPolicy


@keras.saving.register_keras_serializable('metarl_tf')
class GaussianMLPTaskEmbeddingPolicy(ConditionedPolicy):
    """A Gaussian policy on [observation, latent]. Each episode draws a latent for its task.

    The state is [latent, deviation]. A step adds noise of that deviation to the latent and then
    zeroes it, so the latent is drawn once.

    Args:
        env_spec: An `EnvSpec` or an env, with a float Box of actions.
        encoder: Maps a task's one-hot code to a Gaussian over latents.
        name: The Keras model's name.
        **kwargs: The arguments of `GaussianMLPPolicy`.
    """

    saved = ('inner', 'encoder', 'statistics')
    needs_task = True

    def __init__(
        self,
        env_spec: Any,
        encoder: GaussianMLPEmbedding,
        *,
        name: str | None = None,
        **kwargs: Any,
    ) -> None:
        if not isinstance(encoder, GaussianMLPEmbedding):
            raise TypeError(f'encoder must be a GaussianMLPEmbedding, but got {encoder!r}.')
        inner = GaussianMLPPolicy(augment(env_spec, encoder.output_dim), **kwargs)
        self.stand_for(inner)
        super().__init__(env_spec, inner, encoder.output_dim, name)
        self.encoder = encoder
        self.num_tasks = encoder.input_dim

    @property
    def state_size(self) -> int:
        """H, which is 2Z."""
        return 2 * self.latent_dim

    @property
    def task_space(self) -> spaces.Space:
        """The space of the tasks' one-hot codes."""
        return self.encoder.spec.input_space

    @property
    def latent_space(self) -> spaces.Space:
        """The space of the latents."""
        return self.encoder.spec.output_space

    @property
    def augmented_observation_space(self) -> spaces.Box:
        """The space of what `get_action` takes: a flat observation, and then a task's code."""
        width = self.env_spec.observation_space.flat_dim + self.num_tasks
        return spaces.Box(-np.inf, np.inf, (width,))

    def embeddings(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the [M, Z] means and deviations of the tasks' latents."""
        codes = np.eye(self.num_tasks, dtype=np.float32)
        parameters = self.encoder.head.to_numpy()(codes)
        return parameters['mean'], np.exp(parameters['log_std'])

    def actor(self) -> EmbeddingActor:
        """Return the acting half, with a copy of the present built-in weights."""
        return EmbeddingActor(
            inner=self.inner.actor(),
            task_states=np.concatenate(self.embeddings(), 1),
            state_size=self.state_size,
            noise_size=self.noise_size,
        )

    def get_latent(self, task_id: Any) -> tuple[np.ndarray, Parameters]:
        """Sample a latent for a task's number or code, and return its `mean` and `log_std` too."""
        return self.encoder.get_latent(self._code(task_id))

    def get_action(self, observation: Any) -> tuple[Any, Parameters]:
        """Sample an action for [flat observation, task's code], on a newly drawn latent."""
        return super().get_action(observation)

    def get_actions(self, observations: Any) -> tuple[np.ndarray, Parameters]:
        """Do as `get_action` does, for each of B envs."""
        flat, codes = zip(*map(self.split_augmented_observation, observations), strict=True)
        return self._act(np.array(flat), self.encoder.get_latents(codes)[0])

    def get_action_given_task(self, observation: Any, task_id: Any) -> tuple[Any, Parameters]:
        """Sample an action for a task's number or code, on a newly drawn latent."""
        return self.get_action_given_latent(observation, self.get_latent(task_id)[0])

    def get_actions_given_tasks(self, observations: Any, task_ids: Any) -> tuple[Any, Parameters]:
        """Do as `get_action_given_task` does, for each of B envs."""
        latents, _ = self.encoder.get_latents([self._code(task) for task in task_ids])
        return self.get_actions_given_latents(observations, latents)

    def get_action_given_latent(self, observation: Any, latent: Any) -> tuple[Any, Parameters]:
        """Sample an action on a latent."""
        actions, parameters = self.get_actions_given_latents([observation], [latent])
        return actions[0], {key: value[0] for key, value in parameters.items()}

    def get_actions_given_latents(self, observations: Any, latents: Any) -> tuple[Any, Parameters]:
        """Do as `get_action_given_latent` does, for each of B envs."""
        flat = spaces.network_input(self.env_spec.observation_space, observations)
        return self._act(flat, np.asarray(latents))

    def split_augmented_observation(self, collated: Any) -> tuple[np.ndarray, np.ndarray]:
        """Return the flat observation and the task's code in what `get_action` takes."""
        collated = np.ravel(collated)
        space = self.augmented_observation_space
        if collated.shape != space.shape:
            raise ValueError(
                f"Expected {space.flat_dim} numbers, an observation and then its task's code, but "
                f'got {len(collated)}. Or use get_action_given_task.'
            )
        return collated[: -self.num_tasks], collated[-self.num_tasks :]

    def _act(self, flat: np.ndarray, latents: np.ndarray) -> tuple[np.ndarray, Parameters]:
        return self.inner.get_actions(np.concatenate([flat, latents], 1))

    def _code(self, task: Any) -> np.ndarray:
        if np.ndim(task):
            return task
        return np.eye(self.num_tasks)[checks.count('The task', task, 0, self.num_tasks - 1)]
