"""Task embedding (Hausman et al. 2018), optimised by PPO: one policy, and a latent for each task.

The objective is the return, plus the policy's entropy, the embedding's entropy, and the
log-likelihood that an inference network gives the latent from recent observations. The paper
learns it off-policy with Retrace, and shows its inference network the action too.

Axes: B minibatch, M tasks, O observation, W window, Z latent.
"""

import dataclasses
from collections.abc import Mapping
from typing import Any, Literal

import numpy as np
import tensorflow as tf
from dowel import tabular

from metarl_tf import seeding
from metarl_tf.actors.heads import Parameters
from metarl_tf.algorithm import Preset, withheld
from metarl_tf.algos.ppo import FEEDFORWARD_STEPS, PPO
from metarl_tf.algos.shared.layout import Layout
from metarl_tf.algos.shared.policy_gradient import baseline_for
from metarl_tf.algos.shared.settings import optimizer_arguments
from metarl_tf.baselines import Baseline, ContinuousMLPBaseline
from metarl_tf.core import checks, pictures, spaces
from metarl_tf.core.batches import EpisodeBatch
from metarl_tf.core.checks import Count
from metarl_tf.core.runtime import compile_function, operand
from metarl_tf.core.specs import InOutSpec, as_env_spec
from metarl_tf.embeddings import GaussianMLPEmbedding
from metarl_tf.embeddings.gaussian import latent_space
from metarl_tf.networks.body import Body
from metarl_tf.networks.pictures import PictureEncoder
from metarl_tf.ops.chunks import Minibatches, Table
from metarl_tf.ops.loops import Rows, Scalars
from metarl_tf.ops.losses import masked_mean
from metarl_tf.ops.windows import MAX_WINDOW, windows_after
from metarl_tf.optimizers import FirstOrderOptimizer
from metarl_tf.optimizers.first_order import Plan, read_metrics
from metarl_tf.policies import GaussianMLPTaskEmbeddingPolicy, MLPPolicy
from metarl_tf.policies.conditioned import check_latent_dim
from metarl_tf.sampler import TaskEmbeddingWorker

_DEFAULT_LATENT_DIM = 2
_DEFAULT_WINDOW = 6
_INFERENCE_DEFAULTS = {'learning_rate': 1e-3, 'max_optimization_epochs': 5, 'n_minibatches': 8}


class TEPPO(PPO):
    """PPO on the tasks of a `MultiEnvWrapper`, through a learned embedding of each.

    Args:
        env_spec: An `EnvSpec` or an env, with a float Box of actions.
        policy: A `GaussianMLPTaskEmbeddingPolicy`. To have one built from `policy_args`, give the
            `MultiEnvWrapper` itself as `env_spec`.
        latent_dim: The width of the default policy's latent; 2 by default.
        baseline: By default a `ContinuousMLPBaseline` that sees the task too. With pictures, a
            `RecurrentBaseline`.
        sampler: A sampler of your own making. By default the trainer builds one.
        inference: A `GaussianMLPEmbedding` on the spec from `get_infer_spec`. By default it sees
            six observations, with any pictures as the policy's encoder gives them.
        policy_ent_coeff: The weight of the policy's entropy.
        entropy_method: As for `PPO`, but 'max' by default.
        encoder_ent_coeff: The weight of the embedding's entropy, which keeps it wide.
        inference_ce_coeff: Each reward is lowered by this times the inference network's
            cross-entropy, which makes different latents behave differently. With
            `use_softplus_entropy` its softplus is taken, so that it never rewards a longer episode.
        stop_ce_gradient: Let the cross-entropy act through the rewards alone. Otherwise it also
            draws each latent toward the one that was inferred.
        inference_optimizer: `FirstOrderOptimizer` or a subclass.
        inference_optimizer_args: Its arguments; 5 passes of 8 minibatches by default.
        **kwargs: The keyword arguments of `PPO`.
    """

    saved = (*PPO.saved, 'inference', 'inference_optimizer')
    worker_class = TaskEmbeddingWorker
    baseline_inputs = (*PPO.baseline_inputs, 'tasks', 'latents')
    policy: GaussianMLPTaskEmbeddingPolicy
    preset = Preset(normalizes=True, n_train_tasks=8, multi_task=True)

    @dataclasses.dataclass(kw_only=True)
    class Settings(PPO.Settings):
        """Its settings and their defaults."""

        memory: Any = withheld('Its policy is told the task, and has no memory.')
        latent_dim: Count | None = None
        entropy_method: Literal['max', 'regularized', 'no_entropy'] = 'max'
        policy_ent_coeff: float = 1e-3
        encoder_ent_coeff: float = 1e-3
        inference: Any = None
        inference_ce_coeff: float = 1e-3
        stop_ce_gradient: bool = False
        inference_optimizer: type[FirstOrderOptimizer] | None = None
        inference_optimizer_args: Mapping[str, Any] | None = None

        def resolve(self) -> None:
            """Build the default inference network, and complete its optimiser's arguments."""
            self._task_space = getattr(self.env_spec, 'task_space', None)
            super().resolve()
            if self.latent_dim not in (None, self.policy.latent_dim):
                raise ValueError(
                    f"latent_dim is {self.latent_dim}, but the policy's is "
                    f'{self.policy.latent_dim}. Leave it out.'
                )
            self.latent_dim = self.policy.latent_dim
            if self.inference is None:
                self.inference = _default_inference(self.policy)
            self.inference_optimizer = self.inference_optimizer or FirstOrderOptimizer
            self.inference_optimizer_args = optimizer_arguments(
                'inference_optimizer_args',
                self.inference_optimizer,
                self.inference_optimizer_args,
                _INFERENCE_DEFAULTS,
            )

        def default_policy(self) -> GaussianMLPTaskEmbeddingPolicy:
            """Return a policy with an embedding of the env's tasks."""
            if self._task_space is None:
                raise TypeError('TEPPO needs a policy, or a MultiEnvWrapper as its env_spec.')
            latent_dim = self.latent_dim or _DEFAULT_LATENT_DIM
            encoder = GaussianMLPEmbedding(TEPPO.get_encoder_spec(self._task_space, latent_dim))
            checks.keywords('policy_args', self.policy_args, MLPPolicy.__init__)
            return self.build_policy(GaussianMLPTaskEmbeddingPolicy, self.env_spec, encoder=encoder)

        def default_baseline(self) -> Baseline:
            """Return a baseline that sees the task, or that shares the picture encoder."""
            body = self.policy.inner.body
            if isinstance(body.trunk, PictureEncoder):
                return baseline_for(self.env_spec, body)
            return ContinuousMLPBaseline(self.env_spec, num_tasks=self.policy.num_tasks)

        def check_policy(self) -> None:
            """Refuse a policy that has no embedding."""
            if not isinstance(self.policy, GaussianMLPTaskEmbeddingPolicy):
                raise TypeError(
                    f'policy must be a GaussianMLPTaskEmbeddingPolicy, but got {self.policy!r}.'
                )

        def optimizer_defaults(self) -> dict[str, Any]:
            """Return the default rate, passes and minibatches."""
            return FEEDFORWARD_STEPS

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.window = _window_of(self.inference, self.policy)
        self.inference_optimizer: Any = self.inference_optimizer(**self.inference_optimizer_args)
        self.inference_optimizer.build([self.inference])
        self.compiled_inference = compile_function(self._train_inference)

    @staticmethod
    def get_encoder_spec(task_space: spaces.Space, latent_dim: int) -> InOutSpec:
        """Return the spec of the policy's encoder, given a `MultiEnvWrapper`'s `task_space`."""
        return InOutSpec(task_space, latent_space(check_latent_dim(latent_dim)))

    @staticmethod
    def get_infer_spec(env_spec: Any, latent_dim: int, inference_window_size: int) -> InOutSpec:
        """Return the spec of the inference network, which takes [W, O] flat observations."""
        size = checks.count('inference_window_size', inference_window_size, maximum=MAX_WINDOW)
        shape = (size, as_env_spec(env_spec).observation_space.flat_dim)
        windows = spaces.Box(-np.inf, np.inf, shape)
        return InOutSpec(windows, latent_space(check_latent_dim(latent_dim)))

    def train_once(self, itr: int, episodes: EpisodeBatch) -> dict[str, float]:
        """Log a batch and the embeddings that it was sampled on, and update on it."""
        means, deviations = self.policy.embeddings()
        for task, axis in np.ndindex(means.shape):
            tabular.record(f'Embedding/Task{task}/Mean{axis}', float(means[task, axis]))
            tabular.record(f'Embedding/Task{task}/Std{axis}', float(deviations[task, axis]))
        return super().train_once(itr, episodes)

    def loss(self, rows: Rows) -> tuple[tf.Tensor, Scalars]:
        """Return PPO's loss, with the embedding's terms, and scalars to log.

        Args:
            rows: Those of `PPO`; `tasks`, [B, M], one-hot; `latent_noise`, [B, Z]; and `inferred`,
                the inference network's parameters before it learned from this batch.
        """
        loss, metrics = super().loss(rows)
        head = self.policy.encoder.head
        mask = rows['mask']
        latents, embedding = self._latents(rows)
        entropy = masked_mean(head.density(embedding).entropy(), mask)
        loss -= operand(self.encoder_ent_coeff) * entropy
        if not self.stop_ce_gradient:
            penalty = self._penalty(-head.density(rows['inferred']).log_prob(latents))
            loss += masked_mean(penalty, mask)
        return loss, metrics | {'EncoderEntropy': entropy}

    def _body(self, policy: Any) -> Body:
        return policy.inner.body

    def _inputs(self, rows: Rows) -> Any:
        return rows['observations'], self._latents(rows)[0]

    def _latents(self, rows: Rows) -> tuple[tf.Tensor, Parameters]:
        """Draw each row's latent again with its own noise, so that the encoder gets a gradient."""
        encoder = self.policy.encoder
        by_task = encoder(tf.eye(self.policy.num_tasks))
        embedding = {name: rows['tasks'] @ values for name, values in by_task.items()}
        return encoder.head.sample(embedding, rows['latent_noise']), embedding

    def _penalty(self, cross_entropy: tf.Tensor) -> tf.Tensor:
        softened = tf.nn.softplus(cross_entropy) if self.use_softplus_entropy else cross_entropy
        return operand(self.inference_ce_coeff) * softened

    def _columns(self, episodes: EpisodeBatch) -> dict[str, np.ndarray]:
        infos = episodes.agent_infos
        inputs = self._for_inference(episodes.observations)
        lasts = self._for_inference(episodes.last_observations)
        windows = windows_after(inputs, lasts, episodes.lengths, self.window)
        noise = (infos['latent'] - infos['latent_mean']) / np.exp(infos['latent_log_std'])
        return super()._columns(episodes) | {
            'tasks': episodes.env_infos['task_onehot'],
            'latents': infos['latent'],
            'latent_noise': noise,
            'windows': windows.reshape(len(inputs), -1),
        }

    def _for_inference(self, observations: np.ndarray) -> np.ndarray:
        """Return observations as the inference network takes them: flat, or else encoded."""
        space = self.env_spec.observation_space
        if self.inference.input_dim == self.window * space.flat_dim:
            return spaces.network_input(space, observations)
        encode = self.body.trunk.to_numpy()  # type: ignore[union-attr]
        return np.concatenate([encode(flat) for _, flat in pictures.in_parts(space, observations)])

    def _look(self, rows: Rows, features: tf.Tensor) -> Rows:
        """Charge each step for its cross-entropy, before the inference network can memorise it."""
        seen = super()._look(rows, features)
        inferred = self.inference(rows['windows'])
        cross_entropy = -self.inference.head.density(inferred).log_prob(rows['latents'])
        bonus = seen['bonus'] - self._penalty(cross_entropy)
        return seen | {'inferred': inferred, 'bonus': bonus}

    def _prepare(self, episodes: EpisodeBatch) -> tuple[Table, Layout, dict[str, float]]:
        """Do as PPO does, and then train the inference network."""
        table, layout, metrics = super()._prepare(episodes)
        rng = seeding.generator(self.seed, 'inference', self.inference_optimizer.updates)
        plan = layout.plan(self.inference_optimizer, rng)
        learned = read_metrics(
            self.compiled_inference(table, plan, layout.whole_batch()), 'inference'
        )
        return table, layout, metrics | {f'Inference/{name}': x for name, x in learned.items()}

    def _train_inference(self, table: Table, plan: Plan, whole_batch: Minibatches) -> Scalars:
        def cross_entropy(parameters: Parameters, rows: Rows) -> tf.Tensor:
            log_probs = self.inference.head.density(parameters).log_prob(rows['latents'])
            return -masked_mean(log_probs, rows['mask'])

        def errors(rows: Rows) -> tuple[Any, Rows]:
            squares = tf.reduce_mean((rows['inferred']['mean'] - rows['latents']) ** 2, -1)
            return (cross_entropy(rows['inferred'], rows), masked_mean(squares, rows['mask'])), {}

        def loss(rows: Rows) -> tuple[tf.Tensor, Scalars]:
            return cross_entropy(self.inference(rows['windows']), rows), {}

        before, mean_square = whole_batch.of(table).mean(errors)
        metrics = {'CrossEntropy': before, 'RMSE': tf.sqrt(mean_square)}
        return metrics | self.inference_optimizer.minimize(loss, table, plan)


def _default_inference(policy: GaussianMLPTaskEmbeddingPolicy) -> GaussianMLPEmbedding:
    spec = TEPPO.get_infer_spec(policy.env_spec, policy.latent_dim, _DEFAULT_WINDOW)
    if width := _encoded_width(policy):
        windows = spaces.Box(-np.inf, np.inf, (_DEFAULT_WINDOW, width))
        spec = InOutSpec(windows, spec.output_space)
    return GaussianMLPEmbedding(spec, std_share_network=True, init_std=1.0)


def _encoded_width(policy: GaussianMLPTaskEmbeddingPolicy) -> int:
    """Return the width of an observation after the policy's picture encoder, or 0 with none."""
    trunk = policy.inner.body.trunk
    return trunk.output_size - policy.latent_dim if isinstance(trunk, PictureEncoder) else 0


def _window_of(inference: Any, policy: GaussianMLPTaskEmbeddingPolicy) -> int:
    """Return how many observations an inference network sees, if it fits the policy."""
    if not isinstance(inference, GaussianMLPEmbedding) or inference is policy.encoder:
        raise TypeError(f'inference must be a GaussianMLPEmbedding of its own; got {inference!r}.')
    shape: tuple[int, ...] = inference.spec.input_space.shape or ()
    takes_encoded = shape[1:] == (_encoded_width(policy),)
    width = shape[1] if takes_encoded else policy.env_spec.observation_space.flat_dim
    window, rest = divmod(inference.input_dim, width)
    if rest or (len(shape) > 1 and shape[0] != window):
        raise ValueError(
            f'inference must take windows of observations of {width} numbers, but takes '
            f'{inference.spec.input_space}. Build it on the spec from get_infer_spec.'
        )
    if inference.output_dim != policy.latent_dim:
        raise ValueError(
            f"inference gives latents of {inference.output_dim} numbers, but the policy's have "
            f'{policy.latent_dim}.'
        )
    return window
