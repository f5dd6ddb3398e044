"""A user's own controller as a policy, so that it is evaluated just as an agent is.

A controller is any object with `act(observation)`, and perhaps `reset()`, in the env's own units.
It is given as a class, or as a function that builds one. Each test episode gets a new one.
"""

import itertools
import pkgutil
from collections.abc import Callable, Mapping
from typing import Any

import gymnasium
import numpy as np

from metarl_tf.actors.frozen import FrozenPolicy
from metarl_tf.core import checks, infos, spaces, trees
from metarl_tf.core.contracts import Actor
from metarl_tf.core.infos import Infos
from metarl_tf.core.moments import Statistics
from metarl_tf.core.specs import EnvSpec, layers
from metarl_tf.envs.multi_env import MultiEnvWrapper
from metarl_tf.envs.task_wrappers import RandomTasks, RevealTask
from metarl_tf.envs.transformed import TransformedEnv
from metarl_tf.envs.wrapper import GymEnv, spec_of
from metarl_tf.tasks.env_update import EnvUpdate

Controllers = Mapping[str, Callable[[], Any]]


def checked_controllers(given: Mapping[str, Any] | None) -> Controllers:
    """Return what builds each controller, by its label. One may be named as 'module:Class'."""
    if not isinstance(given, Mapping | None):
        raise TypeError(f"controllers must be a dict, such as {{'pi': MyPI}}, but got {given!r}.")
    found = {}
    for label, named in (given or {}).items():
        build = pkgutil.resolve_name(named) if isinstance(named, str) else named
        if not callable(build) or (hasattr(build, 'act') and not isinstance(build, type)):
            raise TypeError(
                f'The controller {label} must be a class or a function that builds one, since each '
                f'task needs its own, but got {build!r}. For arguments, use a lambda.'
            )
        if not callable(getattr(built := build(), 'act', None)):
            raise TypeError(f'The controller {label} needs act(observation), but is {built!r}.')
        found[str(label)] = build
    return found


def controller_policy(label: str, build: Callable[[], Any], spec: EnvSpec) -> FrozenPolicy:
    """Return a policy for the bare env, which a sampler or an `Agent` can run."""
    return FrozenPolicy(_ControllerActor(label, build, spec), spec, Statistics())


def plant_of(env: gymnasium.Env) -> gymnasium.Env:
    """Return an env without the wrappers that are only for a learner, such as `normalize`."""
    for_learner = [x for x in layers(env) if isinstance(x, TransformedEnv | RevealTask)]
    return for_learner[-1].env if for_learner else env


def for_controllers(env: gymnasium.Env, has_task: bool) -> gymnasium.Env:
    """Return `plant_of` an env, with the same time limit, unless that loses its choice of task."""
    plant = plant_of(env)
    for layer in itertools.takewhile(lambda x: x is not plant, layers(env)):
        if isinstance(layer, MultiEnvWrapper) or (isinstance(layer, RandomTasks) and not has_task):
            raise ValueError(
                f'A controller runs on the bare env, so {type(layer).__name__} could not '
                'choose its tasks. Give a task sampler of the bare envs.'
            )
    limit = spec_of(env).max_episode_length
    is_same = limit == spec_of(plant).max_episode_length
    return plant if is_same else GymEnv(plant, max_episode_length=limit)


def on_plant(task: EnvUpdate) -> EnvUpdate:
    """Return a task whose env is that `for_controllers`."""

    def peeled(env: gymnasium.Env, given: Any) -> gymnasium.Env:
        whole = env if task.wrapper is None else task.wrapper(env, given)
        return for_controllers(whole, has_task=given is not None)

    return EnvUpdate(task.source, task.task, peeled)


class _ControllerActor(Actor):
    """Each row of its state is a controller, which keeps its own variables."""

    state_size = 0
    noise_size = 0

    def __init__(self, label: str, build: Callable[[], Any], spec: EnvSpec) -> None:
        self._label = label
        self._build = build
        self._spec = spec

    def initial_state(self, n: int, tasks: np.ndarray | None = None) -> np.ndarray:
        return self.end_episode(infos.objects([self._build() for _ in range(n)]))

    def end_episode(self, state: np.ndarray) -> np.ndarray:
        for controller in state:
            if hasattr(controller, 'reset'):
                controller.reset()
        return state

    def step(
        self, observations: np.ndarray, state: np.ndarray, noise: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, Infos]:
        rows = spaces.unflat_rows(self._spec.observation_space, observations)
        actions = [self._act(each, trees.take(rows, i)) for i, each in enumerate(state)]
        return trees.concatenate(actions), state, {}

    def recorded(self, state: np.ndarray) -> Infos:
        return {}

    def latent(self, state: np.ndarray) -> np.ndarray:
        return np.zeros((len(state), 0))

    def _act(self, controller: Any, observation: Any) -> trees.Tree:
        """Return one row of actions."""
        action, space = controller.act(observation), self._spec.action_space
        try:
            row = spaces.rows_of(space, [action])
            is_sound = checks.all_finite(row)
        except (LookupError, TypeError, ValueError):
            is_sound = False
        if not is_sound:
            raise ValueError(
                f'The controller {self._label} must return a finite action from {space}, but for '
                f'{observation!r} it returned {action!r}.'
            )
        return row
