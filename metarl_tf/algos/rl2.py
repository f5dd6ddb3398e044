"""RL2 (Duan et al. 2016; Wang et al. 2016): a recurrent policy that adapts through its memory.

A trial is several episodes on one task. It is treated as a single finite-horizon problem: the
memory and the returns run across its episodes, and stop at its end. Unlike in the paper, an episode
that ends early does not bring the next one's rewards nearer (`ops.returns.trial_advantages`), and
the default baseline shares the policy's memory instead of having its own.
"""

from collections.abc import Mapping
from typing import Any

from metarl_tf.algos.ppo import PPO
from metarl_tf.algos.shared import trials
from metarl_tf.algos.shared.experience import Episodes
from metarl_tf.algos.shared.policy_gradient import check_optimizer
from metarl_tf.algos.shared.sequences import Sequences
from metarl_tf.algos.shared.tasks import tasks_of_batch
from metarl_tf.algos.trpo import TRPO
from metarl_tf.core.batches import EpisodeBatch
from metarl_tf.core.contracts import TrainerServices
from metarl_tf.evaluation import MetaEvaluator
from metarl_tf.optimizers import FirstOrderOptimizer
from metarl_tf.sampler import RL2Worker, Sampler

# The defaults when RL2 builds the policy itself.
_HORIZON = {'discount': 0.97, 'gae_lambda': 0.9}
_PPO_STEPS = {'learning_rate': 3e-3, 'n_minibatches': 4}
_BATCH = 12_800, 32
"""The env steps of an epoch by default, and the fewest trials."""


class Trials(Episodes):
    """One trial on each of `meta_batch_size` new tasks. Each trial is a sequence."""

    def check_sampler(self, algo: Any, sampler: Sampler) -> None:
        """Refuse tasks that lack RL2's inputs."""
        trials.check_inputs(algo, sampler)

    def check_batch_size(self, algo: Any, batch_size: int | None) -> None:
        """Refuse a `batch_size` other than the one that the trials amount to."""
        trials.check_batch_size(algo, batch_size)

    def epoch(self, algo: Any, trainer: TrainerServices, epoch: int) -> None:
        """Sample the trials, have the algorithm update on them, and log how it adapts."""
        tasks = tasks_of_batch(algo, trainer.seed, epoch)
        # A quota of one step makes each slot do exactly one trial.
        episodes = trainer.obtain_episodes(epoch, algo.meta_batch_size, env_update=tasks)
        algo.train_once(epoch, episodes)
        trials.log_trials(episodes, algo.episodes_per_trial)
        algo.meta_test(trainer, epoch)

    def cut(self, algo: Any, episodes: EpisodeBatch) -> Sequences:
        """Return the trials."""
        sizes = algo.body.state_size, algo.episodes_per_trial
        return Sequences.of_trials(episodes, *sizes, algo.packs_pictures)


class RL2PPO(PPO):
    """RL2, optimised by PPO. It takes the arguments of `PPO`, all by keyword, and these.

    It needs only its tasks. With no `policy` it builds one, wraps the tasks in `RL2Env`
    and `normalize`, and has other defaults: `discount=0.97`, `gae_lambda=0.9`, and 4 minibatches at
    a rate of 3e-3. With a float Box of actions, that policy has `use_changes=True`.

    Args:
        task_sampler: The training tasks. With a `policy` and no `normalize_args`, they are taken
            as they are, and must be wrapped in `RL2Env`.
        env_spec: By default, the policy's.
        policy: By default a `RecurrentPolicy`.
        policy_args: The arguments of that default.
        memory: That default's memory. 'transformer' gets a window of a whole trial, up to 512.
        normalize_args: Those of `normalize`. By default it scales observations and rewards.
        meta_batch_size: The trials of an epoch, each on a newly drawn task. By default, as many
            as fill 12,800 steps, from 32 to 1,000.
        episodes_per_trial: The episodes of a trial.
        observe_reward: If false, the reward trains the policy but is never shown to it. The agent
            then adapts from its observations alone, and runs where no reward can be measured.
        meta_evaluator: Measures adaptation to test tasks while training.
        n_epochs_per_eval: It does so after every this many epochs.
    """

    worker_class = RL2Worker
    experience = Trials()

    def __init__(
        self,
        *,
        task_sampler: Any,
        env_spec: Any = None,
        policy: Any = None,
        policy_args: Mapping[str, Any] | None = None,
        memory: Any = None,
        normalize_args: Mapping[str, Any] | None = None,
        meta_batch_size: int | None = None,
        episodes_per_trial: int = 2,
        observe_reward: bool = True,
        meta_evaluator: MetaEvaluator | None = None,
        n_epochs_per_eval: int = 10,
        **kwargs: Any,
    ) -> None:
        if policy is None:
            optimizer = check_optimizer(self, kwargs.get('optimizer'), FirstOrderOptimizer)
            kwargs['optimizer_args'] = optimizer.settings(kwargs.get('optimizer_args'), _PPO_STEPS)
        given = policy, policy_args, normalize_args, memory, episodes_per_trial, observe_reward
        parts = _take_tasks(self, task_sampler, env_spec, *given, kwargs.get('max_episode_length'))
        super().__init__(**parts | kwargs)
        sizes = meta_batch_size, episodes_per_trial, meta_evaluator, n_epochs_per_eval
        trials.plan_trials(self, *sizes, _BATCH)


class RL2TRPO(TRPO):
    """RL2, optimised by TRPO. It takes the arguments of `TRPO`, and those that `RL2PPO` adds."""

    worker_class = RL2Worker
    experience = Trials()

    def __init__(
        self,
        *,
        task_sampler: Any,
        env_spec: Any = None,
        policy: Any = None,
        policy_args: Mapping[str, Any] | None = None,
        memory: Any = None,
        normalize_args: Mapping[str, Any] | None = None,
        meta_batch_size: int | None = None,
        episodes_per_trial: int = 2,
        observe_reward: bool = True,
        meta_evaluator: MetaEvaluator | None = None,
        n_epochs_per_eval: int = 10,
        **kwargs: Any,
    ) -> None:
        given = policy, policy_args, normalize_args, memory, episodes_per_trial, observe_reward
        parts = _take_tasks(self, task_sampler, env_spec, *given, kwargs.get('max_episode_length'))
        super().__init__(**parts | kwargs)
        sizes = meta_batch_size, episodes_per_trial, meta_evaluator, n_epochs_per_eval
        trials.plan_trials(self, *sizes, _BATCH)


def _take_tasks(algo: Any, tasks: Any, env_spec: Any, policy: Any, *given: Any) -> dict[str, Any]:
    """Give the algorithm its tasks, and return the arguments that follow from them."""
    defaults = _HORIZON if policy is None else {}
    policy = trials.take_policy(algo, tasks, policy, *given, defaults=trials.policy_defaults)
    env_spec = getattr(policy, 'env_spec', None) if env_spec is None else env_spec
    return defaults | {'env_spec': env_spec, 'policy': policy}
