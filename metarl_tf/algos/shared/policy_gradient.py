"""What PPO and TRPO share: advantages, entropy terms, and the likelihood-ratio loss."""

import dataclasses
import functools
import math
from typing import Any, ClassVar, Literal

import keras
import numpy as np
import tensorflow as tf
from dowel import tabular

from metarl_tf import seeding
from metarl_tf.algorithm import Preset
from metarl_tf.algos.shared.layout import Layout
from metarl_tf.algos.shared.on_policy import OnPolicy
from metarl_tf.algos.shared.own_layers import check_layers, own_variables
from metarl_tf.algos.shared.sequences import Estimates, Sequences, estimate_advantages, fit_baseline
from metarl_tf.algos.shared.settings import MemorySettings
from metarl_tf.baselines import Baseline, ContinuousMLPBaseline, RecurrentBaseline
from metarl_tf.baselines.baseline import Path, clock_of
from metarl_tf.core import action_masks
from metarl_tf.core.batches import EpisodeBatch
from metarl_tf.core.checks import Fraction, TaskCount
from metarl_tf.core.contracts import TrainerServices
from metarl_tf.core.metrics import log_episodes
from metarl_tf.core.runtime import compile_function, explain_exhaustion, operand
from metarl_tf.core.specs import EnvSpec, check_same_spaces, smallest_limit
from metarl_tf.networks.body import Body, activity_penalty
from metarl_tf.networks.heads import Head
from metarl_tf.networks.pictures import PictureEncoder
from metarl_tf.networks.settings import fingerprint, layers_in, suits_xla
from metarl_tf.ops.chunks import Capacities, Table
from metarl_tf.ops.loops import Rows, Scalars
from metarl_tf.ops.losses import likelihood_ratio, masked_mean
from metarl_tf.ops.returns import standardize
from metarl_tf.optimizers.first_order import read_metrics
from metarl_tf.policies import MLPPolicy, RecurrentPolicy
from metarl_tf.sampler import RL2Worker, Sampler
from metarl_tf.saving import trainable_variables

LOOK_BYTES = 2**22
"""The pictures that the policy is run on at a time. Its activations take ten times as much."""


_FOUND_COLUMNS = {
    'observations',
    'features',
    'mask',
    'forbidden',
    'states',
    'step_before',
    'tasks',
    'task_targets',
    'planned_share',
    'spent_share',
    'clock',
    'advantages',
    'returns',
    'old_parameters',
    'old_log_probs',
}
"""The names that `_prepare` fills in, which a user's column therefore cannot have."""


class Episodes:
    """How an epoch's batch is gathered: `batch_size` steps, with each episode as a sequence.

    It keeps no state. The sizes are attributes of the algorithm, where a callback may change them.
    """

    def check_sampler(self, algo: Any, sampler: Sampler) -> None:
        """Refuse envs that do not fit."""

    def check_batch_size(self, algo: Any, batch_size: int | None) -> None:
        """Refuse to train with no `batch_size`."""
        if batch_size is None:
            raise ValueError(f'{type(algo).__name__} needs batch_size, the env steps of an epoch.')

    def epoch(self, algo: Any, trainer: TrainerServices, epoch: int) -> None:
        """Sample a batch, and have the algorithm update on it."""
        algo.train_once(epoch, trainer.obtain_episodes(epoch))

    def cut(self, algo: Any, episodes: EpisodeBatch) -> Sequences:
        """Return the sequences that the memory and the returns run along."""
        return Sequences.of_episodes(episodes, algo.body.state_size, algo.packs_pictures)


class PolicyGradient(OnPolicy):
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

    saved: ClassVar[tuple[str, ...]] = (
        'baseline',
        'optimizer',
        'capacities',
        'seed',
        *OnPolicy.saved,
    )
    optimizer: Any
    experience = Episodes()
    """How it gathers a batch and cuts it into sequences. RL2 has `Trials` instead."""
    _chosen: list[Any] | None = None
    trains_value_head = False
    """Whether the policy's loss includes the error of a `RecurrentBaseline`. If so, it trains
    the layers that a subclass adds to `saved` too."""
    baseline_inputs: ClassVar[tuple[str, ...]] = ('observations', 'features')
    """What its baseline can be shown of each step. A subclass may add any of its `step_columns`.
    A meta-learner has `tasks` too."""
    whole_sequences = False
    """Whether each row of `loss` must be a whole episode or trial. That pads all of them to the
    time limit. Otherwise one may span several rows, if the first were far shorter than that."""
    _passes: list[tuple[Rows, tuple[tf.Tensor, ...]]] | None = None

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
            tasks = self.task_size if self.baseline.sees_task else 0
            self.baseline.attach(self.feature_size + tasks, joint=self.trains_value_head)
            self._value_head = self.baseline if self.trains_value_head else None
        self.capacities = Capacities()
        self.seed = seeding.next_seed('minibatches')
        self._compile()

    @property
    def variables(self) -> list[Any]:
        """The weights that the loss trains. By default, all that are not frozen."""
        if self._chosen is not None:
            return self._chosen
        own = own_variables(self) if self.trains_value_head else []
        return trainable_variables(*self._trained_parts(), own)

    @variables.setter
    def variables(self, variables: list[Any]) -> None:
        self._chosen = list(variables)

    @functools.cached_property  # A subclass may set its own.
    def memory_size(self) -> int:
        """The width of `step_memory`."""
        self._check_memory()
        return self.body.memory.output_size

    @property
    def packs_pictures(self) -> bool:
        """Whether `rows['observations']` keeps pictures as `uint8`, for the policy alone."""
        shared = isinstance(self.baseline, RecurrentBaseline)
        return shared and isinstance(self.body.trunk, PictureEncoder)

    def setup(self, sampler: Sampler) -> None:
        """Check that the sampler's envs fit, and that every layer can be trained."""
        self.experience.check_sampler(self, sampler)
        check_layers(self)
        for variable in self.variables:
            if variable.dtype != 'float32':
                raise ValueError(
                    f'Trained weights must be float32, but {variable.path} is {variable.dtype}. '
                    "Give its layer dtype='float32', or a mixed one."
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
        if self._compiled_for != self._fingerprint():
            self._compile()
        with explain_exhaustion('the steps of a batch'):
            table, layout, baseline_metrics = self._prepare(episodes)
            update = read_metrics(self.compiled_update(table, self._plan(layout)), 'policy')
        metrics = {f'Policy/{name}': value for name, value in update.items()} | baseline_metrics
        for name, value in metrics.items():
            tabular.record(name, value)
        return metrics

    def loss(self, rows: Rows) -> tuple[tf.Tensor, Scalars]:
        """Return the loss of a chunk of steps, and scalars to log. Override it to change the loss.

        A minibatch is one chunk or several, whose results are averaged by their real steps.

        Args:
            rows: `observations`, `actions`, `rewards`, `advantages`, `returns`, `clock`, `mask`,
                `old_log_probs`, `old_parameters`, a meta-learner's `tasks` and any `step_columns`,
                each [B, ...], or [B, T, ...] if the policy has memory; and `states`, [B, H], which
                the rows start from. Average with `ops.losses.masked_mean`. See `packs_pictures`
                and `whole_sequences` too.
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
            loss -= operand(self._entropy_in_loss) * masked_mean(self._entropy(distribution), mask)
        if self._value_head is not None:
            metrics['ValueLoss'] = self._value_head.error(features, rows)
            loss += operand(self._value_head.value_coeff) * metrics['ValueLoss']
        return loss, metrics

    def step_features(self, rows: Rows) -> tf.Tensor:
        """Return what the policy's head sees at each step: [B, F], or with memory [B, T, F].

        F is `feature_size`. Within one call of `loss`, the same rows take no second pass.
        """
        return self._run(rows)[0]

    def step_memory(self, rows: Rows) -> tf.Tensor:
        """Return the memory's output, [B, T, `memory_size`], from the pass of `step_features`."""
        self._check_memory()
        return self._run(rows)[1]

    def surrogate(self, ratio: tf.Tensor, advantages: tf.Tensor) -> tf.Tensor:
        """Return each step's objective, given how much likelier its action has become."""
        return ratio * advantages

    def _trained_parts(self) -> list[Any]:
        """Return the library's own models that the loss trains."""
        return [self._acting(self.policy), self._value_head and self._value_head.model]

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
        if baseline.env_spec is not None:
            check_same_spaces('the baseline', baseline.env_spec, 'env_spec', spec)
        available = [*self.baseline_inputs, *(['tasks'] if self._samples_trials else [])]
        if missing := [name for name in baseline.inputs if name not in available]:
            raise ValueError(
                f'The baseline takes {missing}, but {type(self).__name__} has only {available}.'
            )
        return baseline

    def _check_memory(self) -> None:
        if self.body.memory is None:
            raise ValueError(
                f'The network that {type(self).__name__} trains has no memory. Use step_features '
                'and feature_size, or RL2PPO with a RecurrentPolicy.'
            )

    @property
    def _samples_trials(self) -> bool:
        return issubclass(self.worker_class, RL2Worker)

    def _run(self, rows: Rows) -> tuple[tf.Tensor, ...]:
        """Return the features, the memory's output and the last states.

        Within one call of `_objective`, the same rows take no second pass.
        """
        for seen, results in self._passes or ():
            if all(rows.get(name) is seen[name] for name in seen):
                return results
        results = self.body.run(self._inputs(rows), rows['states'])
        if self._passes is not None:
            self._passes.append((dict(rows), results))
        return results

    def _state_names(self) -> tuple[str, ...]:
        """Return the entries of the rows that carry a state from one chunk to the next."""
        return ('states',)

    def _carried(self) -> dict[str, int]:
        """Return the width of each other entry that one chunk hands to the next."""
        return {}

    def _states_after(self, rows: Rows) -> Rows:
        """Return what the next chunk starts from: each of `_state_names` and `_carried`."""
        return {'states': self._run(rows)[2]}

    def _inputs(self, rows: Rows) -> Any:
        """Return what the body takes."""
        return rows['observations']

    def _objective(self, rows: Rows) -> tuple[tf.Tensor, Scalars, Rows]:
        """Return `loss`, with what the trunk adds to it, and the states after the rows."""
        self._passes = []
        try:
            (loss, metrics), states = self.loss(rows), self._states_after(rows)
        finally:
            self._passes = None
        penalty = activity_penalty(self.body.trunk, self._inputs(rows), rows['mask'])
        return loss + penalty, metrics, states

    def _compile(self) -> None:
        """Build the two compiled functions: one that reads a batch, and one that updates on it."""
        self._compiled_for = self._fingerprint()
        xla = self._suits_xla()

        def look(table: Table, rows: tf.Tensor, number: Any, states: Rows) -> tuple[Rows, Rows]:
            def starting_from(first: Rows) -> tuple[Rows, Rows]:
                chunk = table.chunk(rows, number, first)
                features, _, after = self._run(chunk)
                return self._look(chunk, features), {**states, 'states': after}

            return table.either(
                number == 0, lambda: starting_from({}), lambda: starting_from(states)
            )

        def update(table: Table, plan: Any) -> Scalars:
            return self._update(table._replace(advance=self._states_after), plan)

        self.compiled_look = compile_function(look, xla)
        self.compiled_update = compile_function(update, xla)

    def _fingerprint(self) -> int:
        """Return a number that changes when any layer is frozen or regularised."""
        own = (x for x in vars(self).values() if isinstance(x, keras.Layer))
        return fingerprint(layers_in(self.policy, self._value_head, *own))

    def _suits_xla(self) -> bool:
        return suits_xla(layers_in(self.policy))

    def _sequences(self, episodes: EpisodeBatch) -> Sequences:
        return self.experience.cut(self, episodes)

    def _columns(self, episodes: EpisodeBatch) -> dict[str, np.ndarray]:
        """Return the [S, ...] arrays that this algorithm adds to the rows."""
        return {}

    def _shared_columns(self, episodes: EpisodeBatch, sequences: Sequences) -> Rows:
        """Return the [N, ...] arrays whose values all the steps of a sequence share."""
        if not self._samples_trials:
            return {}
        return self._read_tasks(episodes, sequences.first_episodes)

    def _prepare(self, episodes: EpisodeBatch) -> tuple[Table, Layout, dict[str, float]]:
        """Estimate the advantages, fit the baseline, and return all that `loss` reads."""
        sequences = self._sequences(episodes)
        layout = Layout(sequences, self.capacities, self.whole_sequences)
        columns = self._columns(episodes)
        columns |= {
            'actions': self.policy.head.events(episodes.actions),
            'rewards': episodes.rewards,
            **action_masks.column_of(episodes.agent_infos),
        }
        columns |= self._users_columns(episodes, taken=[*columns, *_FOUND_COLUMNS])
        shared = self._shared_columns(episodes, sequences)
        table = layout.table(columns, shared, self._state_names(), **self._carried())

        width = table.columns['observations'].shape[1]
        most_steps = LOOK_BYTES // width if self.packs_pictures else math.inf
        seen = layout.collect(self.compiled_look, table, most_steps)
        path = {'observations': sequences.inputs, 'features': seen.pop('features')}
        for name, values in columns.items():
            if name in self.baseline_inputs:
                path[name] = sequences.at_positions(values)
        for name, values in shared.items():
            if name in self.baseline.inputs:
                path[name] = layout.at_positions(values)
        if sequences.clock is not None:
            path['clock'] = sequences.clock

        rewards = sequences.rewards + seen.pop('bonus')[sequences.is_step]
        paid = dataclasses.replace(sequences, rewards=rewards, most_steps=layout.most_steps)
        estimates, metrics = self._estimate(episodes, path, paid, columns)
        found = seen | estimates | {'clock': clock_of(path, len(sequences.is_step))}
        return table._replace(columns=table.columns | layout.columns(found)), layout, metrics

    def _estimate(
        self, episodes: EpisodeBatch, path: Path, sequences: Sequences, columns: Rows
    ) -> tuple[Rows, dict[str, float]]:
        """Return each step's `advantages` and `returns`, and scalars to log."""
        found = self._advantages(episodes, path, sequences)
        if self._value_head is None:
            fit_baseline(self.baseline, path, sequences, self.discount, found.returns)
        else:
            self._value_head.model.rescale(found.returns)
        estimates = {'advantages': self._scaled(found), 'returns': found.returns}
        return estimates, found.metrics('Baseline')

    def _advantages(self, episodes: EpisodeBatch, path: Path, sequences: Sequences) -> Estimates:
        return estimate_advantages(self.baseline, path, sequences, self.discount, self.gae_lambda)

    def _scaled(self, found: Estimates) -> np.ndarray:
        values = found.advantages
        values = standardize(values, np.abs(found.returns).mean()) if self.center_adv else values
        return values - values.min() if self.positive_adv else values

    def _ratio(self, rows: Rows, features: tf.Tensor) -> tuple[tf.Tensor, Any]:
        """Return how much likelier each action has become, and the present distribution."""
        distribution = self.policy.head.density_in(rows, self.policy.head(features))
        log_probs = distribution.log_prob(rows['actions'])
        return likelihood_ratio(log_probs, rows['old_log_probs'], rows['mask']), distribution

    def _look(self, rows: Rows, features: tf.Tensor) -> Rows:
        """Return columns from the policy as it sampled, and a `bonus` that joins each reward."""
        parameters = self.policy.head(features)
        distribution = self.policy.head.density_in(rows, parameters)
        return {
            'features': features,
            'bonus': operand(self._entropy_in_reward) * self._entropy(distribution),
            'old_parameters': parameters,
            'old_log_probs': distribution.log_prob(rows['actions']),
        }

    def _divergence(self, rows: Rows, distribution: Any) -> tf.Tensor:
        old = self.policy.head.density_in(rows, rows['old_parameters'])
        return masked_mean(old.kl_divergence(distribution), rows['mask'])

    def _entropy(self, distribution: Any) -> tf.Tensor:
        entropy = self.policy.head.entropy(distribution)
        return tf.nn.softplus(entropy) if self.use_softplus_entropy else entropy

    def _plan(self, layout: Layout) -> Any:
        """Return which rows each step of `_update` reads."""
        raise NotImplementedError

    def _update(self, table: Table, plan: Any) -> Scalars:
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
    in_rewards = coefficient if method == 'max' else 0.0
    in_loss = 0.0 if stop_gradient else coefficient
    return in_rewards, in_loss
