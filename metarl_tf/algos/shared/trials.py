"""What the RL2 algorithms share: their tasks, their default policy, and how they sample trials."""

import math
import warnings
from collections.abc import Callable, Mapping
from typing import Any

from metarl_tf.algos.shared.tasks import check_tasks, first_task, record_policy, take_tasks
from metarl_tf.core import checks, pictures, spaces
from metarl_tf.core.batches import EpisodeBatch
from metarl_tf.core.specs import EnvSpec, smallest_limit
from metarl_tf.evaluation.meta_evaluator import check_meta_evaluator, log_by_episode
from metarl_tf.memories.choosing import read_memory
from metarl_tf.outcomes import outcomes
from metarl_tf.policies import RecurrentPolicy
from metarl_tf.sampler import Sampler


def policy_defaults(spec: EnvSpec, given: Mapping[str, Any]) -> dict[str, Any]:
    """Return the default policy's arguments: it sees its inputs' changes where it steers a body."""
    has_trunk = given.get('trunk') not in (None, 'pictures')
    is_vector = not (has_trunk or pictures.pictures_in(spec.observation_space))
    return {'use_changes': is_vector and spaces.is_float_box(spec.action_space)}


def take_policy(
    algo: Any,
    tasks: Any,
    policy: Any,
    policy_args: Any,
    normalize_args: Any,
    memory: Any,
    episodes: Any,
    observe_reward: bool,
    limit: int | None,
    most_steps: float = math.inf,
    *,
    defaults: Callable[[EnvSpec, Any], Mapping[str, Any]] = lambda spec, given: {},
    cls: Any = RecurrentPolicy,
) -> Any:
    """Give the algorithm its tasks, and return the policy that was given, or one that fits them.

    A transformer's window is fitted to a trial under this time `limit`, or to `most_steps`.
    """
    if memory is not None and (policy is not None or 'memory' in (policy_args or ())):
        raise ValueError('memory is for the default policy, so give it there or here, not both.')
    take_tasks(
        algo, tasks, policy, policy_args, normalize_args, rl2=True, observe_reward=observe_reward
    )
    if policy is None:
        spec = first_task(algo).spec
        settings = checks.keywords('policy_args', policy_args, cls.__init__)
        limit = smallest_limit(limit, spec.max_episode_length) or 0
        steps = int(min(checks.count('episodes_per_trial', episodes) * limit, most_steps))
        settings['memory'] = read_memory(settings.get('memory', memory), steps)
        policy = cls(spec, **{**defaults(spec, settings), **settings})
    record_policy(algo, 'policy', policy)
    return policy


def plan_trials(
    algo: Any, trials: Any, episodes: Any, evaluator: Any, period: Any, usual: tuple[int, int]
) -> None:
    """Set the sizes of a batch. `usual` is its default steps, and its fewest trials."""
    if algo.n_envs is not None:
        raise ValueError('RL2 has one env for each trial, so give meta_batch_size, not n_envs.')
    if not algo.policy.state_size:
        warnings.warn(
            f'{type(algo.policy).__name__} has no memory, so it sees only the previous step. '
            'RL2 is meant for a RecurrentPolicy, such as GaussianGRUPolicy.',
            stacklevel=4,
        )
    algo.episodes_per_trial = checks.count('episodes_per_trial', episodes)
    if trials is None:
        steps, fewest = usual
        filling = steps // (episodes * (algo.max_episode_length or steps))
        algo.record(meta_batch_size=(trials := min(max(filling, fewest), 1000)))
    algo.n_envs = algo.meta_batch_size = checks.count(
        'meta_batch_size', trials, maximum=checks.MAX_TASKS
    )
    algo.worker_args = {'n_episodes_per_trial': algo.episodes_per_trial}
    algo.meta_evaluator = check_meta_evaluator(evaluator)
    algo.n_epochs_per_eval = checks.count('n_epochs_per_eval', period)
    check_batch_size(algo, None)


def check_inputs(algo: Any, sampler: Sampler) -> None:
    """Refuse tasks that lack RL2's inputs."""
    task = first_task(algo)
    for live in (sampler.probe(), task):
        if not live.pipeline.has_rl2_inputs:
            raise ValueError(
                f'{type(algo).__name__} needs its tasks wrapped in RL2Env, which shows the '
                f'policy its last action and reward, but got {live.env}. It adds that itself '
                'if it is given no policy.'
            )
    check_tasks(sampler, task)


def batch_steps(algo: Any) -> int:
    """Return the env steps of a batch of trials whose episodes run to their time limit."""
    return algo.meta_batch_size * algo.episodes_per_trial * (algo.max_episode_length or 1)


def check_batch_size(algo: Any, batch_size: int | None) -> None:
    """Refuse a `batch_size` other than the one that the trials amount to."""
    steps = batch_steps(algo)
    product = 'meta_batch_size x episodes_per_trial x max_episode_length'
    if batch_size not in (None, checks.count(product, steps, maximum=checks.MAX_BATCH_STEPS)):
        raise ValueError(
            f'batch_size is {batch_size}, but a batch of RL2 is {product} = {steps} steps. '
            'Leave it out.'
        )


def log_trials(episodes: EpisodeBatch, episodes_per_trial: int) -> None:
    """Record how the training trials went, for each place in the trial."""
    found, shape = outcomes(episodes), (-1, episodes_per_trial)
    successes = None if found.successes is None else found.successes.reshape(shape)
    log_by_episode(found.returns.reshape(shape), successes, 'Evaluation')
