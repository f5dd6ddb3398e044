"""The settings of RL2-SAC, and the defaults that follow from its tasks."""

import math
from dataclasses import dataclass
from typing import Any, Literal

import gymnasium

from metarl_tf.algos.sac import TemperatureSettings
from metarl_tf.algos.shared import smoothness
from metarl_tf.algos.shared.log_replay import LogSettings
from metarl_tf.algos.shared.off_policy import buffer_and_minimum, check_own_weights
from metarl_tf.algos.shared.settings import Rate
from metarl_tf.core import spaces
from metarl_tf.core.checks import (
    Count,
    CountOrZero,
    Fraction,
    NonNegative,
    Positive,
    PositiveFraction,
)
from metarl_tf.core.specs import as_env_spec, check_same_spaces
from metarl_tf.memories.choosing import another_like
from metarl_tf.networks.body import Trunk
from metarl_tf.networks.heads import CategoricalHead, SquashedHead
from metarl_tf.networks.products import ProductReadout
from metarl_tf.policies import RecurrentPolicy
from metarl_tf.q_functions import RecurrentQFunction
from metarl_tf.replay_buffer import PathBuffer
from metarl_tf.tasks import EnvPoolSampler

_WINDOW = 12
_BURN_IN = 4
_SMOOTHNESS = 0.2


@dataclass(kw_only=True)
class RL2SACSettings(LogSettings, TemperatureSettings):
    """`RL2SAC` describes these."""

    batch_steps = 600
    fewest_trials = 2
    default_log_alpha = -2.0

    env_spec: Any = None
    qf: Any = None
    replay_buffer: PathBuffer | None = None
    steps_per_epoch: Count = 5
    n_train_steps: Count = 100
    window: Count | Literal['trial'] | None = None
    burn_in: CountOrZero | None = None
    join_values: bool | None = None
    reward_focus: Fraction = 0.0
    buffer_batch_size: Count | None = None
    min_buffer_size: CountOrZero | None = None
    discount: Fraction | None = None
    reward_scale: Positive = 1.0
    task_loss_weight: NonNegative = 0.5
    exploration_bonus: NonNegative = 1.0
    smoothness: NonNegative | None = None
    cost_limit: NonNegative | None = None
    target_update_tau: PositiveFraction = 0.02
    policy_optimizer: Any = 'muon_adam'
    qf_optimizer: Any = 'muon_adam'
    memory_optimizer: Any = 'muon_adam'
    policy_lr: Rate = 3e-3
    qf_lr: Rate = 3e-3
    memory_lr: Rate = 3e-3

    def resolve(self) -> None:
        """Choose the discount and what is replayed, and build the critics and the buffer."""
        self.resolve_logs()
        if self.trials is not None:
            self._check_logs()
        if self.task_sampler is None:
            self.task_sampler = _only_task(self.env_spec)
            self.env_spec = None
        super().resolve()
        if self.discount is None:
            # A short horizon is learned in fewer env steps. Offline, there are none to save.
            self.discount = 0.98 if self.is_offline and self._is_continuous else 0.95
        self.window, self.burn_in = self._window_and_burn_in()
        if self.join_values is None:
            # Exploring for a later episode can be learned only from sequences that hold both.
            # From logs alone, joined values are the more reliable from seed to seed.
            holds_both = self.memory_steps() > (self.time_limit or math.inf)
            self.join_values = holds_both or self.is_offline
        usual = _SMOOTHNESS if self.can_settle else 0.0
        self.smoothness = smoothness.resolved(self.smoothness, usual, self.policy)
        self.qf = _critics(self.policy, self.qf)
        self.replay_buffer, self.min_buffer_size = buffer_and_minimum(
            self.replay_buffer, self.min_buffer_size
        )

    def memory_steps(self) -> int:
        """Return the steps of a replayed sequence."""
        trial_steps = super().memory_steps()
        window, burn_in = self._window_and_burn_in()
        return trial_steps if window == 'trial' else min(trial_steps, burn_in + window)

    def policy_defaults(self) -> dict[str, Any]:
        """Return the default policy's arguments. Continuous actions are squashed."""
        defaults = super().policy_defaults()
        defaults |= {'embed_apart': True, 'readout': 'product', 'head_sizes': ()}
        if self._is_continuous:
            defaults |= {'squash': True, 'std_share_network': True, 'init_std': 1.0}
        return defaults

    def check_policy(self) -> None:
        """Refuse a policy with no memory, or whose actions have no bounds."""
        if not isinstance(self.policy, RecurrentPolicy):
            raise TypeError(f"RL2SAC's policy must be a RecurrentPolicy, but got {self.policy!r}.")
        if not isinstance(self.policy.head, SquashedHead | CategoricalHead):
            raise ValueError(
                'RL2SAC needs Discrete actions, or a float Box and a policy with squash=True, '
                f'but the actions are {self.policy.action_space}. For any others, use RL2PPO.'
            )

    def _check_logs(self) -> None:
        """Refuse a cost limit that the logs cannot serve. With logs, updates start at once."""
        if self.cost_limit is not None and (self.is_offline or self.trials.columns.costs is None):
            raise ValueError('With trials, cost_limit needs their costs, and a task_sampler.')
        self.min_buffer_size = self.min_buffer_size or 0

    @property
    def _is_continuous(self) -> bool:
        return spaces.is_float_box(as_env_spec(self.env_spec).action_space)

    def _window_and_burn_in(self) -> tuple[int | Literal['trial'], int]:
        window = self.window
        if window is None:
            # Windows give a minibatch many more tasks than whole trials do.
            is_long = super().memory_steps() > _BURN_IN + _WINDOW
            window = _WINDOW if self._is_continuous and is_long else 'trial'
        if window != 'trial':
            return window, _BURN_IN if self.burn_in is None else self.burn_in
        if self.burn_in:
            raise ValueError('burn_in has no effect without window: whole trials are replayed.')
        return window, 0


def _only_task(env: Any) -> EnvPoolSampler:
    if not isinstance(env, gymnasium.Env):
        raise TypeError(
            'RL2SAC needs task_sampler=, or for an env with no tasks, the env itself as env_spec=; '
            f'got {env!r}.'
        )
    return EnvPoolSampler([env])


def _critics(policy: RecurrentPolicy, qf: Any) -> RecurrentQFunction:
    """Return the critics that were given, or else some that are shaped like the policy."""
    given = policy.arguments
    if qf is None:
        if isinstance(policy.body.trunk, Trunk) or given.get('cell') is not None:
            raise ValueError('The critics cannot share a trunk or a cell with the policy: give qf.')
        names = 'encoder_sizes', 'embed_apart', 'use_changes', 'trunk'
        alike = {name: given[name] for name in names if name in given}
        alike |= {'head_sizes': given['head_sizes']} if given.get('head_sizes') else {}
        alike['readout'] = 'product' if isinstance(policy.body.readout, ProductReadout) else None
        return RecurrentQFunction(policy.env_spec, memory=another_like(policy.body.memory), **alike)
    if not isinstance(qf, RecurrentQFunction):
        raise TypeError(f'qf must be a RecurrentQFunction, but got {qf!r}.')
    check_same_spaces('qf', qf.env_spec, 'the policy', policy.env_spec)
    check_own_weights(policy=policy, qf=qf)
    return qf
