"""What all policies share."""

from collections.abc import Sequence
from typing import Any, ClassVar, Self

import numpy as np
import tensorflow as tf

from metarl_tf import seeding
from metarl_tf.actors.heads import Parameters
from metarl_tf.actors.network import NetworkActor
from metarl_tf.core import spaces, trees
from metarl_tf.core.contracts import Actor, actor_of
from metarl_tf.core.moments import Statistics
from metarl_tf.core.specs import EnvSpec, as_env_spec
from metarl_tf.memories import Transformer
from metarl_tf.networks.body import Body, build_body
from metarl_tf.networks.mlp import MLP
from metarl_tf.networks.model import Model, inline
from metarl_tf.saving.codec import Decoder
from metarl_tf.transforms.meaning import check_weights_fit

MOST_RECORDED = 4096
"""A state that is wider than this is too large for a batch to keep at every step."""


class Policy(Model):
    """A Keras model: a body that computes features, and a head that gives a distribution.

    Axes: B envs or steps, N sequences, T time, O flat observation, H state.

    Attributes:
        env_spec: The spaces that it was built for.
        body: Maps observations and state to features and state.
        head: Maps features to the parameters of a distribution.
        statistics: What `normalize` has learned while this policy trained.
        trained_under: The transforms of the env that it was last set up to train on, if known.
            Set it to None to train on an env whose numbers mean something else.
        trained_on: The spaces beneath those transforms, if known.
        num_tasks: How many tasks or skills its actor can be told to take.
        needs_task: Whether it must be told one, because its blank state means nothing.
    """

    saved: ClassVar[tuple[str, ...]] = ('body', 'head', 'statistics')
    remembers = ('trained_under', 'trained_on')
    trained_under: str | None = None
    trained_on: EnvSpec | None = None
    body: Body
    head: Any
    num_tasks = 0
    needs_task = False
    observation_space = property(lambda self: self.env_spec.observation_space)
    action_space = property(lambda self: self.env_spec.action_space)

    def __init__(self, env_spec: Any, name: str | None = None) -> None:
        super().__init__(name)
        self.env_spec = as_env_spec(env_spec)
        self.record(env_spec=self.env_spec)
        self.statistics = Statistics()
        self._by_hand = _ByHand()

    @property
    def state_size(self) -> int:
        """H, which is 0 for a policy with no memory."""
        return self.body.state_size

    @property
    def noise_size(self) -> int:
        """The width of one step's noise."""
        return self.head.noise_size

    def call(self, observations: tf.Tensor, state: Any = None) -> tuple[Parameters, tf.Tensor]:
        """Return the distribution's parameters and the last state.

        Args:
            observations: One step, [B, O], or sequences, [N, T, O].
            state: [B, H] or [N, H]. By default it is blank.
        """
        if state is None:
            state = tf.zeros((tf.shape(observations)[0], self.state_size))
        features, state = self.body(observations, state)
        return self.head(features), state

    def distribution(self, observations: Any, state: Any = None) -> Any:
        """Return the actions' TensorFlow Probability distribution. Arguments are as for `call`."""
        return self.head.distribution(self(observations, state)[0])

    def actor(self) -> Actor:
        """Return the acting half, with a copy of the present built-in weights."""
        has_cache = self.state_size > MOST_RECORDED or isinstance(self.body.memory, Transformer)
        return NetworkActor(
            body=self.body.to_numpy(),
            head=self.head.to_numpy(),
            state_size=self.state_size,
            noise_size=self.noise_size,
            records_state=not has_cache,
            memory_start=self.body.input_size + 1 if self.body.use_changes else 0,
        )

    def adapted(self, state: trees.Tree) -> 'Policy':
        """Return the model that acts in an agent's `state`: itself, unless its weights adapt."""
        return self

    def reset(self, do_resets: Sequence[bool] | None = None) -> None:
        """Clear the memory that `get_action` and `get_actions` keep, for all envs or for some."""
        state = self._by_hand.state
        if do_resets is None or state is None or len(state) != len(do_resets):
            self._by_hand.state = None
        else:
            self._by_hand.state = np.where(np.asarray(do_resets, bool)[:, None], 0, state)

    def get_action(self, observation: Any) -> tuple[Any, Parameters]:
        """Sample one action, within bounds, and return it with its distribution's parameters."""
        actions, parameters = self.get_actions([observation])
        return actions[0], trees.take(parameters, 0)

    def get_actions(self, observations: Any) -> tuple[np.ndarray, Parameters]:
        """Sample an action for each of B envs. For speed, use a sampler or `load_agent`."""
        inputs = spaces.network_input(self.env_spec.observation_space, observations)
        width = self.env_spec.observation_space.flat_dim
        if inputs.shape[1] != width:
            raise ValueError(
                f'The policy takes observations of {width} numbers, but got {inputs.shape[1]}.'
            )
        actor = actor_of(self)
        by_hand = self._by_hand
        if by_hand.state is None or not self.state_size:
            by_hand.state = np.zeros((len(inputs), self.state_size), np.float32)
        if len(by_hand.state) != len(inputs):
            raise ValueError(
                f'The policy remembers {len(by_hand.state)} envs, but got {len(inputs)} '
                'observations. Call reset() first.'
            )
        noise = actor.draw_noise(actor.noise_source(seeding.next_seed('actions')), len(inputs))
        actions, by_hand.state, parameters = actor.step(inputs, by_hand.state, noise)
        space = self.env_spec.action_space
        return spaces.values_of(space, spaces.clip(space, actions)), parameters

    def get_config(self) -> dict[str, Any]:
        """Describe the model for a `.keras` file."""
        return super().get_config() | inline({'moments': self.statistics.moments})

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        """Invert `get_config`."""
        policy = super().from_config(config)
        policy.statistics.moments = Decoder(config)['moments']
        return policy

    def _take_remembered(self, remembered: dict[str, Any]) -> None:
        """Take what some weights were trained on, unless this policy is set up on another env."""
        if remembered.get('trained_under') is not None:
            check_weights_fit(self, remembered['trained_under'], remembered['trained_on'])
            super()._take_remembered(remembered)

    def _action_space(self, kind: Any, alternative: str) -> Any:
        """Return the action space, which must be of the given kind."""
        space = self.env_spec.action_space
        fits = spaces.is_float_box(space) if kind is spaces.Box else isinstance(space, kind)
        if fits:
            return space
        raise ValueError(
            f'{type(self).__name__} needs {"a float Box" if kind is spaces.Box else "Discrete"} '
            f'actions, but env_spec has {space}. {alternative}'
        )

    def _build_feedforward(
        self, trunk: Any, hidden_sizes: Sequence[int], layers: dict[str, Any], latent_dim: int = 0
    ) -> MLP:
        """Build a body with no memory and all the hidden layers. Return the head's empty MLP."""
        sizes = self._sizes('hidden_sizes', hidden_sizes)
        self.body = build_body(self.env_spec, trunk, sizes, layers, latent_dim=latent_dim)
        return MLP(self.body.output_size, ())


class _ByHand:
    """The memory behind `get_action`, kept where Keras does not track it.

    Attributes:
        state: The actor's state.
        context: For PEARL's policy, the transitions that `update_context` has been given.
        reward: The last of their rewards, if its episode goes on.
    """

    state: Any = None
    context: list[np.ndarray]
    reward: Any
