"""PEARL's policy, which acts on a belief about the task.

Axes: M tasks, N transitions, C the width of a transition, Z latent.
"""

from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from metarl_tf import seeding
from metarl_tf.actors.belief import BeliefActor, ContextFormat, split_state, with_latent
from metarl_tf.core import checks, spaces
from metarl_tf.core.contracts import Transitions
from metarl_tf.core.specs import EnvSpec
from metarl_tf.embeddings import MLPEncoder
from metarl_tf.ops import beliefs
from metarl_tf.policies.bounded import TanhGaussianMLPPolicy
from metarl_tf.policies.conditioned import ConditionedPolicy, check_inner, check_latent_dim


@keras.saving.register_keras_serializable('metarl_tf')
class ContextConditionedPolicy(ConditionedPolicy):
    """Draws a latent for each episode from a product of Gaussians, one for each transition seen.

    A context is [M, N, C]. Each transition in it is a flat observation, a flat action, the reward,
    and then what the flags add. The state is [latent, whether the latent is drawn, summed
    evidence], so a blank state is the prior.

    Samplers and `load_agent` keep the belief themselves. To keep it by hand, use `reset_belief`,
    `update_context`, `infer_posterior` and `sample_from_belief`, around `get_action`.

    Args:
        latent_dim: Z.
        context_encoder: Maps C to 2Z, or to Z without the bottleneck.
        policy: Acts on [observation, latent].
        use_information_bottleneck: If false, the latent is the mean encoding, with no noise.
        use_next_obs: Whether transitions hold the next observation.
        use_reward_change: Whether they end with the change in the reward since the step before.
        use_zero_rewards: If false, a transition whose reward is zero leaves the belief as it is.
        use_reward: If false, transitions hold no reward, so the two flags above cannot apply.
        env_spec: The env's spec. By default, flat observations of the width that `policy` implies.
        name: The Keras model's name.
    """

    saved = ('inner', 'context_encoder', 'statistics')

    def __init__(
        self,
        latent_dim: int,
        context_encoder: MLPEncoder,
        policy: TanhGaussianMLPPolicy,
        use_information_bottleneck: bool = True,
        use_next_obs: bool = False,
        *,
        use_reward_change: bool = False,
        use_zero_rewards: bool = True,
        use_reward: bool = True,
        env_spec: Any = None,
        name: str | None = None,
    ) -> None:
        latent_dim = check_latent_dim(latent_dim)
        inner_spec = check_inner('policy', policy).env_spec
        if env_spec is None:
            width = max(inner_spec.observation_space.flat_dim - latent_dim, 1)
            env_spec = EnvSpec(spaces.Box(-np.inf, np.inf, (width,)), inner_spec.action_space)
        super().__init__(env_spec, policy, latent_dim, name)
        if not isinstance(context_encoder, MLPEncoder):
            raise TypeError(f'context_encoder must be an MLPEncoder, but got {context_encoder!r}.')
        self.probabilistic = bool(use_information_bottleneck)
        self.use_zero_rewards = bool(use_zero_rewards)
        self._format = ContextFormat(
            self.env_spec,
            use_next_obs=bool(use_next_obs),
            use_reward_change=bool(use_reward_change),
            use_zero_rewards=self.use_zero_rewards,
            use_reward=bool(use_reward),
        )
        expected = self._format.width, beliefs.encoding_size(latent_dim, self.probabilistic)
        given = context_encoder.input_dim, context_encoder.output_dim
        if given != expected:
            raise ValueError(
                f'context_encoder must map {expected[0]} inputs to {expected[1]} outputs, but maps '
                f'{given[0]} to {given[1]}.'
            )
        self.context_encoder = context_encoder
        self.reset_belief()

    @property
    def state_size(self) -> int:
        """H, which is 3Z + 1."""
        return 3 * self.latent_dim + 1

    @property
    def context(self) -> np.ndarray | None:
        """[1, N, C]: what `update_context` has been given since `reset_belief`, if anything."""
        return np.array(self._by_hand.context)[None] if self._by_hand.context else None

    @property
    def belief_state(self) -> np.ndarray:
        """[M, H]: the belief that is kept by hand, as an actor's state."""
        return self._by_hand.state

    @property
    def z(self) -> np.ndarray:
        """[M, Z]: the latents that `get_action` and `get_actions` act on. They may be set."""
        return self.belief_state[:, : self.latent_dim].copy()

    @z.setter
    def z(self, latents: Any) -> None:
        self.belief_state[:, : self.latent_dim] = latents

    @property
    def z_means(self) -> np.ndarray:
        """[M, Z]: the means of the belief that is kept by hand."""
        return self._posterior()[0]

    @property
    def z_vars(self) -> np.ndarray:
        """[M, Z]: its variances."""
        return self._posterior()[1]

    def reset_belief(self, num_tasks: int = 1) -> None:
        """Forget the context, and draw a latent for each task from the prior."""
        checks.count('num_tasks', num_tasks, maximum=checks.MAX_TASKS)
        self._by_hand.context = []
        self._by_hand.reward = None
        self._by_hand.state = np.zeros((num_tasks, self.state_size), np.float32)
        self.sample_from_belief()

    def update_context(self, timestep: Any) -> None:
        """Add a `TimeStep` to the context. The belief changes only with `infer_posterior`."""
        seen = [timestep.observation, timestep.next_observation]
        before, after = spaces.network_input(self.env_spec.observation_space, seen)
        action = spaces.network_input(self.env_spec.action_space, [timestep.action])[0]
        by_hand = self._by_hand
        reward = np.float32(timestep.reward)
        starts_episode = timestep.first or by_hand.reward is None
        change = np.float32(0) if starts_episode else reward - by_hand.reward
        by_hand.reward = None if timestep.last else reward
        step = Transitions(before, action, reward, after, change)
        by_hand.context.append(self.transitions(step, np))

    def infer_posterior(self, context: Any = None) -> None:
        """Infer the belief from a context, by default `self.context`, and draw new latents."""
        context = self.context if context is None else np.asarray(context, np.float32)
        width = self.context_encoder.input_dim
        if context is None or context.ndim != 3 or context.shape[2] != width:
            given = 'there is none' if context is None else f'got {context.shape}'
            raise ValueError(f'A context must have the shape (tasks, steps, {width}), but {given}.')
        self._by_hand.state = self.states_after(context)
        self.sample_from_belief()

    def sample_from_belief(self) -> None:
        """Draw the latents anew."""
        state = self.belief_state
        rng = np.random.default_rng(seeding.next_seed('latents'))
        state[:, self.latent_dim] = 0
        noise = rng.standard_normal((len(state), self.latent_dim), np.float32)
        self._by_hand.state = with_latent(state, noise, self.probabilistic)

    def compute_kl_div(self) -> float:
        """Return the KL divergence of the belief from the prior, summed over the tasks."""
        return float(beliefs.kl_from_prior(self.z_means, self.z_vars, np).sum())

    def reset(self, do_resets: Sequence[bool] | None = None) -> None:
        """Do nothing, since the belief outlasts an episode. To clear it, use `reset_belief`."""

    def transitions(self, steps: Transitions, xp: Any = keras.ops) -> Any:
        """Return steps as they lie in a context, [..., C]."""
        return self._format.join(steps, xp)

    def fit_scales(self, context: np.ndarray, share: float) -> None:
        """Have an encoder that scales its inputs learn their sizes from a context."""
        self.context_encoder.fit_scales(self._format.inputs(context, np), share)

    def posterior(self, context: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """Return the [M, Z] means and variances that a context leads to."""
        evidence = self._format.evidence(
            self.context_encoder, context, self.probabilistic, keras.ops
        )
        return beliefs.posterior(tf.reduce_sum(evidence, 1), self.probabilistic, keras.ops)

    def states_after(self, context: np.ndarray) -> np.ndarray:
        """Return [M, H]: the states of actors that have seen a context and drawn no latent yet."""
        actor = self.actor()
        return actor.absorb(actor.initial_state(len(context)), context)

    def actor(self) -> BeliefActor:
        """Return the acting half, with a copy of the present built-in weights."""
        return BeliefActor(
            inner=self.inner.actor(),
            encoder=self.context_encoder.to_numpy(),
            format=self._format,
            probabilistic=self.probabilistic,
            state_size=self.state_size,
            noise_size=self.noise_size,
        )

    def _posterior(self) -> tuple[np.ndarray, np.ndarray]:
        _, _, evidence = split_state(self.belief_state)
        return beliefs.posterior(evidence, self.probabilistic, np)
