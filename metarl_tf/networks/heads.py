"""The part of a policy that turns features into a distribution over actions.

Each head works in units where a finite Box is [-1, 1]. `actors.heads` has their arithmetic.
Axes: K choices, M the most options that one has.
"""

import itertools
import math
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from metarl_tf.actors import heads
from metarl_tf.actors.heads import Parameters
from metarl_tf.core import checks, spaces
from metarl_tf.core.action_masks import ABSENT, FORBIDDEN
from metarl_tf.core.imports import deferred
from metarl_tf.networks.layer import TENSORS, Layer
from metarl_tf.networks.mlp import MLP, small
from metarl_tf.ops import densities
from metarl_tf.ops.loops import Rows
from metarl_tf.ops.losses import squashed_log_prob

# It takes over a second to load, and only a user's own call of `distribution` needs it.
with deferred('tensorflow_probability'):
    import tensorflow_probability as tfp

_UNIT_ENTROPY = math.log(2 * math.pi * math.e) / 2
"""That of a Gaussian whose deviation is 1."""


def masked(parameters: Parameters, rows: Rows) -> Parameters:
    """Return a distribution's parameters without the options that the rows forbid, if any."""
    if FORBIDDEN not in rows:
        return parameters
    logits = parameters['logits']
    return {'logits': logits + ABSENT * tf.reshape(rows[FORBIDDEN], tf.shape(logits))}


class _Choosing(Layer):
    """A layer whose output is a distribution's parameters, from which `choose` makes actions.

    Attributes:
        noise_size: The width of the noise that `choose` takes.
        is_normal: Whether that noise, or each entry of it, is standard normal and not Gumbel.
        shape: The shape of an action, or None for a Dict or a Tuple.
    """

    choose: Any

    def __init__(self, space: spaces.Space, noise_size: int, is_normal: Any = True) -> None:
        super().__init__()
        self.shape = space.shape
        self.noise_size = noise_size
        self.is_normal = is_normal
        if isinstance(space, spaces.Box):
            self.center, self.scale = spaces.center_and_scale(space)

    def sample(self, parameters: Parameters, noise: Any) -> tf.Tensor:
        """Return flat actions, through which gradients flow. Zero noise gives the mode."""
        return self.choose(parameters, noise, TENSORS)


class Head(_Choosing):
    """A head that a policy gradient can train: one with `density` and `events`.

    Attributes:
        event_size: The numbers of one action, as `events` gives it.
        log_volume: What a change from the network's units to the env's adds to the entropy.
    """

    event_size = 1
    log_volume = 0.0

    def density_in(self, rows: Rows, parameters: Parameters) -> Any:
        """Return the `density` of the actions that a loss's rows allow."""
        return self.density(masked(parameters, rows))

    def entropy(self, distribution: Any) -> tf.Tensor:
        """Return the entropy in the network's units."""
        return distribution.entropy() - self.log_volume

    def useful_entropy(self, density: Any) -> tf.Tensor:
        """Return `entropy`, without that of any noise that is wider than the actions' range."""
        return self.entropy(density)

    def overshoot(self, parameters: Parameters) -> Any:
        """Return the sum of the squares by which the mean passes its bounds, in the same units."""
        return 0.0

    def continuous_means(self, parameters: Parameters) -> list[tf.Tensor]:
        """Return the mean of each continuous part, in the same units."""
        return []


class GaussianHead(Head):
    """A diagonal Gaussian over a Box.

    The network works in units where a finite Box is [-1, 1], so deviations and entropies mean the
    same on every env, with or without `normalize`. The `mean` and `log_std` that come out are in
    the env's units. `MLPPolicy` describes the arguments.
    """

    saved = ('hidden', 'mean_layer', 'std_layer', 'log_std')
    forward = heads.gaussian
    choose = heads.choose_gaussian
    constant_log_std = heads.constant_log_std

    def __init__(
        self,
        space: spaces.Box,
        hidden: MLP,
        *,
        output_nonlinearity: str,
        output_w_init: Any,
        output_b_init: Any,
        learn_std: bool,
        std_share_network: bool,
        init_std: float,
        min_std: float | None,
        max_std: float | None,
    ) -> None:
        super().__init__(space, space.flat_dim)
        low = 0.0 if min_std is None else checks.positive('min_std', min_std)
        high = math.inf if max_std is None else checks.positive('max_std', max_std)
        init_std = checks.number('init_std', checks.positive('init_std', init_std), low, high)
        if std_share_network and not learn_std:
            raise ValueError('std_share_network learns the deviation, so it needs learn_std=True.')
        self.log_bounds = (math.log(max(low, 1e-30)), math.log(high))
        size = space.flat_dim
        self.event_size = size
        self.is_bounded = spaces.is_finite(space).ravel().astype(np.float32)
        self.log_scale = np.log(self.scale)
        self.log_volume = self.log_scale.sum()
        self.hidden = hidden
        width = hidden.output_size
        w_init = output_w_init or small()
        self.mean_layer = MLP(width, [size], output_nonlinearity, w_init, output_b_init)
        self.std_layer = MLP(width, [size], w_init=small()) if std_share_network else None
        initial = keras.initializers.Constant(math.log(init_std))
        # Past a bound the head's clip has no gradient, so the weight is kept from going there.
        bounds = self.log_bounds
        constraint = None if std_share_network else lambda x: tf.clip_by_value(x, *bounds)
        self.log_std = self.add_weight(
            (size,), initial, trainable=learn_std, constraint=constraint, name='log_std'
        )
        self.built = True

    def distribution(self, parameters: Parameters) -> Any:
        """Return the distribution of flat actions."""
        normal = tfp.distributions.Normal(parameters['mean'], tf.exp(parameters['log_std']))
        return tfp.distributions.Independent(normal, 1)

    def density(self, parameters: Parameters) -> densities.Gaussian:
        """Return `distribution` in the closed form that updates use."""
        return densities.Gaussian(parameters['mean'], parameters['log_std'])

    def events(self, actions: np.ndarray) -> np.ndarray:
        """Return [S, ...] actions as `distribution` takes them."""
        return actions.reshape(len(actions), -1).astype(np.float32)

    def useful_entropy(self, density: Any) -> tf.Tensor:
        """Return at most the entropy of a deviation of 1, which reaches the bounds."""
        return tf.minimum(self.entropy(density), _UNIT_ENTROPY * self.event_size)

    def overshoot(self, parameters: Parameters) -> tf.Tensor:
        """Return the sum over the entries that have both bounds."""
        excess = tf.nn.relu(tf.abs(parameters['mean'] - self.center) / self.scale - 1)
        return tf.reduce_sum(self.is_bounded * excess**2, -1)

    def continuous_means(self, parameters: Parameters) -> list[tf.Tensor]:
        """Return that of its one part."""
        return [(parameters['mean'] - self.center) / self.scale]


class CategoricalHead(Head):
    """A categorical distribution over a Discrete space."""

    saved = ('hidden', 'logit_layer')
    forward = heads.categorical
    choose = heads.choose_category

    def __init__(
        self, space: spaces.Discrete, hidden: MLP, *, output_w_init: Any, output_b_init: Any
    ) -> None:
        super().__init__(space, space.flat_dim, is_normal=False)
        self.start = int(space.start)
        self.hidden = hidden
        self.logit_layer = MLP(
            hidden.output_size, [space.flat_dim], 'linear', output_w_init or small(), output_b_init
        )
        self.built = True

    def distribution(self, parameters: Parameters) -> Any:
        """Return the distribution of actions, counted from 0."""
        return tfp.distributions.Categorical(parameters['logits'])

    def density(self, parameters: Parameters) -> densities.Categorical:
        """Return `distribution` in the closed form that updates use."""
        return densities.Categorical(tf.nn.log_softmax(parameters['logits']))

    def events(self, actions: np.ndarray) -> np.ndarray:
        """Return [S] actions as `distribution` takes them."""
        return (actions - self.start).astype(np.int32)


class ChoicesHead(Head):
    """A softmax for each entry of a MultiDiscrete or a MultiBinary space."""

    saved = ('hidden', 'logit_layer')
    forward = heads.choices
    choose = heads.choose_each

    def __init__(
        self, space: spaces.Space, hidden: MLP, *, output_w_init: Any, output_b_init: Any
    ) -> None:
        binary = isinstance(space, spaces.MultiBinary)
        counts = np.full(space.flat_dim, 2) if binary else space.nvec.ravel()
        present = np.arange(counts.max()) < counts[:, None]
        super().__init__(space, present.size, is_normal=False)
        self.start = np.zeros(len(counts), space.dtype) if binary else space.start.ravel()
        self.shifts = np.where(present, 0, ABSENT).astype(np.float32)
        self.hidden = hidden
        self.event_size = len(counts)
        self.logit_layer = MLP(
            hidden.output_size, [present.size], 'linear', output_w_init or small(), output_b_init
        )
        self.built = True

    def distribution(self, parameters: Parameters) -> Any:
        """Return the distribution of [K] choices, each counted from 0."""
        return tfp.distributions.Independent(tfp.distributions.Categorical(parameters['logits']), 1)

    def density(self, parameters: Parameters) -> densities.Choices:
        """Return `distribution` in the closed form that updates use."""
        return densities.Choices(densities.Categorical(tf.nn.log_softmax(parameters['logits'])))

    def events(self, actions: np.ndarray) -> np.ndarray:
        """Return [S, ...] actions as `distribution` takes them."""
        return (actions.reshape(len(actions), -1) - self.start).astype(np.int32)


class JointHead(Head):
    """A head for each part of a Dict or a Tuple. Its parameters are the parts', by path."""

    saved = ('hidden', 'parts')
    forward = heads.joint
    choose = heads.choose_parts

    def __init__(self, space: spaces.Space, hidden: MLP, parts: list[Head]) -> None:
        sizes = [part.noise_size for part in parts]
        super().__init__(space, sum(sizes), np.repeat([part.is_normal for part in parts], sizes))
        self.space = space
        self.hidden = hidden
        self.parts = parts
        self.paths = tuple(spaces.leaves(space))
        self.edges = tuple(itertools.accumulate(sizes, initial=0))
        self.log_volume = sum(part.log_volume for part in parts)
        self.built = True

    def distribution(self, parameters: Parameters) -> Any:
        """Return the distribution of the parts' events, side by side as floats."""
        parts = [part.distribution(parameters[path]) for path, part in self._by_path()]
        return tfp.distributions.Blockwise(parts, dtype_override=tf.float32)

    def density(self, parameters: Parameters) -> densities.Product:
        """Return `distribution` in the closed form that updates use."""
        parts = [part.density(parameters[path]) for path, part in self._by_path()]
        return densities.Product(parts, [part.event_size for part in self.parts])

    def events(self, actions: np.ndarray) -> np.ndarray:
        """Return [S] dicts or tuples as `distribution` takes them."""
        rows = spaces.leaf_rows(self.space, spaces.rows_of(self.space, actions, keep_floats=True))
        events = (part.events(x) for part, x in zip(self.parts, rows, strict=True))
        return spaces.side_by_side([x.reshape(len(actions), -1) for x in events], np.float32)

    def useful_entropy(self, density: Any) -> tf.Tensor:
        """Return the sum over the parts."""
        pairs = zip(self.parts, density.parts, strict=True)
        return sum(part.useful_entropy(each) for part, each in pairs)

    def overshoot(self, parameters: Parameters) -> Any:
        """Return the sum over the parts."""
        return sum(part.overshoot(parameters[path]) for path, part in self._by_path())

    def continuous_means(self, parameters: Parameters) -> list[tf.Tensor]:
        """Return those of all the parts."""
        return [
            x for path, part in self._by_path() for x in part.continuous_means(parameters[path])
        ]

    def _by_path(self) -> list[tuple[str, Any]]:
        return list(zip(self.paths, self.parts, strict=True))


def head_for(space: spaces.Space, hidden: MLP, gaussian: dict[str, Any], **inits: Any) -> Head:
    """Return the head for a space. `gaussian` and `inits` are arguments of `GaussianHead`."""
    fault = spaces.action_fault(space)
    if fault is not None:
        raise ValueError(fault)
    if isinstance(space, spaces.Box):
        return GaussianHead(space, hidden, **gaussian | inits)
    if space.shape is not None:
        cls = CategoricalHead if isinstance(space, spaces.Discrete) else ChoicesHead
        return cls(space, hidden, **inits)
    leaves = spaces.leaves(space).values()
    parts = [head_for(leaf, MLP(hidden.output_size, ()), gaussian, **inits) for leaf in leaves]
    return JointHead(space, hidden, parts)


class DeterministicHead(_Choosing):
    """One action for each observation. It takes no noise."""

    saved = ('layer',)
    forward = heads.deterministic
    choose = heads.choose_mean

    def __init__(self, space: spaces.Box, layer: MLP) -> None:
        super().__init__(space, noise_size=0)
        self.layer = layer
        self.built = True

    def distribution(self, parameters: Parameters) -> Any:
        """Return the distribution that is certain of the action."""
        return tfp.distributions.VectorDeterministic(parameters['mean'])


class SquashedHead(_Choosing):
    """The tanh of a Gaussian, stretched over a finite Box. The parameters are the Gaussian's."""

    saved = ('gaussian',)
    forward = heads.squashed
    choose = heads.choose_squashed

    def __init__(self, space: spaces.Box, hidden: MLP, **gaussian_args: Any) -> None:
        super().__init__(space, space.flat_dim)
        self.gaussian = GaussianHead(spaces.Box(-1, 1, space.shape), hidden, **gaussian_args)
        self.built = True

    def distribution(self, parameters: Parameters) -> Any:
        """Return the distribution of flat actions. To train, use `log_prob`, which is stable."""
        bijectors = tfp.bijectors
        squash = bijectors.Shift(self.center)(bijectors.Scale(self.scale)(bijectors.Tanh()))
        return squash(self.gaussian.distribution(parameters))

    def log_prob(self, parameters: Parameters, noise: tf.Tensor) -> tf.Tensor:
        """Return the log-density of what `sample` makes of the noise, in the network's units."""
        return squashed_log_prob(parameters['mean'], parameters['log_std'], noise)


class UniformHead(_Choosing):
    """Ignores its features. An entry of the Box that lacks a bound is standard normal instead.

    Its noise is standard normal too, so that another policy can take over in mid-episode.
    """

    saved = ()
    forward = heads.uniform
    choose = heads.choose_uniform

    def __init__(self, space: spaces.Box) -> None:
        super().__init__(space, space.flat_dim)
        self.finite = spaces.is_finite(space).ravel()
        self.built = True

    def distribution(self, parameters: Parameters) -> Any:
        """Return the distribution of flat actions, which must have bounds."""
        if not self.finite.all():
            raise ValueError('There is no uniform distribution over actions that have no bounds.')
        low, high = parameters['mean'] - self.scale, parameters['mean'] + self.scale
        return tfp.distributions.Independent(tfp.distributions.Uniform(low, high), 1)
