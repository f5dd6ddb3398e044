"""The part of a policy that turns observations and memory into features."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from metarl_tf.actors.layers import BodyStep, NumpyBody, with_changes
from metarl_tf.core.pictures import pictures_in
from metarl_tf.core.runtime import compile_function
from metarl_tf.core.spaces import Box
from metarl_tf.core.specs import EnvSpec
from metarl_tf.networks.mlp import MLP, SplitMLP
from metarl_tf.networks.pictures import PictureEncoder
from metarl_tf.networks.settings import fingerprint


class Trunk(keras.layers.Layer):
    """A user's Keras model, applied to each step's observation.

    The model gets observations in the input shape that it declares, or else in their space's
    shape. Under `RL2Env` it may declare the shape of the env's own observation, an image say; the
    previous action, reward and end flag then go around it.
    """

    saved = ('model',)

    def __init__(self, spec: EnvSpec, model: keras.Layer) -> None:
        super().__init__()
        if not isinstance(model, keras.Layer):
            raise TypeError(f"trunk must be a Keras model, 'pictures' or None, but got {model!r}.")
        space, self.model = spec.observation_space, model
        declared = getattr(model, 'input_shape', None) or (None, None)
        own = space.shape if isinstance(space, Box) else (space.flat_dim,)
        self.shape: tuple[Any, ...] = tuple(own if None in declared[1:] else declared[1:])
        self.size = math.prod(self.shape)
        if space.flat_dim - self.size not in (0, spec.action_space.flat_dim + 2):
            raise ValueError(
                f'trunk takes inputs of shape {self.shape}, but observations have shape {own}.'
            )
        self.output_size = int(self.call(tf.zeros((1, space.flat_dim))).shape[-1])
        self._added_losses = any(layer._losses for layer in model._flatten_layers())
        self.built = True

    @property
    def adds_losses(self) -> bool:
        """Whether the model calls `add_loss`, or has an activity regulariser by now."""
        layers = self.model._flatten_layers()
        return self._added_losses or any(layer.activity_regularizer for layer in layers)

    def call(self, observations: tf.Tensor) -> tf.Tensor:
        """Map [..., O] to [..., output_size]."""
        encoded = self.model(tf.reshape(observations[..., : self.size], (-1, *self.shape)))
        shape = tf.concat([tf.shape(observations)[:-1], [math.prod(encoded.shape[1:])]], 0)
        encoded = tf.reshape(tf.cast(encoded, tf.float32), shape)
        return tf.concat([encoded, observations[..., self.size :]], -1)

    def example(self) -> tf.Tensor:
        """Return its output for some zeros."""
        return self.call(tf.zeros((2, self.size)))


def build_trunk(spec: EnvSpec, trunk: Any) -> Trunk | PictureEncoder | None:
    """Return the layer that a `trunk=` argument stands for."""
    space = spec.observation_space
    if isinstance(trunk, str) and trunk == 'pictures':
        return PictureEncoder(space.flat_dim, found) if (found := pictures_in(space)) else None
    return None if trunk is None else Trunk(spec, trunk)


def activity_penalty(trunk: Any, observations: Any, mask: Any = None) -> Any:
    """Return the losses that a trunk adds when it is called, on the steps that are not padding."""
    if trunk is None or not trunk.adds_losses:
        return 0
    observations = tf.concat(observations, -1) if isinstance(observations, tuple) else observations
    with keras.StatelessScope(collect_losses=True) as scope:
        trunk.call(observations if mask is None else tf.boolean_mask(observations, mask > 0))
    return sum(tf.cast(tf.reduce_sum(loss), tf.float32) for loss in scope.losses)


class Body(keras.layers.Layer):
    """observation -> trunk -> encoder -> memory -> features. The trunk and memory are optional.

    Args:
        input_size: O.
        trunk: What `build_trunk` returns.
        encoder: Built-in layers.
        memory: A `FlatMemory`.
        skip: Make the features [memory's output, encoder's output], not the first alone.
        use_changes: Give the encoder each input's last change too. The state then starts with the
            inputs of the step before.
    """

    saved = ('trunk', 'encoder', 'memory')

    def __init__(
        self,
        input_size: int,
        trunk: Trunk | PictureEncoder | None,
        encoder: MLP | SplitMLP,
        memory: Any = None,
        skip: bool = False,
        use_changes: bool = False,
    ) -> None:
        super().__init__()
        self.input_size, self.skip = input_size, skip
        self.trunk, self.encoder, self.memory = trunk, encoder, memory
        self.use_changes, self._last_size = use_changes, use_changes * (input_size + 1)
        self.state_size = 0 if memory is None else self._last_size + memory.state_size
        self.output_size = (memory or encoder).output_size + skip * encoder.output_size
        self.is_builtin = all(x is None or hasattr(x, 'to_numpy') for x in (trunk, memory))
        self._traced_step: Any = None
        self.built = True

    def call(self, observations: Any, state: Any = None) -> tuple[tf.Tensor, tf.Tensor]:
        """Return the features and last state.

        Args:
            observations: One step, [B, O], or sequences, [N, T, O]. Or a tuple of their first
                entries, which may be packed pictures, and the rest.
            state: [B, H] or [N, H]. None, or one of no width, stands for a blank one.
        """
        state = tf.zeros((1, 0)) if state is None else state
        parts = observations if isinstance(observations, tuple) else (observations,)
        if not isinstance(self.trunk, PictureEncoder):
            parts = (tf.concat(parts, -1),)
        if self.use_changes:
            parts, last, state = self._with_changes(parts[0], state)
        encoded = self.encoder(parts[0] if self.trunk is None else self.trunk(*parts))
        if self.memory is None:
            return encoded, state
        is_step = len(encoded.shape) == 2
        remembered, state = self.memory(
            encoded[:, None] if is_step else encoded, None if state.shape[1] == 0 else state
        )
        remembered = remembered[:, 0] if is_step else remembered
        state = tf.concat([last, state], 1) if self.use_changes else state
        return tf.concat([remembered, encoded], -1) if self.skip else remembered, state

    def to_numpy(self) -> BodyStep:
        """Return one step as a function of arrays: NumPy if all parts are built in."""
        if self.is_builtin:
            memory = None if self.memory is None else self.memory.to_numpy()
            encoder = self.encoder.to_numpy()
            first = self.trunk.to_numpy(encoder) if self.trunk else encoder
            return NumpyBody(first, memory, self.skip, self.use_changes)
        key = fingerprint(self._flatten_layers())
        if self._traced_step is None or self._traced_step.key != key:
            specs = [tf.TensorSpec((None, size)) for size in (self.input_size, self.state_size)]
            self._traced_step = _TracedStep(
                compile_function(self.call, xla=False).get_concrete_function(*specs), key
            )
        return self._traced_step

    def _with_changes(self, inputs: tf.Tensor, state: tf.Tensor) -> tuple[Any, ...]:
        """Return the encoder's inputs, the state's new start, and the memory's state."""
        is_step, size = len(inputs.shape) == 2, self._last_size
        last = state[:, :size] if state.shape[1] else tf.zeros((keras.ops.shape(inputs)[0], size))
        pairs, marked = with_changes(inputs[:, None] if is_step else inputs, last, keras.ops)
        return (pairs[:, 0] if is_step else pairs,), marked[:, -1], state[:, size:]


def build_body(
    spec: EnvSpec,
    trunk: Any,
    sizes: tuple[int, ...],
    layers: dict[str, Any],
    build_memory: Callable[[int], Any] = lambda size: None,
    skip: bool = False,
    apart: bool = False,
    use_changes: bool = False,
) -> Body:
    """Return a body whose encoder has these `sizes`, and `layers` for its other arguments.

    With `apart`, a quarter of each layer is for RL2's previous action, and a quarter for its reward
    and end flag.
    """
    input_size, wrapped = spec.observation_space.flat_dim, build_trunk(spec, trunk)
    width = input_size if wrapped is None else wrapped.output_size
    if use_changes and wrapped is not None:
        raise ValueError('use_changes is for observations that have no trunk and no pictures.')
    times = 2 if use_changes else 1
    encoder = (
        _split_encoder(spec, width, times, sizes, layers)
        if apart
        else MLP(times * width, sizes, **layers)
    )
    memory = build_memory(encoder.output_size)
    return Body(input_size, wrapped, encoder, memory, skip, bool(use_changes))


def _split_encoder(
    spec: EnvSpec, width: int, times: int, sizes: tuple[int, ...], layers: dict[str, Any]
) -> SplitMLP:
    acted = spec.action_space.flat_dim
    if width <= acted + 2 or min(sizes, default=0) < 4:
        raise ValueError(
            'embed_apart needs an env that is wrapped in RL2Env, and encoder_sizes of 4 or more, '
            f'but got {spec.observation_space.flat_dim} inputs and {sizes}.'
        )
    inputs = [times * size for size in (width - acted - 2, acted, 2)]
    quarters = [size // 4 for size in sizes]
    shares = [size - size // 4 * 2 for size in sizes], quarters, quarters
    return SplitMLP(inputs, [MLP(*pair, **layers) for pair in zip(inputs, shares, strict=True)])


@dataclass(frozen=True)
class _TracedStep:
    function: Any
    key: int

    def __reduce__(self) -> Any:
        raise TypeError('A traced function cannot be pickled. Send its model instead.')

    def __call__(
        self, observations: np.ndarray, state: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        features, next_state = self.function(tf.constant(observations), tf.constant(state))
        return features.numpy(), next_state.numpy()
