"""The policies of PPO, TRPO and RL2, which take their head from the action space."""

from collections.abc import Sequence
from typing import Any

import keras

from metarl_tf.core import checks, spaces
from metarl_tf.core.room import check_weights
from metarl_tf.memories.adapters import KerasCell
from metarl_tf.memories.choosing import build_memory, describe_memory, read_memory
from metarl_tf.memories.recurrent import DEFAULT_UNITS, GRU
from metarl_tf.networks.body import build_body
from metarl_tf.networks.heads import SquashedHead, head_for
from metarl_tf.networks.mlp import MAX_WIDTH, MLP
from metarl_tf.policies.bounded import MAX_SQUASHED_STD, check_bounded
from metarl_tf.policies.policy import Policy

_GAUSSIAN_DEFAULTS = {
    'output_nonlinearity': 'linear',
    'learn_std': True,
    'std_share_network': False,
    'init_std': 0.6,
    'min_std': 1e-6,
    'max_std': None,
}


class _Stochastic(Policy):
    """A subclass may allow only one kind of actions, and say what to use for the others."""

    fixed_head: tuple[Any, str] | None = None

    def _build_head(
        self, hidden: MLP, w_init: Any, b_init: Any, *, squash: bool = False, **settings: Any
    ) -> None:
        """Make the head. `settings` are those of `_GAUSSIAN_DEFAULTS`."""
        space = self._action_space(*self.fixed_head) if self.fixed_head else self.action_space
        name = 'output_nonlinearity'
        settings[name] = self._activation(name, settings[name])
        changed = [name for name, usual in _GAUSSIAN_DEFAULTS.items() if settings[name] != usual]
        if changed and not any(map(spaces.is_float_box, spaces.leaves(space).values())):
            raise ValueError(f'{changed[0]} is for continuous actions, but these are {space}.')
        inits = {'output_w_init': w_init, 'output_b_init': b_init}
        if squash:
            check_bounded(self, self._action_space(spaces.Box, 'Leave out squash.'))
            settings['max_std'] = settings['max_std'] or MAX_SQUASHED_STD
            self.head = SquashedHead(space, hidden, **settings | inits)
        else:
            self.head = head_for(space, hidden, settings, **inits)


@keras.saving.register_keras_serializable('metarl_tf')
class MLPPolicy(_Stochastic):
    """A policy with no memory.

    A float Box of actions gets a Gaussian, and each discrete choice a softmax. The parts of a Dict
    or a Tuple are drawn independently. Deviations are fractions of half the width of their Box, or
    in the env's units where it has no bounds.

    Args:
        env_spec: An `EnvSpec` or an env.
        hidden_sizes: The widths of the hidden layers.
        hidden_nonlinearity: Their activation: a name, or a function such as `tf.nn.relu`.
        hidden_w_init: A Keras initialiser, or its name, for their kernels.
        hidden_b_init: The same for their biases.
        layer_normalization: Normalise each hidden layer before its activation.
        output_nonlinearity: The activation of a Gaussian's mean. With 'tanh' it spans its Box.
        output_w_init: The initialiser of the last kernel. By default it is close to zero.
        output_b_init: The initialiser of the last bias.
        learn_std: Learn the standard deviation.
        std_share_network: Make the deviation depend on the last hidden layer.
        init_std: The deviation at the start.
        min_std: The smallest deviation.
        max_std: The largest deviation.
        trunk: What encodes each observation before the hidden layers: a Keras model; 'pictures',
            for a small convolutional network on each picture that there is; or None.
        latent_dim: The observation ends with this many numbers that stand for the task. Their
            products with the rest of it join the last hidden layer's outputs.
        name: The Keras model's name.
    """

    def __init__(
        self,
        env_spec: Any,
        *,
        hidden_sizes: Sequence[int] = (64, 64),
        hidden_nonlinearity: Any = 'tanh',
        hidden_w_init: Any = 'glorot_uniform',
        hidden_b_init: Any = 'zeros',
        layer_normalization: bool = False,
        output_nonlinearity: Any = None,
        output_w_init: Any = None,
        output_b_init: Any = 'zeros',
        learn_std: bool = True,
        std_share_network: bool = False,
        init_std: float = 0.6,
        min_std: float | None = 1e-6,
        max_std: float | None = None,
        trunk: keras.Layer | str | None = 'pictures',
        latent_dim: int = 0,
        name: str | None = None,
    ) -> None:
        super().__init__(env_spec, name)
        layers = self._layer_args(
            hidden_nonlinearity, hidden_w_init, hidden_b_init, layer_normalization
        )
        hidden = self._build_feedforward(trunk, hidden_sizes, layers, latent_dim)
        self._build_head(
            hidden,
            output_w_init,
            output_b_init,
            output_nonlinearity=output_nonlinearity,
            learn_std=learn_std,
            std_share_network=std_share_network,
            init_std=init_std,
            min_std=min_std,
            max_std=max_std,
        )


@keras.saving.register_keras_serializable('metarl_tf')
class RecurrentPolicy(_Stochastic):
    """A policy with memory.

    observation -> trunk -> encoder -> memory -> readout -> hidden layers -> distribution

    `encoder_sizes=(), head_sizes=()` gives garage's bare GRU, which is faster and adapts worse.
    The arguments that are not listed here are those of `MLPPolicy`; its `hidden_*` arguments apply
    to the dense layers, and its initialisers to the default GRU's input too.

    Args:
        memory: A `GRU`, an `LSTM`, a `Transformer`, or a `Memory` of your own. A built-in one may
            be text, such as 'lstm' or 'Transformer(window=32)'. By default it is a GRU.
        hidden_dim: The width of the default GRU; 64 by default.
        encoder_sizes: The widths of the layers before the memory.
        embed_apart: Under `RL2Env`, give half of each of those to the observation alone, a quarter
            to the previous action, and a quarter to the reward and the end flag.
        use_changes: Show the encoder how much each input has changed since the step before. A
            memory is slow to learn that from its inputs, where the changes are small. Under
            `RL2Env`, 'effects' shows only those of the observation and the reward in an episode.
        readout: 'product', which lets the memory multiply the inputs; or a Keras layer,
            `call(memory, inputs) -> features`, such as a `Readout`. It gets the memory's output
            and what the encoder got, with a row for each step. With none, the hidden layers read
            the memory's output and the encoder's, side by side.
        head_sizes: The widths of those hidden layers. With (), the distribution reads the readout's
            features, or else the memory's output alone.
        squash: Take the tanh of the Gaussian, and stretch that over the Box, as `RL2SAC` needs.
            `max_std` is then e squared by default.
        recurrent_w_init: The initialiser of the default GRU's recurrent kernel; else orthogonal.
        state_include_action: Must be False. `RL2Env` supplies the previous action.
        cell: Any Keras RNN cell, to use as the memory.
    """

    def __init__(
        self,
        env_spec: Any,
        *,
        memory: Any = None,
        hidden_dim: int | None = None,
        encoder_sizes: Sequence[int] = (64,),
        embed_apart: bool = False,
        use_changes: bool | str = False,
        readout: keras.Layer | str | None = None,
        head_sizes: Sequence[int] = (64,),
        squash: bool = False,
        hidden_nonlinearity: Any = 'relu',
        hidden_w_init: Any = 'glorot_uniform',
        hidden_b_init: Any = 'zeros',
        recurrent_w_init: Any = None,
        layer_normalization: bool = False,
        output_nonlinearity: Any = None,
        output_w_init: Any = None,
        output_b_init: Any = 'zeros',
        learn_std: bool = True,
        std_share_network: bool = False,
        init_std: float = 0.6,
        min_std: float | None = 1e-6,
        max_std: float | None = None,
        state_include_action: bool = False,
        trunk: keras.Layer | str | None = 'pictures',
        cell: keras.Layer | None = None,
        name: str | None = None,
    ) -> None:
        super().__init__(env_spec, name)
        if state_include_action:
            raise ValueError(
                'state_include_action must be False: wrap the env in RL2Env instead, which gives '
                'the policy its previous action, and the reward too.'
            )
        of_gru = hidden_dim is not None or recurrent_w_init is not None
        if of_gru + (cell is not None) + (memory is not None) > 1:
            raise ValueError(
                'Give one of memory, cell, and the settings of the default GRU, which are '
                'hidden_dim and recurrent_w_init.'
            )
        if memory is not None:
            memory = read_memory(memory)
            self.record(memory=describe_memory(memory))
        elif cell is None:
            memory = GRU(
                checks.optional_count('hidden_dim', hidden_dim, MAX_WIDTH) or DEFAULT_UNITS
            )
            check_weights(f'A GRU with hidden_dim={memory.units:,}', 3 * memory.units**2)
            memory.initializers = hidden_w_init, recurrent_w_init or 'orthogonal', hidden_b_init
            self.record(hidden_dim=memory.units)
        layers = self._layer_args(
            hidden_nonlinearity, hidden_w_init, hidden_b_init, layer_normalization
        )
        head_sizes = self._sizes('head_sizes', head_sizes)
        self.body = build_body(
            self.env_spec,
            trunk,
            self._sizes('encoder_sizes', encoder_sizes),
            layers,
            lambda size: build_memory(memory, size) if cell is None else KerasCell(size, cell),
            readout=readout,
            skip=bool(head_sizes),
            apart=embed_apart,
            use_changes=use_changes,
        )
        hidden = MLP(self.body.output_size, head_sizes, **layers)
        self._build_head(
            hidden,
            output_w_init,
            output_b_init,
            squash=squash,
            output_nonlinearity=output_nonlinearity,
            learn_std=learn_std,
            std_share_network=std_share_network,
            init_std=init_std,
            min_std=min_std,
            max_std=max_std,
        )
