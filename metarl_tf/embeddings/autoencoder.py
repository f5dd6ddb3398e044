"""An autoencoder of windows of states, whose error tells how unlike one policy's states they are.

Axes: S steps, W window, I the chosen entries of an observation.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from metarl_tf import seeding
from metarl_tf.core import checks
from metarl_tf.core.batches import EpisodeBatch
from metarl_tf.core.runtime import compile_function
from metarl_tf.core.specs import EnvSpec, as_env_spec
from metarl_tf.networks.mlp import MAX_WIDTH, MLP
from metarl_tf.networks.model import Model
from metarl_tf.ops.loops import Rows, Scalars
from metarl_tf.ops.losses import masked_mean
from metarl_tf.ops.windows import MAX_WINDOW, windows_after
from metarl_tf.optimizers.first_order import FirstOrderOptimizer, read_metrics
from metarl_tf.replay_buffer.transitions import raw_inputs

_FITTING = {'learning_rate': 2e-3, 'max_optimization_epochs': 30, 'minibatch_steps': 256}


@keras.saving.register_keras_serializable('metarl_tf')
class TrajectoryAutoencoder(Model):
    """Reconstructs windows of raw observations. Its error is low on windows like its training set.

    A window ends with the observation that a step led to. It never reaches into another episode:
    the first observation is repeated instead.

    Args:
        env_spec: An `EnvSpec` or an env.
        window_length: W.
        stride: The steps between two observations of a window.
        observation_indices: The entries of the flat observation that it sees, and so those in which
            policies are to differ. By default, all.
        hidden_sizes: The widths of the hidden layers, the bottleneck among them.
        hidden_nonlinearity: Their activation. A bounded one keeps it from extrapolating.
        jitter: `fit` shifts each window at random, by this many deviations of the observations, so
            that a path which only runs beside a known one does not count as new.
        name: The Keras model's name.
    """

    saved = ('hidden', 'output_layer', 'center', 'spread')

    def __init__(
        self,
        env_spec: Any,
        *,
        window_length: int = 5,
        stride: int = 3,
        observation_indices: Sequence[int] | None = None,
        hidden_sizes: Sequence[int] = (64, 8, 64),
        hidden_nonlinearity: Any = 'tanh',
        jitter: float = 0.35,
        name: str | None = None,
    ) -> None:
        super().__init__(name)
        spec = as_env_spec(env_spec)
        self.env_spec = spec
        self.window_length = checks.count('window_length', window_length, maximum=MAX_WINDOW)
        self.stride = checks.count('stride', stride, maximum=checks.MAX_BATCH_STEPS)
        self.jitter = checks.number('jitter', jitter, low=0)
        indices = checks.indices(
            'observation_indices', observation_indices, spec.observation_space.flat_dim
        )
        self.observation_indices = np.array(indices)
        self.record(env_spec=spec, observation_indices=indices)
        product = 'window_length x the number of observation_indices'
        width = checks.count(product, window_length * len(indices), maximum=MAX_WIDTH)
        self.hidden = MLP(
            width,
            self._sizes('hidden_sizes', hidden_sizes),
            self._activation('hidden_nonlinearity', hidden_nonlinearity),
        )
        self.output_layer = MLP(self.hidden.output_size, [width])
        # All entries share one spread, so that `fit` weighs them as `errors` does. It starts at 0.
        self.center = self.add_weight((width,), 'zeros', trainable=False, name='center')
        self.spread = self.add_weight((), 'zeros', trainable=False, name='spread')

    @property
    def variance(self) -> float:
        """The mean error that a constant would make on the first batch of `fit`. Until then, 0."""
        return float(self.spread.numpy()) ** 2 * self.center.shape[0]

    def call(self, windows: tf.Tensor) -> tf.Tensor:
        """Map [..., W I] flat windows to their reconstructions, in the observations' units."""
        scaled = tf.math.divide_no_nan(windows - self.center, self.spread)
        return self.output_layer(self.hidden(scaled)) * self.spread + self.center

    def check(self, spec: EnvSpec) -> None:
        """Refuse observations of another width than it was built for."""
        ours = self.env_spec.observation_space.flat_dim
        theirs = spec.observation_space.flat_dim
        if ours != theirs:
            raise ValueError(
                f'The autoencoder was built for observations of {ours} numbers, but the env has '
                f'{theirs}. To see only some of them, give it observation_indices.'
            )

    def windows(self, episodes: EpisodeBatch) -> np.ndarray:
        """Return [S, W I]: each step's window."""
        self.check(episodes.env_spec)
        steps, lasts = (each[:, self.observation_indices] for each in raw_inputs(episodes))
        windows = windows_after(steps, lasts, episodes.lengths, self.window_length, self.stride)
        return windows.reshape(len(steps), -1)

    def errors(self, episodes: EpisodeBatch) -> np.ndarray:
        """Return [S]: the sum of the squared errors of each step's window."""
        windows = self.windows(episodes)
        return ((self(windows).numpy() - windows) ** 2).sum(axis=1)

    def fit(self, episodes: EpisodeBatch, optimizer_args: Mapping[str, Any] | None = None) -> float:
        """Learn a batch's windows, and return their mean error afterwards.

        Args:
            episodes: Whole episodes of one policy, with its noise.
            optimizer_args: Arguments of `FirstOrderOptimizer`; 30 passes by default.
        """
        if not isinstance(episodes, EpisodeBatch):
            raise TypeError(
                f'fit takes an EpisodeBatch, from a sampler, but got {episodes!r:.200}.'
            )
        optimizer = FirstOrderOptimizer(**FirstOrderOptimizer.settings(optimizer_args, _FITTING))
        optimizer.build([self])
        windows = self.windows(episodes)
        if not self.variance:
            self.center.assign(windows.mean(axis=0))
            self.spread.assign(np.sqrt(windows.var(axis=0).mean()) or 1.0)

        def loss(rows: Rows) -> tuple[tf.Tensor, Scalars]:
            errors = (self(rows['windows']) - rows['windows']) / self.spread
            return masked_mean(tf.reduce_mean(errors**2, -1), rows['mask']), {}

        size = len(windows)
        rng = np.random.default_rng(seeding.next_seed('autoencoder'))
        owners = np.repeat(np.arange(len(episodes.lengths)), episodes.lengths)
        plan = optimizer.plan(np.arange(size), owners, rng, size)
        update = compile_function(lambda rows, plan: optimizer.minimize(loss, rows, plan))
        shifts = rng.standard_normal((size, len(self.observation_indices)), np.float32)
        shifts = np.tile(shifts, self.window_length) * self.jitter * self.spread.numpy()
        rows = {'windows': windows + shifts, 'mask': np.ones(size, np.float32)}
        read_metrics(update(rows, plan), 'autoencoder')
        return float(self.errors(episodes).mean())
