"""RL2 (Duan et al. 2016; Wang et al. 2016): a recurrent policy that adapts through its memory.

A trial is several episodes on one task. It is treated as a single finite-horizon problem: the
memory and the returns run across its episodes, and stop at its end. Unlike in the paper, an episode
that ends early does not bring the next one's rewards nearer (`ops.returns.trial_advantages`), and
the default baseline shares the policy's memory instead of having its own.
"""

from dataclasses import dataclass
from typing import Any, ClassVar

from metarl_tf.algorithm import Preset
from metarl_tf.algos.ppo import PPO
from metarl_tf.algos.shared import trials
from metarl_tf.algos.shared.policy_gradient import Episodes
from metarl_tf.algos.shared.sequences import Sequences
from metarl_tf.algos.trpo import TRPO
from metarl_tf.core.batches import EpisodeBatch
from metarl_tf.core.checks import Fraction
from metarl_tf.core.contracts import TrainerServices
from metarl_tf.sampler import RL2Worker, Sampler


@dataclass(kw_only=True)
class RL2Settings(trials.TrialSettings):
    """The settings that RL2 has under PPO and under TRPO alike."""

    positional: ClassVar[tuple[str, ...]] = ()

    discount: Fraction = 0.97
    gae_lambda: Fraction = 0.9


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
        tasks = trials.tasks_of_batch(algo, trainer.seed, epoch)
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

    It needs only its tasks, which it wraps in `RL2Env` and `normalize`. Its defaults differ from
    those of `PPO`: `discount=0.97`, `gae_lambda=0.9`, and 4 passes of 4 minibatches at a rate of
    3e-3.

    Args:
        task_sampler: The training tasks.
        env_spec: By default, the policy's.
        policy: By default a `RecurrentPolicy`, with `use_changes=True` for a float Box of actions.
            If yours was not built for the wrapped tasks' spaces, the tasks are taken as they are.
        policy_args: The arguments of that default.
        memory: That default's memory. 'transformer' gets a window of a whole trial, up to 512.
        normalize_args: Those of `normalize`. By default it scales observations and rewards.
            With False the tasks are taken as they are, and must be in `RL2Env` already.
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
    preset = Preset(epochs=200, rates_fall=True)

    @dataclass(kw_only=True)
    class Settings(RL2Settings, PPO.Settings):
        """Its settings and their defaults."""

        def optimizer_defaults(self) -> dict[str, Any]:
            """Return the default rate, passes and minibatches."""
            return {'learning_rate': 3e-3, 'max_optimization_epochs': 4, 'n_minibatches': 4}


class RL2TRPO(TRPO):
    """RL2, optimised by TRPO. It takes the arguments of `TRPO`, and those that `RL2PPO` adds."""

    worker_class = RL2Worker
    experience = Trials()
    preset = Preset(epochs=200)

    @dataclass(kw_only=True)
    class Settings(RL2Settings, TRPO.Settings):
        """Its settings and their defaults."""
