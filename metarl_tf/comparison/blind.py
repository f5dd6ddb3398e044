"""The learner that scores 0 in a comparison: RL2-PPO with no means of finding out its task."""

from dataclasses import dataclass
from typing import Any

from metarl_tf.algorithm import withheld
from metarl_tf.algos import RL2PPO
from metarl_tf.baselines import Baseline, RecurrentBaseline
from metarl_tf.core.checks import Count
from metarl_tf.policies import MLPPolicy


class BlindPPO(RL2PPO):
    """`RL2PPO` for a policy that has no memory, and sees neither its last action nor its reward.

    It has the same batches, optimiser and bonuses, so that a score measures adapting alone.
    """

    @dataclass(kw_only=True)
    class Settings(RL2PPO.Settings):
        """Its settings and their defaults."""

        adds_rl2_inputs = False

        episodes_per_trial: Count = 1
        memory: Any = withheld('A memory would find out the task.')

        def default_policy(self) -> MLPPolicy:
            """Return an `MLPPolicy` whose last layer is as wide as the default readout."""
            shape = {'hidden_sizes': (64, 128), 'hidden_nonlinearity': 'relu'}
            return self.build_policy(MLPPolicy, self.env_spec, **shape)

        def default_baseline(self) -> Baseline:
            """Return a value head on the policy's features."""
            return RecurrentBaseline(self.env_spec)
