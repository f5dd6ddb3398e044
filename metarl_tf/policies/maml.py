"""MAML's policy, which adapts by gradient steps on its own weights.

Axes: M tasks, S the steps of one task's episodes, P the trainable weights, laid end to end.
"""

import copy
import math
from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from metarl_tf.actors.adapting import AdaptingActor, Experience, TaskWeightsActor, Template
from metarl_tf.actors.frozen import FrozenPolicy
from metarl_tf.actors.heads import Parameters
from metarl_tf.actors.network import NetworkActor
from metarl_tf.core import action_masks, checks
from metarl_tf.core.action_masks import FORBIDDEN
from metarl_tf.core.runtime import compile_function, read
from metarl_tf.core.trees import Tree
from metarl_tf.networks.heads import Head
from metarl_tf.ops.chunks import padded
from metarl_tf.ops.linear import assign_flat
from metarl_tf.ops.loops import Rows
from metarl_tf.ops.losses import likelihood_ratio
from metarl_tf.ops.returns import task_advantages
from metarl_tf.policies.policy import Policy
from metarl_tf.saving.state import named_parts, trainable_variables


@keras.saving.register_keras_serializable('metarl_tf')
class MAMLPolicy(Policy):
    """A policy with no memory, and the rule by which it adapts. `MAMLPPO` describes the arguments.

    Calling it, or `get_action`, uses the meta-learned weights. Samplers and `load_agent` keep
    each task's adapted weights themselves.
    """

    saved = ('inner',)
    body = property(lambda self: self.inner.body)
    head = property(lambda self: self.inner.head)

    def __init__(
        self,
        inner: Policy,
        *,
        inner_lr: float | Sequence[float] = 0.1,
        n_inner_steps: int = 1,
        episodes_per_step: int = 20,
        discount: float = 0.99,
        gae_lambda: float = 1.0,
        name: str | None = None,
    ) -> None:
        super().__init__(_checked(inner).env_spec, name)
        self.inner = inner
        self.statistics = inner.statistics
        rates = inner_lr if isinstance(inner_lr, Sequence) else [inner_lr]
        self.inner_lrs = tuple(checks.number('inner_lr', rate, low=0) for rate in rates)
        checks.count('The length of inner_lr', len(rates))
        self.n_inner_steps = checks.count('n_inner_steps', n_inner_steps, maximum=20)
        self.episodes_per_step = checks.count('episodes_per_step', episodes_per_step)
        self.discount = checks.number('discount', discount, 0, 1)
        self.gae_lambda = checks.number('gae_lambda', gae_lambda, 0, 1)
        # An actor takes too few steps to repay XLA's compiling.
        self._traced_step = compile_function(self.inner_step, xla=False)

    def flat_weights(self) -> np.ndarray:
        """Return [P]: the meta-learned weights."""
        return np.concatenate([read(v).ravel() for v in trainable_variables(self.inner)])

    def parameters(self, weights: tf.Tensor, observations: tf.Tensor) -> Parameters:
        """Return the distributions, [M, S, ...], of M policies that have [M, P] weights."""
        variables = trainable_variables(self.inner)
        parts = tf.split(weights, [math.prod(v.shape) for v in variables], 1)
        with keras.StatelessScope() as scope:
            for variable, part in zip(variables, parts, strict=True):
                # Kernels are [M, inputs, outputs], and vectors [M, 1, size].
                shape = variable.shape if len(variable.shape) == 2 else (1, *variable.shape)
                scope.add_update((variable, tf.reshape(part, (-1, *shape))))
            return self.inner(observations)[0]

    def rate(self, step: int) -> float:
        """Return the size of a task's gradient step, counted from 0."""
        return self.inner_lrs[min(step, len(self.inner_lrs) - 1)]

    def inner_step(
        self, weights: tf.Tensor, rows: Rows, rate: float, first_order: bool = False
    ) -> tf.Tensor:
        """Return the [M, P] weights after one policy-gradient step on each task's rows.

        The objective is each step's likelihood ratio times its advantage. A log-likelihood in the
        ratio's place has the same gradient, but a second derivative that gives the exploring
        actions no credit for the step that they lead to (Rothfuss et al. 2019).

        Args:
            weights: [M, P].
            rows: `observations`, `actions`, `advantages` and `mask`, each [M, S, ...]. With no
                `old_parameters`, the actions are taken to have been sampled with `weights`.
            rate: The size of the step.
            first_order: Let no derivative through the step.
        """
        weights = tf.convert_to_tensor(weights)
        with tf.GradientTape(watch_accessed_variables=False) as tape:
            tape.watch(weights)
            parameters = self.parameters(weights, rows['observations'])
            old = rows.get('old_parameters') or tf.nest.map_structure(tf.stop_gradient, parameters)
            counts = tf.maximum(tf.reduce_sum(rows['mask'], 1, keepdims=True), 1)
            gain = tf.reduce_sum(self.ratio(parameters, old, rows) * rows['advantages'] / counts)
        gradient = tape.gradient(gain, weights)
        return weights + rate * (tf.stop_gradient(gradient) if first_order else gradient)

    def ratio(self, parameters: Parameters, old: Parameters, rows: Rows) -> tf.Tensor:
        """Return how much likelier each of the rows' actions is than under `old`."""
        densities = (self.head.density_in(rows, x) for x in (parameters, old))
        now, before = (each.log_prob(rows['actions']) for each in densities)
        return likelihood_ratio(now, before, rows['mask'])

    def actor(self) -> AdaptingActor:
        """Return the acting half, which adapts by itself."""
        return AdaptingActor(
            template=self._template(),
            weights=self.flat_weights(),
            descend=self._descend,
            episodes_per_step=self.episodes_per_step,
            noise_size=self.noise_size,
        )

    def on_tasks(self, weights: np.ndarray) -> FrozenPolicy:
        """Return a policy that gives each row of [M, P] weights to `episodes_per_step` envs."""
        actor = TaskWeightsActor(self._template(), weights, self.episodes_per_step, self.noise_size)
        return FrozenPolicy(actor, self.env_spec, self.statistics)

    def adapted(self, state: Tree) -> Policy:
        """Return a plain policy with the weights in an agent's `state`."""
        policy = copy.deepcopy(self.inner)
        assign_flat(trainable_variables(policy), state['weights'])
        return policy

    def get_actions(self, observations: Any) -> tuple[np.ndarray, Parameters]:
        """Sample an action for each of B envs, from the meta-learned weights."""
        return self.inner.get_actions(observations)

    def _template(self) -> Template:
        trained = set(map(id, trainable_variables(self.inner)))
        parts = ((path, x) for path, x in named_parts(self.inner) if id(x) in trained)
        actor = NetworkActor(
            body=self.body.to_numpy(),
            head=self.head.to_numpy(),
            state_size=0,
            noise_size=self.noise_size,
            records_state=False,
        )
        return Template(actor, [(path[1:], tuple(x.shape)) for path, x in parts])

    def _descend(self, weights: np.ndarray, experience: Experience, step: int) -> np.ndarray:
        """Return one task's [P] weights after its gradient step of this number."""
        observations, actions, rewards, forbidden, lengths = experience
        steps = {
            'observations': observations,
            'actions': self.head.events(actions),
            'advantages': task_advantages(
                observations, rewards, lengths[None], self.discount, self.gae_lambda
            ),
            'mask': np.ones(len(rewards)),
        }
        if action_masks.fits(self.action_space):
            steps[FORBIDDEN] = forbidden.astype(np.float32)
        # Each new size is traced again, so the steps are padded to a power of two.
        size = 1 << (len(rewards) - 1).bit_length()
        rows = tf.nest.map_structure(lambda column: padded(column, size)[None], steps)
        return self._traced_step(weights[None], rows, self.rate(step)).numpy()[0]


def _checked(policy: Any) -> Policy:
    if not isinstance(policy, Policy) or not isinstance(policy.head, Head) or policy.state_size:
        raise TypeError(
            f"MAML's policy must be an MLPPolicy, such as a GaussianMLPPolicy, but got {policy!r}. "
            'It adapts through its weights, and takes no memory.'
        )
    if policy.body.trunk is not None:
        raise ValueError(
            'MAML samples with other weights on each task, which only dense layers allow. Give its '
            'policy trunk=None, which reads a picture as plain numbers, or use RL2PPO.'
        )
    if policy.action_space.shape is None:
        raise ValueError(f'MAML takes no Dict or Tuple actions, but got {policy.action_space}.')
    return policy
