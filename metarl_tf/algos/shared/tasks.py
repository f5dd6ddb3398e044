"""What the meta-learners that can be built from their tasks alone share."""

from typing import Any

from metarl_tf import seeding
from metarl_tf.algorithm import Algorithm
from metarl_tf.core import checks
from metarl_tf.envs.batch.anatomy import Anatomy
from metarl_tf.sampler import Sampler
from metarl_tf.sampler.env_pool import look_at
from metarl_tf.tasks.env_update import EnvUpdate
from metarl_tf.tasks.samplers import check_task_sampler, draw_tasks, peek_task
from metarl_tf.tasks.wrapping import TaskWrapper
from metarl_tf.transforms.pipeline import check_same_transforms


def take_tasks(
    algo: Algorithm,
    tasks: Any,
    policy: Any,
    policy_args: Any,
    normalize_args: Any,
    rl2: bool,
    observe_reward: bool = True,
    as_they_are: bool = False,
) -> None:
    """Set `task_sampler`, and `wrap_tasks` if there is something to normalise or a reward to hide.

    Tasks are normalised by default where there is no `policy`, unless `as_they_are`.
    """
    if policy is None and normalize_args is None and not as_they_are:
        normalize_args = {}
    algo.task_sampler = check_task_sampler('task_sampler', tasks)
    if policy is not None and policy_args:
        raise ValueError('policy_args are for the default policy, so leave out one or the other.')
    if not checks.flag('observe_reward', observe_reward) or normalize_args is not None:
        algo.wrap_tasks = TaskWrapper(normalize_args, rl2, observe_reward)


def first_task(algo: Algorithm) -> Anatomy:
    """Return a training task, wrapped, for its spec and its transforms."""
    return look_at(algo.wrap_tasks(peek_task(algo.task_sampler)))


def check_tasks(sampler: Sampler, task: Anatomy) -> None:
    """Refuse a task that the policy does not fit, or that is wrapped unlike the sampler's env."""
    given = sampler.probe()
    for live in (given, task):
        sampler.check(live)
    check_same_transforms("setup's env", given.wrappers, "task_sampler's", task.wrappers)


def tasks_of_batch(algo: Any, seed: int, number: int) -> list[EnvUpdate]:
    """Return the `meta_batch_size` wrapped tasks of a run's batch."""
    seed = seeding.derive(seed, 'training tasks', number)
    return algo.wrap_tasks(draw_tasks(algo.task_sampler, algo.meta_batch_size, seed))


def record_policy(algo: Algorithm, argument: str, policy: Any) -> None:
    """Have the algorithm built again with this policy, and the same wrappers.

    A subclass that was called with other arguments makes a policy anew, which is then filled.
    """
    if {argument, 'policy_args', 'normalize_args'} <= algo.arguments.keys():
        scaling = (
            algo.wrap_tasks.normalize_args if isinstance(algo.wrap_tasks, TaskWrapper) else None
        )
        algo.record(**{argument: policy}, policy_args=None, memory=None, normalize_args=scaling)
