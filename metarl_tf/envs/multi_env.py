"""Several envs as the tasks of one."""

import contextlib
import dataclasses
import random
from collections.abc import Callable, Sequence
from typing import Any

import gymnasium
import numpy as np

from metarl_tf import seeding
from metarl_tf.core import checks, spaces
from metarl_tf.core.specs import EnvSpec, layers, longest_limit
from metarl_tf.envs.onehot import TaskOnehotWrapper
from metarl_tf.envs.transformed import TransformedEnv, pipeline_of, transformed_layers
from metarl_tf.envs.wrapper import Step, Wrapper, find_attribute, spec_of, suspend
from metarl_tf.transforms import DropOnehot

Strategy = Callable[[int, int | None], int]


def round_robin_strategy(num_tasks: int, last_task: int | None = None) -> int:
    """Return the task after the last one."""
    return 0 if last_task is None else (last_task + 1) % num_tasks


def uniform_random_strategy(num_tasks: int, last_task: int | None = None) -> int:
    """Return any task, each as likely as the others."""
    return random.randrange(num_tasks)


class MultiEnvWrapper(Wrapper):
    """Each reset switches to one of several envs. `info` holds its `task_id` and `task_name`.

    `reset(options={'task': i})` chooses the task, and that is what samplers do.

    Args:
        envs: They must have the same actions, observations of the same form, and the same
            `normalize` and `RL2Env` wrappers. Each keeps its own time limit.
        sample_strategy: Maps the number of tasks and the last one, at first None, to the next.
        mode: 'add-onehot' appends the task's one-hot code to each observation, and 'del-onehot'
            removes one that is there. 'vanilla' does neither.
        env_names: A different name for each env, under which its results are logged.

    Attributes:
        active_task_index: The present task. None before the first reset.
    """

    _seed: int | None = None

    def __init__(
        self,
        envs: Sequence[gymnasium.Env],
        sample_strategy: Strategy = uniform_random_strategy,
        mode: str = 'add-onehot',
        env_names: Sequence[str] | None = None,
    ) -> None:
        if not isinstance(envs, Sequence) or not envs:
            raise TypeError(f'envs must be a list of one env or more, but got {envs!r}.')
        if not callable(sample_strategy):
            raise TypeError(
                'sample_strategy must be a function, such as round_robin_strategy, but got '
                f'{sample_strategy!r}.'
            )
        self.sample_strategy = sample_strategy
        self.env_names = _names(env_names, len(envs))
        self.mode = checks.choice('mode', mode, ('add-onehot', 'vanilla', 'del-onehot'))
        _check_alike(envs, self.env_names or range(len(envs)))
        self.task_envs = [_in_mode(env, mode, i, len(envs)) for i, env in enumerate(envs)]
        specs = [spec_of(env) for env in self.task_envs]
        super().__init__(self.task_envs[0], _joint_spec(specs))
        self.limits = [spec.max_episode_length for spec in specs]
        self.active_task_index: int | None = None
        # The last answer of `task_for`: (seed, slot), the trial, and the task.
        self.dealt: tuple[Any, int, int | None] = (None, -1, None)

    @property
    def num_tasks(self) -> int:
        """The number of envs."""
        return len(self.task_envs)

    @property
    def task_space(self) -> spaces.Box:
        """The space of the tasks' one-hot codes."""
        return spaces.Box(0, 1, (self.num_tasks,))

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        """Start an episode of `options['task']`, or else of the strategy's next task."""
        options = dict(options or {})
        if seed is not None:
            self._seed = seed
        elif self._seed is not None:  # Resets with no seed follow from the last one that had one.
            self._seed = seeding.derive(self._seed, 'task')
        task = options.pop('task', None)
        if task is None:
            task = self._next_task(self.active_task_index, self._seed)
        self.active_task_index = task = checks.count('The task', task, 0, self.num_tasks - 1)
        if self.env is not self.task_envs[task]:
            suspend(self.env)
            self.env = self.task_envs[task]
        self.steps_left = self.limits[task] or np.inf
        observation, info = self.env.reset(seed=seed, options=options or None)
        return observation, self._labelled(info)

    def step(self, action: Any) -> Step:
        """Take a step in the present task."""
        if self.active_task_index is None:
            raise gymnasium.error.ResetNeeded('No task has been chosen. Call reset first.')
        observation, reward, terminated, truncated, info = self.env.step(action)
        self.steps_left -= 1
        truncated = truncated or (self.steps_left <= 0 and not terminated)
        return observation, float(reward), terminated, truncated, self._labelled(info)

    def set_task(self, task: Any) -> None:
        """Pass a task of the envs' own family on to all of them."""
        for env in self.task_envs:
            find_attribute(env, 'set_task')(task)

    def set_wrapper_attr(self, name: str, value: Any, *, force: bool = True) -> bool:
        """Set an attribute where it is found: here, or else in every env."""
        if not self._owns(name):
            for env in self.task_envs:
                if env is not self.env:
                    env.set_wrapper_attr(name, value, force=False)
        return super().set_wrapper_attr(name, value, force=force)

    def close(self) -> None:
        """Close every env."""
        for env in self.task_envs:
            env.close()

    def task_for(self, seed: int, slot: int, trial: int) -> int:
        """Return the strategy's choice for a sampler's slot, whatever this env has done before."""
        if self.sample_strategy is uniform_random_strategy:
            return int(seeding.generator(seed, 'task', slot, trial).integers(self.num_tasks))
        # Another strategy may depend on the last task, so its earlier choices are made again.
        owner, done, task = self.dealt
        if owner != (seed, slot) or done > trial:
            done, task = -1, None
        for turn in range(done + 1, trial + 1):
            task = self._next_task(task, seeding.derive(seed, 'task', slot, turn))
        self.dealt = (seed, slot), trial, task
        return checks.count("sample_strategy's result", task, 0, self.num_tasks - 1)

    def _next_task(self, last_task: int | None, seed: int | None) -> int:
        with contextlib.nullcontext() if seed is None else seeding.seeded_globals(seed):
            return self.sample_strategy(self.num_tasks, last_task)

    def _labelled(self, info: dict[str, Any]) -> dict[str, Any]:
        task = self.active_task_index or 0
        name = {'task_name': self.env_names[task]} if self.env_names else {}
        return {'task_id': task, **info, **name}


def multi_env_of(env: Any) -> MultiEnvWrapper | None:
    """Return the `MultiEnvWrapper` among an env's layers, if there is one."""
    return next((layer for layer in layers(env) if isinstance(layer, MultiEnvWrapper)), None)


def transformed_layers_by_task(env: Any) -> list[list[TransformedEnv]]:
    """Return the wrappers that transform an env, from the outside in, on each of its tasks."""
    present = list(transformed_layers(env))
    multi = multi_env_of(env)
    if multi is None:
        return [present]
    above = present[: len(present) - len(list(transformed_layers(multi)))]
    return [[*above, *transformed_layers(task_env)] for task_env in multi.task_envs]


def every_layer(env: Any) -> list[Any]:
    """Return an env's wrappers and the env itself, and those of all of its tasks."""
    multi = multi_env_of(env)
    envs = [env, *multi.task_envs] if multi else [env]
    return list({id(layer): layer for each in envs for layer in layers(each)}.values())


def _names(names: Any, n_envs: int) -> list[str] | None:
    if names is None:
        return None
    if not isinstance(names, list | tuple) or not all(isinstance(name, str) for name in names):
        raise TypeError(f'env_names must be a list of strings, but got {names!r}.')
    if not len(names) == len(set(names)) == n_envs:
        raise ValueError(f'env_names must be {n_envs} different names, but got {names!r}.')
    return list(names)


def _check_alike(envs: Sequence[gymnasium.Env], names: Sequence[Any]) -> None:
    for name, env in zip(names, envs, strict=True):
        difference = _difference(envs[0], env)
        if multi_env_of(env) is not None:
            raise ValueError(f'Env {name!r} is a MultiEnvWrapper itself. Give all the envs to one.')
        if difference:
            what, of_first, of_env, remedy = difference
            raise ValueError(
                f'The {what} of the envs must agree, but env {names[0]!r} ({envs[0]}) has '
                f'{of_first} and env {name!r} ({env}) has {of_env}.{remedy}'
            )


def _difference(first: gymnasium.Env, second: gymnasium.Env) -> tuple[str, Any, Any, str] | None:
    """Return what keeps two envs from being tasks of one, its value in each, and the remedy."""
    one, other = spec_of(first), spec_of(second)
    if _form(one.observation_space) != _form(other.observation_space):
        return 'observation spaces', one.observation_space, other.observation_space, ''
    if one.action_space != other.action_space:
        remedy = ' normalize gives all bounded actions the same bounds.'
        return 'action spaces', one.action_space, other.action_space, remedy
    wrappers, other_wrappers = f'[{pipeline_of(first)}]', f'[{pipeline_of(second)}]'
    if wrappers != other_wrappers:
        return 'wrappers', wrappers, other_wrappers, ' Wrap all in the same way.'
    return None


def _form(space: spaces.Space) -> Any:
    """Return what must agree between observation spaces. A Box's bounds need not."""
    return (space.shape, space.dtype.kind) if isinstance(space, spaces.Box) else (space,)


def _in_mode(env: gymnasium.Env, mode: str, index: int, n_tasks: int) -> gymnasium.Env:
    if mode == 'vanilla':
        return env
    if mode == 'add-onehot':
        return TaskOnehotWrapper(env, index, n_tasks)
    drop = DropOnehot(spec_of(env), n_tasks)
    width = drop.outer.observation_space.flat_dim
    normalizer = pipeline_of(env).observation_normalizer
    if normalizer and normalizer.inner.observation_space.flat_dim > width:
        raise ValueError("With 'del-onehot', put normalize_obs outside MultiEnvWrapper.")
    return TransformedEnv(env, drop)


def _joint_spec(specs: list[EnvSpec]) -> EnvSpec:
    """Return the spec with the widest bounds and the longest time limit."""
    space = specs[0].observation_space
    if isinstance(space, spaces.Box):
        low = np.min([spec.observation_space.low for spec in specs], axis=0)
        high = np.max([spec.observation_space.high for spec in specs], axis=0)
        space = spaces.Box(low, high, dtype=low.dtype.type)
    limit = longest_limit(specs)
    return dataclasses.replace(specs[0], observation_space=space, max_episode_length=limit)
