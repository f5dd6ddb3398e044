"""Task samplers: each draws `EnvUpdate`s, which are recipes for an env on one task."""

import contextlib
import copy
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any

import gymnasium
import numpy as np

from metarl_tf import seeding
from metarl_tf.core import checks
from metarl_tf.envs.wrapper import find_attribute, sample_tasks, task_key
from metarl_tf.tasks.env_update import EnvSource, EnvUpdate, as_updates

_MOST_FRUITLESS_DRAWS = 10
"""`split` gives up after this many draws in a row that bring no new task."""


class TaskSampler:
    """A distribution of tasks. A subclass defines `draw` and, for a curriculum, `end_epoch`.

    Attributes:
        held_out: Whether these are test tasks, none of which a run may train on as well.
    """

    held_out = False

    @property
    def n_tasks(self) -> int | None:
        """How many tasks there are, or None if there is no end to them."""
        return None

    def draw(self, n_tasks: int, seed: int, with_replacement: bool = False) -> list[EnvUpdate]:
        """Return the tasks that a seed stands for."""
        raise NotImplementedError(f'{type(self).__name__} must define draw or sample.')

    def metrics(self) -> dict[str, float]:
        """Return columns to log for the epoch that has just ended, before `end_epoch`."""
        return {}

    def end_epoch(self, metrics: Mapping[str, Any]) -> None:
        """Take note of an epoch's metrics. Attributes that change are saved with the epoch."""

    @checks.with_flags
    def sample(self, n_tasks: int, with_replacement: bool = False) -> list[EnvUpdate]:
        """Return new tasks. Call one to get its env.

        Without replacement, no task of a finite set comes twice until all have come once.
        """
        n_tasks = checks.count('n_tasks', n_tasks, maximum=checks.MAX_TASKS)
        return self.draw(n_tasks, seeding.next_seed('tasks'), with_replacement)

    def split(self, n_train: int, n_test: int) -> tuple['FixedTaskSampler', 'FixedTaskSampler']:
        """Draw training tasks and test tasks, all different from each other."""
        total = checks.count('n_train', n_train) + checks.count('n_test', n_test)
        checks.count('n_train + n_test', total, maximum=checks.MAX_TASKS)
        distinct: dict[Any, EnvUpdate] = {}
        fruitless = 0
        while len(distinct) < total and fruitless < _MOST_FRUITLESS_DRAWS:
            known = len(distinct)
            for update in self.sample(min(total, self.n_tasks or total)):
                distinct.setdefault(self.identity(update), update)
            fruitless = fruitless + 1 if len(distinct) == known else 0
        if len(distinct) < total:
            raise ValueError(
                f'split needs {total} different tasks, but found only {len(distinct)}. Ask for '
                'fewer, or train and test on the whole family.'
            )
        tasks = list(distinct.values())
        training = FixedTaskSampler(tasks[:n_train])
        tests = FixedTaskSampler(tasks[n_train:total])
        tests.held_out = True
        return training, tests

    def identity(self, update: EnvUpdate) -> Hashable:
        """Return a value that is equal for two recipes of the same task."""
        if update.task is None:  # One function may build another env each time.
            return id(update.source.origin) if update.source.shared else update.source
        return id(update.source.origin), task_key(update.task)


class SetTaskSampler(TaskSampler):
    """The tasks of an env that has `sample_tasks(n)` and `set_task(task)`.

    Args:
        env_constructor: Builds the env: its class, or a function with no arguments.
        env: An env to draw the tasks from. By default the constructor builds one.
        wrapper: Maps (env, task) to the env to use.
    """

    def __init__(
        self,
        env_constructor: Callable[[], gymnasium.Env],
        *,
        env: gymnasium.Env | None = None,
        wrapper: Callable[[gymnasium.Env, Any], gymnasium.Env] | None = None,
    ) -> None:
        if not callable(env_constructor):
            raise TypeError(
                'env_constructor must be a class or a function that builds an env, such as '
                f'lambda: RL2Env(PointEnv()), but got {env_constructor!r}.'
            )
        self.source = EnvSource(env_constructor)
        self.env = env
        self.wrapper = wrapper
        self._built: gymnasium.Env | None = None
        for name in ('sample_tasks', 'set_task'):
            try:
                find_attribute(self._family(), name)
            except AttributeError:
                raise TypeError(
                    f'SetTaskSampler needs an env with sample_tasks(n) and set_task(task), but '
                    f'{self._family()} has no {name}. For separate envs, use ConstructEnvsSampler.'
                ) from None

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {'_built': None}

    @property
    def n_tasks(self) -> int | None:
        """The env's `num_tasks`, if it has that."""
        try:
            return find_attribute(self._family(), 'num_tasks')
        except AttributeError:
            return None

    def draw(self, n_tasks: int, seed: int, with_replacement: bool = False) -> list[EnvUpdate]:
        """Return what the env draws with all its generators seeded; with replacement, singly."""
        tasks = sample_tasks(self._family(), n_tasks, seed, singly=with_replacement)
        return [EnvUpdate(self.source, task, self.wrapper) for task in tasks]

    def fixed(self, tasks: Sequence[Any]) -> 'FixedTaskSampler':
        """Return a sampler of the given tasks of this family, such as `[{'velocity': 3.0}]`."""
        return FixedTaskSampler([EnvUpdate(self.source, task, self.wrapper) for task in tasks])

    def _family(self) -> gymnasium.Env:
        if self._built is None:
            self._built = self.source.build() if self.env is None else self.env
        return self._built


class FixedTaskSampler(TaskSampler):
    """A finite set of tasks.

    Args:
        updates: What another sampler's `sample` returned.
    """

    def __init__(self, updates: Sequence[Any]) -> None:
        self.updates = as_updates(list(updates))

    @property
    def n_tasks(self) -> int:
        """How many tasks there are."""
        return len(self.updates)

    @property
    def tasks(self) -> list[Any]:
        """What `set_task` is given for each."""
        return [update.task for update in self.updates]

    def draw(self, n_tasks: int, seed: int, with_replacement: bool = False) -> list[EnvUpdate]:
        """Return the tasks that a seed stands for."""
        rng = seeding.generator(seed, 'tasks')
        size = len(self.updates)
        if with_replacement:
            indices = rng.integers(size, size=n_tasks)
        else:
            indices = np.concatenate([rng.permutation(size) for _ in range(0, n_tasks, size)])
        return [self.updates[i] for i in indices[:n_tasks]]


class ConstructEnvsSampler(FixedTaskSampler):
    """One task for each of some functions that build an env."""

    def __init__(self, env_constructors: Sequence[Callable[[], gymnasium.Env]]) -> None:
        super().__init__(env_constructors)


class EnvPoolSampler(FixedTaskSampler):
    """One task for each of some existing envs. One that is drawn twice for a batch is copied."""

    def __init__(self, envs: Sequence[gymnasium.Env]) -> None:
        super().__init__(envs)


def check_task_sampler(name: str, sampler: Any) -> Any:
    """Return `sampler` if it can sample tasks."""
    if not callable(getattr(sampler, 'sample', None)):
        raise TypeError(f'{name} must be a task sampler, such as SetTaskSampler; got {sampler!r}.')
    return sampler


def check_held_out(training: Any, tests: Any) -> None:
    """Refuse test tasks that are meant to be unseen, if some are among finite training tasks."""
    if not (is_stateless(tests) and tests.held_out and is_stateless(training) and training.n_tasks):
        return
    if training is tests or training.n_tasks > checks.MAX_TASKS:
        return
    seen = {tests.identity(update) for update in training.draw(training.n_tasks, seed=0)}
    shared = sum(tests.identity(update) in seen for update in tests.draw(tests.n_tasks, seed=0))
    if shared:
        raise ValueError(
            f'test_task_sampler has held-out tasks, but {shared} of its {tests.n_tasks} are '
            'training tasks too. Take both from one call of split, or one Meta-World benchmark.'
        )


def draw_tasks(sampler: Any, n_tasks: int, seed: int, **options: bool) -> list[EnvUpdate]:
    """Return the tasks that a seed stands for, from one of our samplers or any with `sample(n)`."""
    if is_stateless(sampler):
        return as_updates(sampler.draw(n_tasks, seed, **options))
    with seeding.seeded_globals(seed):
        return as_updates(list(sampler.sample(n_tasks)))


def peek_task(sampler: Any) -> EnvUpdate:
    """Return any one task to look at, and leave the sampler's state as it is."""
    if not is_stateless(sampler):
        with contextlib.suppress(TypeError):  # It holds something that cannot be copied.
            sampler = copy.deepcopy(sampler)
    return draw_tasks(sampler, 1, seed=0)[0]


def is_stateless(sampler: Any) -> bool:
    """Return whether what a task sampler draws depends on a seed alone."""
    return isinstance(sampler, TaskSampler) and type(sampler).sample is TaskSampler.sample
