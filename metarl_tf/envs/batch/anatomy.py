"""What an env's wrappers do, and how much of that a batch can do for them on arrays."""

import functools
import sys
from dataclasses import dataclass
from typing import Any

import gymnasium

from metarl_tf.core import spaces
from metarl_tf.core.specs import EnvSpec, as_env_spec, smallest_limit, time_limit
from metarl_tf.envs.batch.arrays import ArrayEnv
from metarl_tf.envs.batch.native import has_native_batch
from metarl_tf.envs.interference import (
    STATISTICS_PROBLEM,
    STATISTICS_REMEDY,
    interfering_wrapper,
    wrappers_with_statistics,
)
from metarl_tf.envs.multi_env import MultiEnvWrapper, multi_env_of, transformed_layers_by_task
from metarl_tf.envs.onehot import TaskOnehotWrapper
from metarl_tf.envs.robot_gaps import RobotGaps
from metarl_tf.envs.task_wrappers import RevealTask
from metarl_tf.envs.transformed import TransformedEnv
from metarl_tf.envs.vary.wrapper import VaryAttributes
from metarl_tf.envs.wrapper import GymEnv, Wrapper, spec_of
from metarl_tf.saving.names import is_ours
from metarl_tf.transforms import Pipeline

_ABOVE_REVEAL = GymEnv | TransformedEnv | MultiEnvWrapper
"""The wrappers whose work a batch does last."""


@dataclass
class Route:
    """The layers of an env from the policy down, split at the first one that has to be stepped.

    A `MultiEnvWrapper` has one route for each of its tasks.

    Attributes:
        base: What is stepped: the bare env, or else the outermost wrapper that has no batch form.
        lifted: The transforms above `base`, which the batch applies.
        stepped: The wrappers from `base` down that have a transform, and apply it themselves.
        skipped: The wrappers above `base`, whose work the batch does.
        options: For `base.reset`, to pick the task of a `MultiEnvWrapper` within `base`.
    """

    base: gymnasium.Env
    lifted: Pipeline
    stepped: list[TransformedEnv]
    skipped: list[Wrapper]
    options: dict[str, Any] | None = None

    @property
    def limit(self) -> int | None:
        """The smallest time limit of any layer."""
        limits = (layer.env_spec.max_episode_length for layer in self.skipped)
        return smallest_limit(time_limit(self.base), *limits)

    @functools.cached_property
    def gaps(self) -> RobotGaps | None:
        """The skipped wrapper that has a robot's gaps, which the batch applies."""
        return next((layer for layer in self.skipped if isinstance(layer, RobotGaps)), None)

    @functools.cached_property
    def reveal(self) -> RevealTask | None:
        """The skipped wrapper that shows the task, whose numbers the batch appends."""
        return next((layer for layer in self.skipped if isinstance(layer, RevealTask)), None)

    @functools.cached_property
    def base_spec(self) -> EnvSpec:
        """The spec of `base`."""
        return as_env_spec(self.base)

    @functools.cached_property
    def form(self) -> tuple[Any, ...]:
        """What routes must have in common for their rows to lie in one batch."""
        observed, acted = self.base_spec.observation_space, self.base_spec.action_space
        return (
            (observed.shape, observed.dtype) if isinstance(observed, spaces.Box) else observed,
            (acted.low.tolist(), acted.high.tolist()) if isinstance(acted, spaces.Box) else acted,
            self.gaps and (observed, acted),
            self.reveal and self.reveal.width,
            str(self.lifted),
            str(Pipeline(layer.transform for layer in self.stepped)),
        )

    def labels(self, task: int) -> dict[str, Any]:
        """Return what the skipped wrappers add to each step's info."""
        labels: dict[str, Any] = {}
        for layer in reversed(self.skipped):
            if isinstance(layer, TaskOnehotWrapper):
                labels['task_id'] = layer.task_index
            elif isinstance(layer, MultiEnvWrapper) and layer.env_names:
                labels['task_name'] = layer.env_names[task]
        return labels


class Anatomy:
    """An env, with what sampling and deployment need to know of its wrappers.

    Attributes:
        multi: Its `MultiEnvWrapper`, if it has one.
        pipelines: All of the transforms, for each task of `multi`. Without `multi` there is one.
        pipeline: The first of `pipelines`.
        routes: A `Route` for each of `pipelines`.
        checked_for: The spec of the last policy that was found to fit the env.
    """

    def __init__(self, env: gymnasium.Env) -> None:
        self.env = env
        self.spec = spec_of(env)
        self.multi = multi_env_of(env)
        by_task = transformed_layers_by_task(env)
        self.pipelines = [Pipeline(layer.transform for layer in each) for each in by_task]
        self.pipeline = self.pipelines[0]
        self.routes = [
            _route(env, task, each, skip_multi=True) for task, each in enumerate(by_task)
        ]
        if any(route.form != self.routes[0].form for route in self.routes[1:]):
            # The tasks cannot share a batch, so the MultiEnvWrapper itself is stepped.
            self.routes = [
                _route(env, task, each, skip_multi=False) for task, each in enumerate(by_task)
            ]
        self.checked_for: Any = None

    @property
    def wrappers(self) -> str:
        """A description of its transforms, to compare and to show."""
        return str(self.pipeline)

    @functools.cached_property
    def is_native(self) -> bool:
        """Whether any number of rows, on any tasks, can be made without copying the env."""
        skipped = (layer for route in self.routes for layer in route.skipped)
        varied = any(isinstance(layer, VaryAttributes) for layer in skipped)
        return not varied and all(has_native_batch(route.base) for route in self.routes)

    @property
    def has_own_batch(self) -> bool:
        """Whether its rows are a batch of the user's, each size of which may be slow to build."""
        return self.is_native and not isinstance(self.env.unwrapped, ArrayEnv)

    @property
    def max_live_copies(self) -> int:
        """How many copies of itself the env allows side by side."""
        return getattr(self.env.unwrapped, 'max_live_copies', sys.maxsize)

    @functools.cached_property
    def interfering_wrapper(self) -> str | None:
        """The name of a user's wrapper that would keep a deployed agent from replaying ours."""
        return interfering_wrapper(self.env)

    @functools.cached_property
    def wrappers_with_statistics(self) -> list[str]:
        """The names of others' wrappers whose running statistics a run neither shares nor saves."""
        return wrappers_with_statistics(self.env)

    def refuse_others_statistics(self) -> None:
        """Refuse an env that has any `wrappers_with_statistics`."""
        if names := self.wrappers_with_statistics:
            raise ValueError(f'{names[0]} {STATISTICS_PROBLEM} {STATISTICS_REMEDY}')


def _route(env: Any, task: int, transformed: list[TransformedEnv], skip_multi: bool) -> Route:
    skipped: list[Wrapper] = []
    while _has_batch_form(env) and (skip_multi or not isinstance(env, MultiEnvWrapper)):
        # A batch appends one task's numbers, after it has applied any gaps.
        if isinstance(env, RevealTask) and not all(isinstance(x, _ABOVE_REVEAL) for x in skipped):
            break
        skipped.append(env)
        env = env.task_envs[task] if isinstance(env, MultiEnvWrapper) else env.env
    lifted = [layer for layer in transformed if layer in skipped]
    options = {'task': task} if multi_env_of(env) else None
    pipeline = Pipeline(layer.transform for layer in lifted)
    return Route(env, pipeline, transformed[len(lifted) :], skipped, options)


def _has_batch_form(layer: Any) -> bool:
    """Return whether a batch can do a wrapper's work on arrays, so that it need not be stepped."""
    if not is_ours(type(layer)) or vars(layer).keys() & {'step', 'reset'}:
        return False
    bare = layer.unwrapped
    if isinstance(layer, VaryAttributes):
        # It may set only gaps, and parameters of a built-in batch, which no reset overwrites.
        names = {each.attribute.steps[0] for each in layer.variations.values() if not each.gap}
        if layer.then is not None:
            return False
        return not names or (
            isinstance(bare, ArrayEnv)
            and has_native_batch(bare)
            and names <= set(bare.batch_parameters)
            and _skips_every_wrapper(layer.env)
        )
    if isinstance(layer, RobotGaps):
        # A push needs each row's `MjData`, which only a built-in batch shows.
        return not (has_native_batch(bare) and hasattr(bare, 'data')) or is_ours(bare.batched)
    if isinstance(layer, RevealTask):
        return multi_env_of(layer) is None
    return isinstance(layer, _ABOVE_REVEAL)


def _skips_every_wrapper(env: Any) -> bool:
    while _has_batch_form(env) and not isinstance(env, MultiEnvWrapper | RevealTask):
        env = env.env
    return env is env.unwrapped
