"""How meta-learners draw and check their tasks, and what those that sample trials share."""

import warnings
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, ClassVar

import numpy as np

from metarl_tf import seeding
from metarl_tf.algorithm import Algorithm, withheld
from metarl_tf.algos.shared.settings import MemorySettings, TaskSettings
from metarl_tf.core import checks, pictures, spaces
from metarl_tf.core.batches import EpisodeBatch
from metarl_tf.core.checks import Count, TaskCount
from metarl_tf.envs.batch.anatomy import Anatomy
from metarl_tf.evaluation.meta_evaluator import log_by_episode
from metarl_tf.outcomes import outcomes
from metarl_tf.policies import RecurrentPolicy
from metarl_tf.sampler import Sampler
from metarl_tf.sampler.env_pool import look_at
from metarl_tf.tasks.env_update import EnvUpdate
from metarl_tf.tasks.samplers import draw_tasks, peek_task
from metarl_tf.transforms.pipeline import check_same_transforms

_MOST_DEFAULT_TRIALS = 1000
_LONGEST_DASH = 100
_PRODUCT = 'meta_batch_size x episodes_per_trial x max_episode_length'


@dataclass(kw_only=True)
class TrialSettings(TaskSettings, MemorySettings):
    """The settings of a method that samples trials with RL2's inputs. `RL2PPO` describes them.

    Attributes:
        batch_steps: By default, a batch has as many trials as fill this many env steps.
        fewest_trials: But it has at least this many.
    """

    adds_rl2_inputs = True
    batch_steps: ClassVar[int] = 12_800
    fewest_trials: ClassVar[int] = 32

    meta_batch_size: TaskCount | None = None
    episodes_per_trial: Count = 2
    n_envs: int | None = withheld('It has one env for each trial, so give meta_batch_size.')
    worker_args: Mapping[str, Any] = field(init=False)

    @property
    def trial_steps(self) -> int:
        """The steps of a trial whose episodes run to their time limit, or a guess at them."""
        return self.episodes_per_trial * (self.time_limit or self.batch_steps)

    @property
    def can_settle(self) -> bool:
        """Whether an episode is long enough for an agent to spend most of it holding steady.

        The defaults that make it calm and precise there would slow it in a short dash to a goal.
        """
        return self.time_limit is None or self.time_limit > _LONGEST_DASH

    def resolve(self) -> None:
        """Fit the number of trials to the time limit."""
        super().resolve()
        if self.adds_rl2_inputs and not self.policy.state_size:
            warnings.warn(
                f'{type(self.policy).__name__} has no memory, so it sees only the previous step. '
                'RL2 is meant for a RecurrentPolicy, such as GaussianGRUPolicy.',
                stacklevel=2,
            )
        if self.meta_batch_size is None:
            filling = max(self.batch_steps // self.trial_steps, self.fewest_trials)
            self.meta_batch_size = min(filling, _MOST_DEFAULT_TRIALS)
        steps = self.meta_batch_size * self.episodes_per_trial * (self.time_limit or 1)
        checks.count(_PRODUCT, steps, maximum=checks.MAX_BATCH_STEPS)
        self.n_envs = self.meta_batch_size
        self.worker_args = {'n_episodes_per_trial': self.episodes_per_trial}

    def memory_steps(self) -> int:
        """Return the steps of a trial."""
        return self.episodes_per_trial * super().memory_steps()

    def default_policy(self) -> Any:
        """Return a `RecurrentPolicy`."""
        return self.build_policy(RecurrentPolicy, self.env_spec, **self.policy_defaults())

    def policy_defaults(self) -> dict[str, Any]:
        """Return its arguments. With continuous actions it sees how its inputs change."""
        has_trunk = (self.policy_args or {}).get('trunk') not in (None, 'pictures')
        is_vector = not (has_trunk or pictures.pictures_in(self.env_spec.observation_space))
        has_changes = is_vector and spaces.is_float_box(self.env_spec.action_space)
        return {'use_changes': has_changes and ('effects' if self.can_settle else True)}


def own_vector_size(algo: Algorithm) -> int:
    """Return the entries of an observation that come before RL2's inputs; 0 if it has pictures."""
    spec = algo.env_spec
    if pictures.pictures_in(spec.observation_space):
        return 0
    added = spec.action_space.flat_dim + 2 if algo.Settings.adds_rl2_inputs else 0
    return spec.observation_space.flat_dim - added


def first_task(algo: Algorithm) -> Anatomy:
    """Return a training task, wrapped, for its spec and its transforms."""
    return look_at(algo.wrap_tasks(peek_task(algo.task_sampler)))


def check_tasks(sampler: Sampler, task: Anatomy) -> None:
    """Refuse a task that the policy does not fit, or that is wrapped unlike the sampler's env."""
    given = sampler.probe()
    for live in (given, task):
        sampler.check(live)
    check_same_transforms("setup's env", given.wrappers, "task_sampler's", task.wrappers)


def tasks_of_batch(algo: Algorithm, seed: int, number: int) -> list[EnvUpdate]:
    """Return the `meta_batch_size` wrapped tasks of a run's batch."""
    seed = seeding.derive(seed, 'training tasks', number)
    return algo.wrap_tasks(draw_tasks(algo.task_sampler, algo.meta_batch_size, seed))


def check_inputs(algo: Algorithm, sampler: Sampler) -> None:
    """Refuse tasks that lack RL2's inputs, if the method needs those."""
    task = first_task(algo)
    for live in (sampler.probe(), task):
        if algo.Settings.adds_rl2_inputs and not live.pipeline.has_rl2_inputs:
            raise ValueError(
                f'{type(algo).__name__} needs its tasks wrapped in RL2Env, which shows the '
                f'policy its last action and reward, but got {live.env}. It adds that itself '
                'if it is given no policy, or one that was built for its wrappers.'
            )
    check_tasks(sampler, task)


def batch_steps(algo: Algorithm) -> int:
    """Return the env steps of a batch of trials whose episodes run to their time limit."""
    return algo.meta_batch_size * algo.episodes_per_trial * (algo.max_episode_length or 1)


def check_batch_size(algo: Algorithm, batch_size: int | None) -> None:
    """Refuse a `batch_size` other than the one that the trials amount to."""
    steps = batch_steps(algo)
    if batch_size not in (None, checks.count(_PRODUCT, steps, maximum=checks.MAX_BATCH_STEPS)):
        raise ValueError(
            f'batch_size is {batch_size}, but a batch of RL2 is {_PRODUCT} = {steps} steps. '
            'Leave it out.'
        )


def log_trials(episodes: EpisodeBatch, episodes_per_trial: int) -> None:
    """Record how the training trials went, for each place in the trial."""
    found = outcomes(episodes)
    places = episodes.episode_infos['episode'][found.index]
    counts = np.bincount(places, minlength=episodes_per_trial)
    returns = np.bincount(places, found.returns) / counts
    successes = None if found.successes is None else np.bincount(places, found.successes) / counts
    log_by_episode(returns[None], None if successes is None else successes[None], 'Evaluation')
