"""The part of a policy that turns observations and memory into features."""

import contextlib
import inspect
import math
from collections.abc import Callable
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from metarl_tf.actors import layers as arithmetic
from metarl_tf.core.pictures import pictures_in
from metarl_tf.core.runtime import compile_function
from metarl_tf.core.spaces import Box
from metarl_tf.core.specs import EnvSpec
from metarl_tf.networks.layer import (
    TENSORS,
    Layer,
    NeedsTensorFlowError,
    check_forward,
    freeze,
)
from metarl_tf.networks.mlp import MLP, SplitMLP
from metarl_tf.networks.pictures import PictureEncoder
from metarl_tf.networks.products import LatentEncoder, ProductReadout
from metarl_tf.networks.settings import fingerprint
from metarl_tf.networks.tracing import Traced, traced, untraced

_OF_KERAS = ('training', 'mask', 'kwargs')
"""The parameters of a layer's `call` that are not its inputs."""


class Trunk(Layer):
    """A user's Keras model, applied to each step's observation.

    The model gets observations in the input shape that it declares, or else in their space's
    shape. Under `RL2Env` it may declare the shape of the env's own observation, an image say; the
    previous action, reward and end flag then go around it.
    """

    saved = ('model',)
    forward = arithmetic.trunk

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
        check_forward(self, space.flat_dim, name=type(model).__name__)

    @property
    def adds_losses(self) -> bool:
        """Whether the model calls `add_loss`, or has an activity regulariser by now."""
        layers = self.model._flatten_layers()
        return self._added_losses or any(layer.activity_regularizer for layer in layers)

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


class UsersReadout(Layer):
    """A user's Keras layer, `call(memory, inputs)`, which gets each step as a row of its own."""

    saved = ('layer',)

    def __init__(self, layer: Any, memory_size: int, input_size: int) -> None:
        super().__init__()
        if not (isinstance(layer, keras.Layer) and _takes_two_inputs(layer)):
            raise TypeError(
                "readout must be 'product', or an instance of a Keras layer with call(memory, "
                f'inputs), such as a subclass of metarl_tf.networks.Readout, but got {layer!r}.'
            )
        self.layer, self._sizes, name = layer, (memory_size, input_size), type(layer).__name__
        features = layer(tf.zeros((2, memory_size)), tf.zeros((2, input_size)))
        shape = tuple(features.shape) if tf.is_tensor(features) else None
        if not (shape and len(shape) == 2 and shape[0] == 2 and shape[1]):
            raise ValueError(
                f'The readout {name} must map rows of shape (2, {memory_size}) and '
                f'(2, {input_size}) to one tensor of shape (2, n), but gave '
                f'{shape or features!r:.100}.'
            )
        self.output_size, self.built = shape[1], True
        check_forward(self, memory_size, input_size, name=name)

    def call(self, memory: tf.Tensor, inputs: tf.Tensor) -> tf.Tensor:  # type: ignore[override]
        """Map [N, T, H] and [N, T, I] to [N, T, output_size]."""
        rows = (tf.reshape(x, (-1, x.shape[-1])) for x in (memory, inputs))
        features = tf.cast(self.layer(*rows), tf.float32)
        return tf.reshape(features, (*keras.ops.shape(memory)[:-1], self.output_size))

    def to_numpy(self) -> Any:
        """Return a `Frozen` copy of the user's layer."""
        return freeze(self.layer)

    def example(self) -> tf.Tensor:
        """Return its output for some zeros."""
        return self.call(*(tf.zeros((2, 3, size)) for size in self._sizes))


def _takes_two_inputs(layer: keras.Layer) -> bool:
    names = [name for name in inspect.signature(layer.call).parameters if name not in _OF_KERAS]
    return len(names) >= 2 or names == ['args']


class Body(Layer):
    """observation -> trunk -> encoder -> memory -> readout. Only the encoder is required.

    Args:
        input_size: O.
        trunk: What `build_trunk` returns.
        encoder: Built-in layers.
        memory: What `build_memory` returns.
        readout: Makes the features from the memory's output and the encoder's inputs.
        skip: With no readout, make the features [memory's output, encoder's output], and not the
            memory's output alone.
        use_changes: Give the encoder each input's last change too. The state then starts with the
            inputs of the step before.
        effects: Which of those changes to give, as `with_changes` takes it.

    Attributes:
        is_builtin: Whether the library computes all of its gradients, with no Keras layer of a
            user's that could hold a loop.
    """

    saved = ('trunk', 'encoder', 'memory', 'readout')
    forward = arithmetic.body

    def __init__(
        self,
        input_size: int,
        trunk: Trunk | PictureEncoder | None,
        encoder: MLP | SplitMLP | LatentEncoder,
        memory: Any,
        *,
        readout: ProductReadout | UsersReadout | None,
        skip: bool,
        use_changes: bool,
        effects: np.ndarray | None,
    ) -> None:
        super().__init__()
        self.input_size, self.skip, self.use_changes = input_size, skip, use_changes
        self.effects = effects
        self.trunk, self.encoder, self.memory, self.readout = trunk, encoder, memory, readout
        last_size = input_size + 1 if use_changes else 0
        self.state_size = 0 if memory is None else last_size + memory.state_size
        self.output_size = (readout or memory or encoder).output_size
        if skip and readout is None:
            self.output_size += encoder.output_size
        self.is_builtin = not any(hasattr(part, 'example') for part in (trunk, memory, readout))
        self._compiled_step: Any = None
        self.built = True

    def call(self, observations: Any, state: Any = None) -> tuple[tf.Tensor, tf.Tensor]:
        """Return the features and the last state. The arguments are those of `run`."""
        features, _, state = self.run(observations, state)
        return features, state

    def run(self, observations: Any, state: Any = None) -> tuple[tf.Tensor, Any, tf.Tensor]:
        """Return the features, the memory's output or None, and the last state.

        Args:
            observations: One step, [B, O], or sequences, [N, T, O]. Or a tuple of their first
                entries, which may be packed pictures, and the rest.
            state: [B, H] or [N, H]. None, or one of no width, stands for a blank one.
        """
        if isinstance(observations, tuple) and not isinstance(self.trunk, PictureEncoder):
            observations = tf.concat(observations, -1)
        if self.memory is None:
            return self.forward(observations, tf.zeros((1, 0)) if state is None else state, TENSORS)
        state = None if state is None or state.shape[1] == 0 else state
        if len(tf.nest.flatten(observations)[0].shape) > 2:
            return self.forward(observations, state, TENSORS)
        # A Keras memory takes only sequences.
        sequences = tf.nest.map_structure(lambda x: x[:, None], observations)
        features, remembered, state = self.forward(sequences, state, TENSORS)
        return features[:, 0], remembered[:, 0], state

    def to_numpy(self) -> Any:
        """Return a `Frozen` copy or, if a part needs TensorFlow, a stand-in for one."""
        with contextlib.suppress(NeedsTensorFlowError):
            return freeze(self)
        key = fingerprint(self._flatten_layers())
        if self._compiled_step is None or self._compiled_step.key != key:
            self._compiled_step = _CompiledStep(self, key)
        return self._compiled_step


def build_body(
    spec: EnvSpec,
    trunk: Any,
    sizes: tuple[int, ...],
    layers: dict[str, Any],
    build_memory: Callable[[int], Any] = lambda size: None,
    *,
    readout: Any = None,
    skip: bool = False,
    apart: bool = False,
    use_changes: bool | str = False,
    latent_dim: int = 0,
) -> Body:
    """Return a body whose encoder has these `sizes`, and `layers` for its other arguments.

    With `apart`, a quarter of each layer is for RL2's previous action, and a quarter for its reward
    and end flag. With a `latent_dim`, the encoder is a `LatentEncoder`.
    """
    input_size, wrapped = spec.observation_space.flat_dim, build_trunk(spec, trunk)
    width = input_size if wrapped is None else wrapped.output_size
    if use_changes not in (False, True, 'effects'):
        raise ValueError(f"use_changes must be True, False or 'effects', but got {use_changes!r}.")
    if use_changes and wrapped is not None:
        raise ValueError('use_changes is for observations that have no trunk and no pictures.')
    times = 2 if use_changes else 1
    encoder: MLP | SplitMLP | LatentEncoder
    if apart:
        encoder = _split_encoder(spec, width, times, sizes, layers)
    elif latent_dim:
        encoder = LatentEncoder(width, latent_dim, sizes, layers)
    else:
        encoder = MLP(times * width, sizes, **layers)
    memory = build_memory(encoder.output_size)
    if isinstance(readout, str) and readout == 'product':
        readout = ProductReadout(memory.output_size, times * width, [memory.output_size], layers)
    elif readout is not None:
        readout = UsersReadout(readout, memory.output_size, times * width)
    return Body(
        input_size,
        wrapped,
        encoder,
        memory,
        readout=readout,
        skip=skip,
        use_changes=bool(use_changes),
        effects=_effects(spec) if use_changes == 'effects' else None,
    )


def _effects(spec: EnvSpec) -> np.ndarray:
    """Return a 1 for each of RL2's inputs that is of the observation or the reward, and else 0.

    In training, the action's change is mostly noise. A network that is shown it acts with a bias
    once the noise is off.
    """
    acted = spec.action_space.flat_dim
    observed = spec.observation_space.flat_dim - acted - 2
    if observed < 1:
        raise ValueError("use_changes='effects' needs an env that is wrapped in RL2Env.")
    return np.repeat(np.array([1, 0, 1, 0], np.float32), [observed, acted, 1, 1])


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


class _CompiledStep:
    """The slow path: one step of a body as a TensorFlow function.

    Attributes:
        key: The body's `fingerprint` when the function was traced.
    """

    def __init__(self, body: Body, key: int) -> None:
        specs = [tf.TensorSpec((None, size)) for size in (body.input_size, body.state_size)]
        self._function = compile_function(body.run, xla=False).get_concrete_function(*specs)
        self._body, self.key = body, key

    def __reduce__(self) -> Any:
        raise TypeError('A traced function cannot be pickled. Send its model instead.')

    def forward(self, observations: Any, state: Any, xp: Any = None) -> tuple[Any, Any, Any]:
        if isinstance(observations, Traced):
            features, memory, state = self._body.run(observations.tensor, untraced(state))
            return traced(features), None if memory is None else traced(memory), traced(state)
        features, memory, state = self._function(tf.constant(observations), tf.constant(state))
        return features.numpy(), None if memory is None else memory.numpy(), state.numpy()

    __call__ = forward
