"""Baselines that are neural networks."""

from collections.abc import Mapping, Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from metarl_tf import seeding
from metarl_tf.baselines.baseline import Baseline, Path, clock_of
from metarl_tf.core import checks
from metarl_tf.core.batches import CLOCK_SIZE
from metarl_tf.core.moments import Moments
from metarl_tf.core.runtime import compile_function, read
from metarl_tf.networks.mlp import MLP, activation_name, layer_sizes
from metarl_tf.networks.settings import fingerprint, layers_in
from metarl_tf.ops.chunks import Capacities, padded, usual_steps
from metarl_tf.ops.loops import Rows, Scalars
from metarl_tf.ops.losses import masked_mean
from metarl_tf.optimizers.first_order import FirstOrderOptimizer, Plan, read_metrics

_OPTIMIZER_DEFAULTS = {'learning_rate': 1e-3, 'max_optimization_epochs': 5, 'n_minibatches': 16}
_LEAST_STD = 1e-15
"""Where rewards stop for good the deviation decays, and float32 must still hold its square."""


class ValueModel(keras.Model):
    """An MLP that learns standardised returns, so that one learning rate suits any reward.

    When the standardisation moves, the last layer moves the other way and predictions stay as
    they were (PopArt: van Hasselt et al. 2016).
    """

    saved = ('hidden', 'last', 'target_moments')
    MEMORY = 10
    """About how many batches the standardisation remembers."""

    def __init__(self, input_size: int, sizes: Sequence[int], **layer_args: Any) -> None:
        super().__init__()
        self.hidden = MLP(input_size + CLOCK_SIZE, sizes, **layer_args)
        self.last = MLP(self.hidden.output_size, [1], w_init='zeros')
        # The number of batches seen, and the mean and deviation of their returns.
        initial = keras.initializers.Constant([0.0, 0.0, 1.0])
        self.target_moments = self.add_weight((3,), initial, trainable=False, name='target_moments')
        self.built = True

    def call(self, inputs: tf.Tensor, clock: tf.Tensor) -> tf.Tensor:
        """Map [..., I] inputs and the [..., 2] clock to [...] values, in the rewards' units."""
        _, mean, std = tf.unstack(self.target_moments)
        return self.last(self.hidden(tf.concat([inputs, clock], -1)))[..., 0] * std + mean

    def values(self, inputs: np.ndarray, clock: np.ndarray) -> np.ndarray:
        """Return what `call` does, in NumPy, in a fraction of the time of an eager call."""
        _, mean, std = read(self.target_moments)
        joined = np.concatenate([inputs, clock], -1, dtype=np.float32)[None]
        return self.last.to_numpy()(self.hidden.to_numpy()(joined))[0, :, 0] * std + mean

    def error(self, inputs: tf.Tensor, rows: Rows) -> tf.Tensor:
        """Return the mean squared error on `rows['returns']`, in standardised units."""
        errors = (self(inputs, rows['clock']) - rows['returns']) / self.target_moments[2]
        return masked_mean(errors**2, rows['mask'])

    def rescale(self, returns: np.ndarray) -> None:
        """Move the standardisation toward that of a new batch."""
        batches, old_mean, old_std = read(self.target_moments).tolist()
        moments = Moments(int(min(batches, self.MEMORY)) * len(returns), old_mean, old_std**2)
        moments.update(returns)
        mean = float(moments.mean)
        if not (batches or np.any(returns)):  # Zeros tell nothing of the rewards' units.
            return
        std = max(float(moments.variance) ** 0.5, 1e-3 * abs(mean), _LEAST_STD)
        self.target_moments.assign([batches + 1, mean, std])
        if batches:
            kernel, bias = self.last.kernels[0], self.last.biases[0]
            kernel.assign(read(kernel) * (old_std / std))
            bias.assign((read(bias) * old_std + old_mean - mean) / std)


class _NetworkBaseline(Baseline):
    """A `ValueModel`, and an optimiser that fits it."""

    saved = ('model', 'optimizer', 'capacities', 'seed')
    model: Any = None
    env_spec: Any = None
    needs_spec = True

    def __init__(
        self,
        env_spec: Any,
        hidden_sizes: Sequence[int],
        hidden_nonlinearity: Any,
        optimizer_args: Mapping[str, Any] | None,
        **layer_args: Any,
    ) -> None:
        if env_spec is not None or self.needs_spec:
            super().__init__(env_spec)
        activation = activation_name('hidden_nonlinearity', hidden_nonlinearity)
        self.record(hidden_nonlinearity=activation)
        self._sizes = layer_sizes('hidden_sizes', hidden_sizes)
        self._layer_args = layer_args | {'activation': activation}
        settings = FirstOrderOptimizer.settings(optimizer_args, _OPTIMIZER_DEFAULTS)
        self.optimizer = FirstOrderOptimizer(**settings)
        self.capacities, self.seed = Capacities(), seeding.next_seed('minibatches')
        self._compiled_for: int | None = None
        self._most_steps: int | None = None

    def predict(self, path: Path) -> np.ndarray:
        """Return [S] values."""
        inputs = self._inputs(path)
        return self.model.values(inputs, clock_of(path, len(inputs))).astype(np.float64)

    def reserve(self, most_steps: int | None) -> None:
        """Make room for this many steps, so that no `fit` after the first has to compile."""
        self._most_steps = most_steps

    def fit(self, paths: Sequence[Path]) -> None:
        """Take some gradient steps on the paths."""
        returns = np.concatenate([path['returns'] for path in paths], dtype=np.float32)
        lengths = np.concatenate([path.get('lengths', [len(path['returns'])]) for path in paths])
        self.model.rescale(returns)
        rows = {
            'inputs': np.concatenate([self._inputs(path) for path in paths]),
            'clock': np.concatenate([clock_of(path, len(path['returns'])) for path in paths]),
            'returns': returns,
            'mask': np.ones_like(returns),
        }
        size = self._most_steps or 0
        if size < len(returns):
            size = self.capacities.keep('most steps', 2 * len(returns), low=len(returns))
        plan = self.optimizer.plan(
            np.arange(len(returns)),
            np.repeat(np.arange(len(lengths)), lengths),
            seeding.generator(self.seed, 'minibatches', self.optimizer.updates),
            most_rows=size,
            usual_rows=usual_steps(lengths),
        )
        if self._compiled_for != (key := fingerprint(layers_in(self.model))):
            self._update, self._compiled_for = compile_function(self._minimize), key
        read_metrics(self._update({k: padded(v, size) for k, v in rows.items()}, plan), 'value')

    def _build(self, input_size: int) -> None:
        self.model = ValueModel(input_size, self._sizes, **self._layer_args)
        self.optimizer.build([self.model])

    def _minimize(self, rows: Rows, plan: Plan) -> Scalars:
        return self.optimizer.minimize(lambda x: (self.model.error(x['inputs'], x), {}), rows, plan)

    def _inputs(self, path: Path) -> np.ndarray:
        raise NotImplementedError


class ContinuousMLPBaseline(_NetworkBaseline):
    """An MLP over the observation, apart from the policy. The default of PPO and TRPO.

    Args:
        env_spec: An `EnvSpec` or an env.
        hidden_sizes: The widths of the hidden layers.
        hidden_nonlinearity: Their activation.
        hidden_w_init: A Keras initialiser, or its name, for their kernels.
        hidden_b_init: The same for their biases.
        layer_normalization: Normalise each hidden layer before its activation.
        optimizer_args: Arguments of `FirstOrderOptimizer`; 5 passes of 16 minibatches by default.
        num_tasks: Show it this many entries of `tasks` too: under `TEPPO` the number of tasks, and
            under RL2 or VariBAD the `task_size`.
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
        optimizer_args: Mapping[str, Any] | None = None,
        num_tasks: int = 0,
    ) -> None:
        super().__init__(
            env_spec,
            hidden_sizes,
            hidden_nonlinearity,
            optimizer_args,
            w_init=hidden_w_init,
            b_init=hidden_b_init,
            layer_normalization=layer_normalization,
        )
        self.record(optimizer_args=self.optimizer.arguments)
        self._num_tasks = checks.count('num_tasks', num_tasks, 0, checks.MAX_TASKS)
        self.inputs = ('tasks',) if num_tasks else ()
        self._build(self.env_spec.observation_space.flat_dim + num_tasks)

    def _inputs(self, path: Path) -> np.ndarray:
        parts = [self.flat_observations(path), *(path[name] for name in self.inputs)]
        if self.inputs and (width := parts[1].shape[1]) != self._num_tasks:
            raise ValueError(f'num_tasks must be {width}, as tasks are, but is {self._num_tasks}.')
        return np.concatenate(parts, axis=1, dtype=np.float32)


class RecurrentBaseline(_NetworkBaseline):
    """A value head on the policy's features, so it sees the memory. The default of RL2.

    Under PPO its error is part of the policy's loss, and so trains the memory too. Under TRPO it
    trains only its own head, since any other change would leave the trust region.

    Args:
        env_spec: An `EnvSpec` or an env, if it is to be checked against the algorithm's.
        sees_task: Under RL2 or VariBAD, show it the task's numbers too. The policy never sees them.
        hidden_sizes: The widths of the head's hidden layers.
        hidden_nonlinearity: Their activation.
        value_coeff: Under PPO only: the weight of its error in the loss; 0.5 by default.
        optimizer_args: Under TRPO only: arguments of `FirstOrderOptimizer`.
        feature_dim: The width of its inputs. The algorithm fills it in.
    """

    needs_spec = False

    def __init__(
        self,
        env_spec: Any = None,
        *,
        sees_task: bool = False,
        hidden_sizes: Sequence[int] = (64,),
        hidden_nonlinearity: Any = 'relu',
        value_coeff: float | None = None,
        optimizer_args: Mapping[str, Any] | None = None,
        feature_dim: int | None = None,
    ) -> None:
        super().__init__(env_spec, hidden_sizes, hidden_nonlinearity, optimizer_args)
        self.sees_task = checks.flag('sees_task', sees_task)
        self.inputs = ('tasks',) if self.sees_task else ()
        self.value_coeff = (
            0.5 if value_coeff is None else checks.positive('value_coeff', value_coeff)
        )
        self._given = {'value_coeff': value_coeff, 'optimizer_args': optimizer_args}
        self.feature_dim = checks.optional_count('feature_dim', feature_dim)
        if self.feature_dim:
            self._build(self.feature_dim)

    def attach(self, feature_dim: int, *, joint: bool) -> None:
        """Build the head for a policy's features; `joint` if the policy's loss will train it."""
        unused = 'optimizer_args' if joint else 'value_coeff'
        if self._given[unused] is not None:
            raise ValueError(
                f"RecurrentBaseline's {unused} has no effect under this algorithm: PPO trains the "
                'head with the policy, weighted by value_coeff, and TRPO with its optimizer_args.'
            )
        if self.feature_dim is None:
            self.feature_dim = feature_dim
            self._build(feature_dim)
        if self.feature_dim != feature_dim:
            raise ValueError(
                f'RecurrentBaseline was built for {self.feature_dim} features, but the policy has '
                f'{feature_dim}. Give each policy a baseline of its own.'
            )
        used = {'value_coeff': self.value_coeff, 'optimizer_args': self.optimizer.arguments}
        self.record(feature_dim=feature_dim, **(used | {unused: None}))

    def error(self, features: tf.Tensor, rows: Rows) -> tf.Tensor:
        """Return its mean squared error on the rows of a policy's loss."""
        return self.model.error(tf.concat([features, *(rows[k] for k in self.inputs)], -1), rows)

    def _inputs(self, path: Path) -> np.ndarray:
        return np.hstack([path['features'], path['tasks']]) if self.sees_task else path['features']
