"""Drawing the tasks of a Meta-World benchmark."""

import copy
import functools
from collections.abc import Callable, Hashable
from typing import Any

import gymnasium

from metarl_tf import seeding
from metarl_tf.core import checks
from metarl_tf.envs.families.metaworld_benchmark import MetaWorldSetTaskEnv
from metarl_tf.envs.wrapper import task_key
from metarl_tf.tasks.env_update import EnvSource, EnvUpdate
from metarl_tf.tasks.samplers import FixedTaskSampler


class MetaWorldTaskSampler(FixedTaskSampler):
    """The training or test tasks of a benchmark. Each draw is as even as can be over its kinds.

    The arguments that are not listed here are those of `MetaWorldSetTaskEnv`.

    Args:
        wrapper: Maps (env, task) to the env to use.
    """

    @checks.with_flags
    def __init__(
        self,
        benchmark: Any,
        kind: str,
        wrapper: Callable[[gymnasium.Env, Any], gymnasium.Env] | None = None,
        add_env_onehot: bool = False,
        **kwargs: Any,
    ) -> None:
        self.family = MetaWorldSetTaskEnv(benchmark, kind, None, add_env_onehot, **kwargs)
        source = EnvSource(functools.partial(copy.deepcopy, self.family))
        super().__init__([EnvUpdate(source, each, wrapper) for each in self.family.tasks])
        self.held_out = kind == 'test'

    @property
    def env_names(self) -> list[str]:
        """The kinds of env, in the benchmark's order."""
        return list(self.family.env_names)

    def draw(self, n_tasks: int, seed: int, with_replacement: bool = False) -> list[EnvUpdate]:
        """Return the tasks that a seed stands for, in the order of their kinds."""
        rng = seeding.generator(seed, 'tasks')
        return [self.updates[i] for i in self.family.draw_indices(n_tasks, rng, with_replacement)]

    def identity(self, update: EnvUpdate) -> Hashable:
        """Return a value that is equal for one goal, whichever benchmark object it is from."""
        return task_key(update.task)

    def envs(self) -> list[gymnasium.Env]:
        """Return an env of each kind, for `MultiEnvWrapper`. Each reset draws one of its goals."""
        envs = []
        for name in self.env_names:
            updates = [update for update in self.updates if update.task.env_name == name]
            env = updates[0]()
            env.get_wrapper_attr('set_task')([update.task for update in updates])
            envs.append(env)
        return envs
