"""The two baselines of a task family: an agent that is told its task, and one that is blind."""

import copy
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import gymnasium
import numpy as np

from metarl_tf import seeding
from metarl_tf.core import action_masks, pictures, spaces
from metarl_tf.core.specs import EnvSpec, layers
from metarl_tf.core.trees import Tree
from metarl_tf.envs.transformed import transformed_layers
from metarl_tf.envs.vary.wrapper import VaryAttributes
from metarl_tf.envs.wrapper import Step, Wrapper, find_attribute, has_tasks, sample_tasks, spec_of


class RevealTask(Wrapper):
    """Appends the task's numbers to the flat observation, for the oracle that papers compare with.

    A deployed agent does not replay this wrapper, so its env needs the wrapper too.

    Args:
        env: A task family, with no `normalize` or `RL2Env` on yet.
        encode: Maps a task to a vector. By default it is the task's numbers, with a dict's in the
            sorted order of its keys.
    """

    def __init__(self, env: gymnasium.Env, encode: Callable[[Any], Any] | None = None) -> None:
        spec = spec_of(env)
        _check_family('RevealTask', env)
        if any(transformed_layers(env)):
            raise ValueError(
                'RevealTask goes inside normalize and RL2Env: normalize(RevealTask(env)).'
            )
        if any(isinstance(layer, RandomTasks) for layer in layers(env)):
            raise ValueError('RevealTask goes inside RandomTasks: RandomTasks(RevealTask(env)).')
        revealed = any(isinstance(layer, RevealTask) for layer in layers(env))
        self.encode = _nothing if revealed else (encode or task_numbers)
        (example,) = sample_tasks(env, 1, seed=0)
        self.width = np.size(self.encode(example))
        self.inner_space = spec.observation_space
        dtype = spaces.flat_dtype(self.inner_space)
        space = pictures.appended(self.inner_space, self.width, dtype)
        super().__init__(env, EnvSpec(space, spec.action_space, spec.max_episode_length))
        present = _present_task(env, example)
        self.code = None if present is None else self.code_of(present)

    def set_task(self, task: Any) -> None:
        """Switch to a task, and show it."""
        find_attribute(self.env, 'set_task')(task)
        # VaryAttributes fills in what a task leaves out.
        filled = (layer.task for layer in layers(self.env) if isinstance(layer, VaryAttributes))
        self.code = self.code_of(next(filled, task))

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        """Start an episode."""
        self.known_code()
        observation, info = self.env.reset(seed=seed, options=options)
        return self._with_code(observation), action_masks.kept_in_info(observation, info)

    def step(self, action: Any) -> Step:
        """Take a step."""
        observation, reward, terminated, truncated, info = self.env.step(action)
        info = action_masks.kept_in_info(observation, info)
        return self._with_code(observation), float(reward), terminated, truncated, info

    def known_code(self) -> np.ndarray:
        """Return the present task's numbers, or refuse to go on without them."""
        if self.code is None:
            raise RuntimeError('RevealTask does not know the task yet. Call set_task first.')
        return self.code

    def with_codes(self, observations: Tree, codes: np.ndarray) -> Tree:
        """Return rows of the inner env's observations, each with its task's numbers."""
        if self.observation_space.shape is None:
            codes = codes.astype(np.float32)
        return pictures.append(self.inner_space, self.observation_space, observations, codes, np)

    def code_of(self, task: Any) -> np.ndarray:
        """Return the numbers that a task is shown as."""
        code = np.ravel(self.encode(task))
        if len(code) != self.width:
            raise ValueError(f'The task {task!r:.200} has {len(code)} numbers, not {self.width}.')
        return code

    def _with_code(self, observation: Any) -> Any:
        if self.observation_space.shape is None:
            return observation, np.asarray(self.code, np.float32)
        parts: Any = [self.inner_space.flatten(observation), self.code]
        return np.concatenate(parts).astype(self.observation_space.dtype)


class RandomTasks(Wrapper):
    """Draws a task at each reset, from its seed, so that any algorithm can train on a family.

    Once `set_task` has been called, the env keeps to that task instead.

    Args:
        env: A task family.
        tasks: What to draw from. By default, the whole family.
    """

    def __init__(self, env: gymnasium.Env, tasks: Sequence[Any] | None = None) -> None:
        super().__init__(env, spec_of(env))
        _check_family('RandomTasks', env)
        if tasks is not None and not (isinstance(tasks, Sequence | np.ndarray) and len(tasks)):
            raise TypeError(f'tasks must be a list of what set_task takes, but got {tasks!r}.')
        self.choices = None if tasks is None else list(tasks)
        self.draws = True
        self.rng = np.random.default_rng(seeding.derive(seeding.get_seed(), 'random task'))

    def set_task(self, task: Any) -> None:
        """Keep to one task from now on."""
        find_attribute(self.env, 'set_task')(task)
        self.draws = False

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        """Start an episode of a new task."""
        if seed is not None:
            self.rng = seeding.generator(seed, 'random task')
        if self.draws:
            choices = self.choices or sample_tasks(self.env, 1, int(self.rng.integers(2**32)))
            find_attribute(self.env, 'set_task')(choices[self.rng.integers(len(choices))])
        return self.env.reset(seed=seed, options=options)


def task_numbers(task: Any) -> np.ndarray:
    """Return a task's numbers as a vector, with a dict's in the sorted order of its keys."""
    if isinstance(task, Mapping):
        task = [task[key] for key in sorted(task, key=str)]
    if isinstance(task, list | tuple):
        return np.concatenate([np.zeros(0), *map(task_numbers, task)])
    if np.asarray(task).dtype.kind not in 'biuf':
        raise TypeError(
            f'The task holds {task!r:.80}, which is not a number. Give RevealTask an encode= '
            'function from a task to a vector.'
        )
    return np.ravel(task).astype(np.float64)


def _nothing(task: Any) -> np.ndarray:
    return np.zeros(0)


def _check_family(wrapper: str, env: gymnasium.Env) -> None:
    if not has_tasks(env):
        raise TypeError(
            f'{wrapper} needs an env with sample_tasks and set_task, but got {env}. VaryAttributes '
            'gives any env those.'
        )


def _present_task(env: gymnasium.Env, example: Any) -> Any:
    """Return the task that an env is on, if it keeps that as `task` or under the task's keys."""
    try:
        kept = next((x.task for x in layers(env) if hasattr(x, 'task')), None)
        if not isinstance(example, Mapping):
            return copy.deepcopy(kept)
        kept = kept if isinstance(kept, Mapping) else {}
        return {key: kept[key] if key in kept else find_attribute(env, key) for key in example}
    except (AttributeError, TypeError):
        return None
