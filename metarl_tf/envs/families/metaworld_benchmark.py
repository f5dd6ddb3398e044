"""Meta-World's benchmarks as task families."""

import functools
from collections.abc import Callable
from typing import Any

import gymnasium
import numpy as np

from metarl_tf.core import checks, imports
from metarl_tf.envs.families.metaworld_env import MetaWorldEnv
from metarl_tf.envs.onehot import TaskOnehotWrapper
from metarl_tf.envs.wrapper import Wrapper, find_attribute, spec_of

BENCHMARKS = ('ML1', 'ML10', 'ML25', 'ML45', 'MT1', 'MT10', 'MT25', 'MT50')


class MetaWorldSetTaskEnv(Wrapper):
    """The training or test tasks of a benchmark, with `sample_tasks` and `set_task`.

    A task is one goal of one kind of env, such as 'reach-v3'. The ML benchmarks hide the goal.

    Args:
        benchmark: A `metaworld.Benchmark`; or a name, such as 'ML10'.
            With none, the env can only be given another one's tasks.
        kind: 'train' or 'test'.
        wrapper: Maps (env, its first task) to the env to use for all the tasks.
        add_env_onehot: Append a one-hot code of the kind of env. For the MT benchmarks only.
        task: The kind of env of 'ML1' or 'MT1'.
        goal_seed: Seeds the goals of a benchmark that is given by name. Whatever the seeds, no
            test goal of 'ML1' is a training goal.
        render_mode: As for Gymnasium's MuJoCo envs.

    Attributes:
        env_names: The kinds of env, in the benchmark's order.
    """

    @checks.with_flags
    def __init__(
        self,
        benchmark: Any = None,
        kind: str | None = None,
        wrapper: Callable[[gymnasium.Env, Any], gymnasium.Env] | None = None,
        add_env_onehot: bool = False,
        *,
        task: str | None = None,
        goal_seed: int = 0,
        render_mode: str | None = None,
    ) -> None:
        env: gymnasium.Env = MetaWorldEnv(render_mode=render_mode)
        if benchmark is None and (kind or wrapper or add_env_onehot or task):
            raise ValueError('kind, wrapper, add_env_onehot and task need a benchmark.')
        # Tuples of bytes, unlike Meta-World's tasks, cost almost nothing to copy.
        self.goals: dict[str, tuple[bytes, ...]] = {}
        if benchmark is not None:
            self.goals = _goals(benchmark, kind, task, goal_seed, add_env_onehot)
        self.env_names = list(self.goals)
        self.onehot: TaskOnehotWrapper | None = None
        if add_env_onehot:
            env = self.onehot = TaskOnehotWrapper(env, 0, len(self.goals))
        tasks = self.tasks
        if wrapper is not None:
            env = wrapper(env, tasks[0])
        super().__init__(env, spec_of(env))
        if tasks:
            self.set_task(tasks[0])

    @property
    def tasks(self) -> list[Any]:
        """Every task, kind by kind."""
        metaworld = imports.require('metaworld', type(self).__name__)
        return [metaworld.Task(name, goal) for name, goals in self.goals.items() for goal in goals]

    @property
    def num_tasks(self) -> int:
        """How many tasks there are: 50 of each kind."""
        return sum(map(len, self.goals.values()))

    def sample_tasks(self, n_tasks: int) -> list[Any]:
        """Draw tasks, as evenly as can be from the kinds, and return them in the kinds' order."""
        tasks = self.tasks
        return [tasks[i] for i in self.draw_indices(n_tasks, self.unwrapped.np_random)]

    def draw_indices(
        self, n_tasks: int, rng: np.random.Generator, with_replacement: bool = False
    ) -> list[int]:
        """Return the places in `tasks` of a draw. Without replacement, goals take turns."""
        if not self.goals:
            raise RuntimeError('This env was given no benchmark, so it has no tasks to draw.')
        sizes = np.array([len(goals) for goals in self.goals.values()])
        each, extra = divmod(checks.count('n_tasks', n_tasks, 1, checks.MAX_TASKS), len(sizes))
        counts = each + (rng.permutation(len(sizes)) < extra)
        indices = []
        for start, size, count in zip(sizes.cumsum() - sizes, sizes, counts, strict=True):
            if with_replacement:
                goals = rng.choice(size, count)
            else:
                goals = np.resize(rng.permutation(size), count)
            indices += (start + goals).tolist()
        return indices

    def set_task(self, task: Any) -> None:
        """Switch, at the next reset, to a task; or to a list of one kind to draw from."""
        find_attribute(self.env, 'set_task')(task)
        if self.onehot is not None:
            (name,) = {choice.env_name for choice in find_attribute(self.env, 'choices')}
            checks.choice('The task', name, self.env_names)
            self.onehot.select(self.env_names.index(name))


def _goals(
    benchmark: Any, kind: Any, task: str | None, seed: int, onehot: bool
) -> dict[str, tuple[bytes, ...]]:
    checks.choice('kind', kind, ('train', 'test'))
    name = benchmark if isinstance(benchmark, str) else type(benchmark).__name__
    if onehot and name.upper().startswith('ML'):
        raise ValueError(f'add_env_onehot is for the MT benchmarks: {name} hides its tasks.')
    if kind == 'test' and name.upper().startswith('MT'):
        raise ValueError(f"{name} has no test tasks: it is measured on those of kind='train'.")
    if isinstance(benchmark, str):
        checks.count('goal_seed', seed, 0, 2**31 - 1)
        benchmark = _load(checks.choice('benchmark', name.upper(), BENCHMARKS), task, seed)
    elif task is not None or not hasattr(benchmark, 'train_tasks'):
        raise TypeError(
            f"benchmark must be a name such as 'ML10', or a metaworld.Benchmark with no task=, "
            f'but got {benchmark!r}.'
        )
    tasks = getattr(benchmark, f'{kind}_tasks')
    names = dict.fromkeys(each.env_name for each in tasks)
    return {name: tuple(each.data for each in tasks if each.env_name == name) for name in names}


@functools.lru_cache(maxsize=4)
def _load(name: str, task: str | None, seed: int) -> Any:
    """Build a benchmark, which takes about a second for each kind of env."""
    metaworld = imports.require('metaworld', name)
    if name in ('ML1', 'MT1'):
        task = checks.choice(f"{name}'s task", task, metaworld.ALL_V3_ENVIRONMENTS)
        # ML1 draws its test goals from the next seed, so the odd seeds are kept for those.
        return getattr(metaworld, name)(task, seed=2 * seed if name == 'ML1' else seed)
    if task is not None:
        raise ValueError(f'task is for ML1 and MT1. {name} has tasks of its own.')
    return getattr(metaworld, name)(seed=seed)
