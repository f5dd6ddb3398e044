"""What PPO and TRPO share: advantages, entropy terms, and the likelihood-ratio loss."""

import dataclasses
import math
from typing import Any, ClassVar, Literal

import keras
import numpy as np
import tensorflow as tf
from dowel import tabular

from metarl_tf import seeding
from metarl_tf.algorithm import Algorithm, Preset
from metarl_tf.algos.shared import advantages
from metarl_tf.algos.shared.experience import Episodes
from metarl_tf.algos.shared.own_layers import check_layers, own_variables
from metarl_tf.algos.shared.sequences import PaddedRows, Sequences
from metarl_tf.algos.shared.settings import MemorySettings
from metarl_tf.baselines import Baseline, ContinuousMLPBaseline, RecurrentBaseline
from metarl_tf.baselines.baseline import Path, clock_of
from metarl_tf.core.batches import EpisodeBatch
from metarl_tf.core.checks import Fraction, TaskCount
from metarl_tf.core.contracts import TrainerServices
from metarl_tf.core.metrics import log_episodes
from metarl_tf.core.runtime import compile_function, explain_exhaustion
from metarl_tf.core.specs import EnvSpec, check_same_spaces, smallest_limit
from metarl_tf.networks.body import Body, activity_penalty
from metarl_tf.networks.compiling import suits_xla
from metarl_tf.networks.heads import Head
from metarl_tf.networks.pictures import PictureEncoder
from metarl_tf.networks.settings import fingerprint, layers_in
from metarl_tf.ops.loops import Rows, Scalars
from metarl_tf.ops.losses import likelihood_ratio, masked_mean
from metarl_tf.ops.padding import Capacities
from metarl_tf.ops.returns import standardize
from metarl_tf.optimizers.first_order import FirstOrderOptimizer, read_metrics
from metarl_tf.policies import MLPPolicy, RecurrentPolicy
from metarl_tf.sampler import Sampler
from metarl_tf.saving import trainable_variables

LOOK_BYTES = 2**22
"""The pictures that the policy is run on at a time. Its activations take ten times as much."""


class PolicyGradient(Algorithm):
    """An on-policy algorithm, short of its optimiser. Its arguments serve PPO, TRPO and RL2.

    Args:
        env_spec: An `EnvSpec` or an env.
        policy: An `MLPPolicy` or a `RecurrentPolicy`, whose head may be fixed. By default it is
            the first, or the second if there is a `memory`.
        policy_args: The arguments of that default.
        memory: Its memory, as for `RecurrentPolicy`.
        baseline: By default a `RecurrentBaseline` if the policy has memory or a picture encoder,
            or else a `ContinuousMLPBaseline`.
        sampler: A sampler of your own making. By default the trainer builds one.
        n_envs: The number of env copies that are stepped side by side. By default, about as many
            as a batch has full episodes, up to 32.
        max_episode_length: A time limit. The env's applies instead if it is smaller.
        discount: The discount factor.
        gae_lambda: GAE's lambda: 1 for Monte Carlo returns, 0 for one-step ones.
        center_adv: Standardise the advantages of each batch.
        positive_adv: Then shift them so that the least is zero.
        entropy_method: 'regularized' adds the policy's entropy to the objective. 'max' adds it to
            the rewards, so that future entropy counts too. 'no_entropy' does neither.
        policy_ent_coeff: The weight of the entropy.
        stop_entropy_gradient: With 'max', let the entropy act through the rewards alone. Otherwise
            it is differentiated too, which gives the full maximum-entropy gradient.
        use_softplus_entropy: Use the softplus of the entropy, which is never negative.
    """

    saved: ClassVar[tuple[str, ...]] = ('baseline', 'optimizer', 'capacities', 'seed')
    optimizer: Any
    experience = Episodes()
    """How it gathers a batch and cuts it into sequences. RL2 has `Trials` instead."""
    _chosen: list[Any] | None = None
    trains_value_head = False
    """Whether the policy's loss includes the error of a `RecurrentBaseline`. If so, it trains
    the layers that a subclass adds to `saved` too."""
    baseline_inputs: ClassVar[tuple[str, ...]] = ('observations', 'features')
    """What its baseline can be shown of each step."""

    preset: ClassVar[Preset | None] = Preset(normalizes=True)

    @dataclasses.dataclass(kw_only=True)
    class Settings(MemorySettings):
        """Its settings and their defaults."""

        positional: ClassVar[tuple[str, ...]] = ('env_spec', 'policy', 'baseline', 'sampler')

        baseline: Any = None
        n_envs: TaskCount | None = None
        discount: Fraction = 0.99
        gae_lambda: Fraction = 0.95
        center_adv: bool = True
        positive_adv: bool = False
        entropy_method: Literal['max', 'regularized', 'no_entropy'] = 'no_entropy'
        policy_ent_coeff: float = 0.0
        stop_entropy_gradient: bool = False
        use_softplus_entropy: bool = False

        def resolve(self) -> None:
            """Build the default baseline."""
            super().resolve()
            if self.baseline is None:
                self.baseline = self.default_baseline()

        def default_policy(self) -> Any:
            """Return an `MLPPolicy`, or a `RecurrentPolicy` if a memory is named."""
            cls = RecurrentPolicy if 'memory' in (self.policy_args or ()) else MLPPolicy
            return self.build_policy(cls, self.env_spec)

        def default_baseline(self) -> Baseline:
            """Return a new baseline that suits the policy."""
            return baseline_for(self.policy.env_spec, self.policy.body)

        def check_policy(self) -> None:
            """Refuse a policy that squashes its actions, or that must be told its task."""
            if not isinstance(getattr(self.policy, 'head', None), Head):
                raise TypeError(
                    'policy must be an MLPPolicy or a RecurrentPolicy, such as a '
                    f'GaussianMLPPolicy, without squash, but got {self.policy!r}.'
                )
            if self.policy.needs_task:
                raise TypeError(f'{type(self.policy).__name__} is trained by TEPPO.')

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.body = self._body(self.policy)
        self.feature_size = self.body.output_size
        self.baseline: Baseline = self._check_baseline(self.baseline)
        limits = self.max_episode_length, self.env_spec.max_episode_length
        self.max_episode_length = smallest_limit(*limits)
        self._entropy_in_reward, self._entropy_in_loss = _entropy_weights(
            self.entropy_method,
            self.policy_ent_coeff,
            self.stop_entropy_gradient,
            self.use_softplus_entropy,
        )

        self._value_head: Any = None
        if isinstance(self.baseline, RecurrentBaseline):
            self.baseline.attach(self.feature_size, joint=self.trains_value_head)
            self._value_head = self.baseline if self.trains_value_head else None
        self.capacities, self.seed = Capacities(), seeding.next_seed('minibatches')
        self._features_of: list[tuple[Rows, tf.Tensor]] | None = None
        self._compile()

    @property
    def variables(self) -> list[Any]:
        """The weights that the loss trains. Unless they are set, all that are not frozen."""
        if self._chosen is not None:
            return self._chosen
        own = own_variables(self) if self.trains_value_head else []
        trained = self._acting(self.policy)
        return trainable_variables(trained, self._value_head and self._value_head.model, own)

    @variables.setter
    def variables(self, variables: list[Any]) -> None:
        self._chosen = list(variables)

    @property
    def packs_pictures(self) -> bool:
        """Whether `rows['observations']` has pictures as `uint8`: if only the policy reads them."""
        shared = isinstance(self.baseline, RecurrentBaseline)
        return shared and isinstance(self.body.trunk, PictureEncoder)

    def setup(self, sampler: Sampler) -> None:
        """Meet the sampler, and look over the layers."""
        self.experience.check_sampler(self, sampler)
        check_layers(self)
        for variable in (v for v in self.variables if v.dtype != 'float32'):
            raise ValueError(
                f'Trained weights must be float32, but {variable.path} is {variable.dtype}. Give '
                "its layer dtype='float32', or a mixed one."
            )
        super().setup(sampler)

    def check_plan(self, n_epochs: int, batch_size: int | None) -> None:
        """Refuse a `batch_size` that does not fit."""
        self.experience.check_batch_size(self, batch_size)

    def train(self, trainer: TrainerServices) -> None:
        """Sample a batch and update on it, once an epoch."""
        for epoch in trainer.step_epochs():
            self.experience.epoch(self, trainer, epoch)

    def train_once(self, itr: int, episodes: EpisodeBatch) -> dict[str, float]:
        """Log a batch that the present policy sampled, update on it, and return the metrics."""
        log_episodes(itr, episodes, self.discount)
        sequences = self._sequences(episodes)
        sequences.step_extras.update(self._step_extras(episodes), rewards=episodes.rewards)
        gathered = isinstance(self.optimizer, FirstOrderOptimizer)
        padded = PaddedRows(sequences, self.capacities, gathered)
        if self._compiled_for != self._fingerprint():
            self._compile()
        with explain_exhaustion('the steps of a batch'):
            rows, baseline_metrics = self._prepare(sequences, padded)
            update = read_metrics(self.compiled_update(rows, self._plan(padded)), 'policy')
        metrics = {f'Policy/{name}': value for name, value in update.items()} | baseline_metrics
        for name, value in metrics.items():
            tabular.record(name, value)
        return metrics

    def loss(self, rows: Rows) -> tuple[tf.Tensor, Scalars]:
        """Return the loss of a minibatch, and scalars to log. Override it to change the loss.

        Args:
            rows: `observations`, `actions`, `rewards`, `advantages`, `returns`, `clock`, `mask`,
                `old_log_probs` and `old_parameters`, each [B, ...], or [B, T, ...] if the policy
                has memory; and `states`, [B, H]. Average with `ops.losses.masked_mean`. See
                `packs_pictures` too.
        """
        head, mask = self.policy.head, rows['mask']
        features = self.step_features(rows)
        ratio, distribution = self._ratio(rows, features)
        metrics = {
            'KL': self._divergence(rows, distribution),
            'Entropy': masked_mean(head.entropy(distribution), mask),
        }
        loss = -masked_mean(self.surrogate(ratio, rows['advantages']), mask)
        if self._entropy_in_loss:
            loss -= self._entropy_in_loss * masked_mean(self._entropy(distribution), mask)
        if self._value_head is not None:
            metrics['ValueLoss'] = self._value_head.model.error(features, rows)
            loss += self._value_head.value_coeff * metrics['ValueLoss']
        return loss, metrics

    def step_features(self, rows: Rows) -> tf.Tensor:
        """Return what the policy's head sees at each step: [B, F], or with memory [B, T, F].

        F is `feature_size`. Within one call of `loss`, the same rows take no second pass.
        """
        for seen, features in self._features_of or ():
            if all(rows.get(name) is seen[name] for name in seen):
                return features
        features = self._features(rows)
        if self._features_of is not None:
            self._features_of.append((dict(rows), features))
        return features

    def surrogate(self, ratio: tf.Tensor, advantages: tf.Tensor) -> tf.Tensor:
        """Return each step's objective, given how much likelier its action has become."""
        return ratio * advantages

    def _body(self, policy: Any) -> Body:
        """Return the part of the policy that computes the head's features."""
        return self._acting(policy).body

    def _acting(self, policy: Any) -> Any:
        """Return the part of the policy that the loss trains, and whose inputs a baseline sees."""
        return policy

    def _check_baseline(self, baseline: Any) -> Baseline:
        """Return a baseline if it fits."""
        spec = self._acting(self.policy).env_spec
        if not isinstance(baseline, Baseline):
            raise TypeError(f'baseline must be an instance of a Baseline, but got {baseline!r}.')
        check_same_spaces('the baseline', baseline.env_spec, 'env_spec', spec)
        if missing := [name for name in baseline.inputs if name not in self.baseline_inputs]:
            raise ValueError(
                f'The baseline takes {missing}, but {type(self).__name__} has only '
                f'{list(self.baseline_inputs)}.'
            )
        return baseline

    def _features(self, rows: Rows) -> tf.Tensor:
        return self.body(self._inputs(rows), rows['states'])[0]

    def _inputs(self, rows: Rows) -> Any:
        """Return what the body takes."""
        return rows['observations']

    def _objective(self, rows: Rows) -> tuple[tf.Tensor, Scalars]:
        """Return `loss`, with what the trunk adds to it."""
        self._features_of = []
        try:
            loss, metrics = self.loss(rows)
        finally:
            self._features_of = None
        return loss + activity_penalty(self.body.trunk, self._inputs(rows), rows['mask']), metrics

    def _compile(self) -> None:
        self._compiled_for, xla = self._fingerprint(), self._suits_xla()
        self.compiled_look = compile_function(self._look, xla)
        self.compiled_update = compile_function(self._update, xla)

    def _fingerprint(self) -> int:
        """Return what changes if a layer is frozen or regularised, a subclass's own included."""
        own = (x for x in vars(self).values() if isinstance(x, keras.Layer))
        return fingerprint(layers_in(self.policy, self._value_head, *own))

    def _suits_xla(self) -> bool:
        return suits_xla(layers_in(self.policy))

    def _sequences(self, episodes: EpisodeBatch) -> Sequences:
        return self.experience.cut(self, episodes)

    def _step_extras(self, episodes: EpisodeBatch) -> dict[str, np.ndarray]:
        """Return more [S, ...] arrays for the rows."""
        return {}

    def _prepare(self, sequences: Sequences, padded: PaddedRows) -> tuple[Rows, dict[str, float]]:
        """Estimate the advantages, fit the baseline, and return all that `loss` reads."""
        is_step = sequences.is_step
        rows: Rows = {
            'observations': padded.observations(sequences),
            'actions': padded.place(self.policy.head.events(sequences.actions)),
            'mask': padded.place(is_step.astype(np.float32)),
            'states': padded.states,
            **{name: padded.place(values) for name, values in sequences.extras.items()},
        }
        features, entropy, old = self._look_in_parts(rows)
        path = {'observations': sequences.inputs, 'features': padded.take(features)}
        path |= sequences.extras
        if sequences.clock is not None:
            path['clock'] = sequences.clock

        rewards = sequences.rewards + self._entropy_in_reward * padded.take(entropy)[is_step]
        columns, metrics = self._estimate(path, dataclasses.replace(sequences, rewards=rewards))
        columns |= {'clock': clock_of(path, len(is_step)), **sequences.step_extras}
        return rows | old | {name: padded.place(x) for name, x in columns.items()}, metrics

    def _estimate(self, path: Path, sequences: Sequences) -> tuple[Rows, dict[str, float]]:
        """Return each step's `advantages` and `returns`, and scalars to log."""
        found = advantages.estimate(self.baseline, path, sequences, self.discount, self.gae_lambda)
        if self._value_head is None:
            advantages.fit(self.baseline, path, sequences, self.discount, found.returns)
        else:
            self._value_head.model.rescale(found.returns)
        columns = {'advantages': self._scaled(found), 'returns': found.returns}
        return columns, found.metrics('Baseline')

    def _scaled(self, found: advantages.Estimates) -> np.ndarray:
        values = found.advantages
        values = standardize(values, np.abs(found.returns).mean()) if self.center_adv else values
        return values - values.min() if self.positive_adv else values

    def _ratio(self, rows: Rows, features: tf.Tensor) -> tuple[tf.Tensor, Any]:
        """Return how much likelier each action has become, and the present distribution."""
        distribution = self.policy.head.density(self.policy.head(features))
        log_probs = distribution.log_prob(rows['actions'])
        return likelihood_ratio(log_probs, rows['old_log_probs'], rows['mask']), distribution

    def _look_in_parts(self, rows: Rows) -> tuple[tf.Tensor, tf.Tensor, Rows]:
        n, row_size = len(rows['mask']), math.prod(rows['observations'].shape[1:])
        size = max(LOOK_BYTES // row_size, 1) if self.packs_pictures else n
        if size >= n:
            return self.compiled_look(rows)
        parts = ({name: x[i : i + size] for name, x in rows.items()} for i in range(0, n, size))
        return tf.nest.map_structure(lambda *xs: tf.concat(xs, 0), *map(self.compiled_look, parts))

    def _look(self, rows: Rows) -> tuple[tf.Tensor, tf.Tensor, Rows]:
        """Run the policy over a batch, before it is updated."""
        features = self._features(rows)
        parameters = self.policy.head(features)
        distribution = self.policy.head.density(parameters)
        old = {
            'old_parameters': parameters,
            'old_log_probs': distribution.log_prob(rows['actions']),
        }
        return features, self._entropy(distribution), old

    def _divergence(self, rows: Rows, distribution: Any) -> tf.Tensor:
        old = self.policy.head.density(rows['old_parameters'])
        return masked_mean(old.kl_divergence(distribution), rows['mask'])

    def _entropy(self, distribution: Any) -> tf.Tensor:
        entropy = self.policy.head.entropy(distribution)
        return tf.nn.softplus(entropy) if self.use_softplus_entropy else entropy

    def _plan(self, padded: PaddedRows) -> Any:
        """Return whatever `_update` needs beside the rows."""
        return None

    def _update(self, rows: Rows, plan: Any) -> Scalars:
        """Change the weights. This is compiled."""
        raise NotImplementedError


def baseline_for(spec: EnvSpec, body: Body) -> Baseline:
    """Return the default baseline. It shares the policy's memory or picture encoder, if any."""
    shares = body.state_size or isinstance(body.trunk, PictureEncoder)
    return (RecurrentBaseline if shares else ContinuousMLPBaseline)(spec)


def _entropy_weights(
    method: str, coefficient: float, stop_gradient: bool, softplus: bool
) -> tuple[float, float]:
    """Return the weights of the entropy in the rewards and in the loss."""
    if method == 'no_entropy' and (coefficient or stop_gradient or softplus):
        raise ValueError(
            'policy_ent_coeff, stop_entropy_gradient and use_softplus_entropy have no effect with '
            "entropy_method='no_entropy'. Choose 'regularized' or 'max'."
        )
    if method == 'regularized' and stop_gradient:
        raise ValueError(
            "With entropy_method='regularized', stop_entropy_gradient=True would leave the entropy "
            "with no effect. Set it to False, or choose 'max'."
        )
    return coefficient * (method == 'max'), coefficient * (not stop_gradient)
