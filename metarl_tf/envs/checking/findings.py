"""Finding, in seconds, the faults in an env that would waste a night of training."""

import contextlib
import time
import traceback
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np

from metarl_tf import seeding
from metarl_tf.core import checks, spaces
from metarl_tf.core.specs import layers
from metarl_tf.envs import probing, stability
from metarl_tf.envs.checking.agreement import disagreement
from metarl_tf.envs.checking.copies import try_a_copy
from metarl_tf.envs.checking.task_effects import is_idle, reads_its_task, task_effect, task_hidden
from metarl_tf.envs.copying import UnfaithfulError, copy_env, pickle_env
from metarl_tf.envs.interference import (
    STATISTICS_PROBLEM,
    STATISTICS_REMEDY,
    wrappers_with_statistics,
)
from metarl_tf.envs.probing import Episode, Prober, held_still, own_episode_length
from metarl_tf.envs.task_wrappers import RandomTasks
from metarl_tf.envs.vary.variation import Variation
from metarl_tf.envs.vary.wrapper import VaryAttributes
from metarl_tf.envs.wrapper import (
    GymEnv,
    find_attribute,
    has_tasks,
    sample_tasks,
    spec_of,
    task_key,
)
from metarl_tf.saving import pickling

_MOST_STEPS = 1000
_MOST_SECONDS = 3.0
_N_TASKS = 8

_SLACK = 0.5
"""A continuous observation is a little outside its bounds if by under this share of their range."""


@dataclass(frozen=True)
class Finding:
    """One fault of an env, or a remark on it.

    Attributes:
        kind: 'spaces', 'time_limit', 'actions', 'worker', 'error', 'not_finite', 'observation',
            'seed', 'tasks', 'set_task', 'reset', 'copy', 'statistics', 'batch' or 'bounds'.
        problem: What was seen.
        remedy: What to do.
        is_fault: False for a remark, which is on something that does no harm to training.
    """

    kind: str
    problem: str
    remedy: str
    is_fault: bool = True

    def __str__(self) -> str:
        return f'{self.problem} {self.remedy}'


@checks.with_flags
def check_env(
    env: gymnasium.Env | str | Callable[[], gymnasium.Env], *, remarks: bool = False
) -> list[Finding]:
    """Try an env with random actions, and return its faults: none, if it is sound.

    The env is reset, stepped and set to other tasks, so do not give it a robot that must not move.

    Args:
        env: An env, a Gymnasium id, or a function that builds an env.
        remarks: Return too what is odd but does no harm.
    """
    origin = env
    with contextlib.ExitStack() as stack:
        stack.enter_context(seeding.seeded_globals(0))
        if isinstance(env, str):
            env = stack.enter_context(GymEnv(env))
        elif not isinstance(env, gymnasium.Env) and callable(env):
            env = env()
            stack.callback(getattr(env, 'close', lambda: None))
        if not isinstance(env, gymnasium.Env):
            raise TypeError(f'Expected a gymnasium.Env, its id or its constructor; got {env!r}.')
        findings = list(_check_spec(env))
        if any(finding.kind == 'spaces' for finding in findings):
            return findings
        findings += _check_sending(origin if callable(origin) else env)
        for layer in layers(env):
            if isinstance(layer, RandomTasks):  # set_task would keep it on one task for good.
                stack.callback(setattr, layer, 'draws', layer.draws)
        will_be_copied = origin is env and not callable(origin)
        try:
            with held_still(env):
                findings += _check_behaviour(env, will_be_copied)
        except Exception as error:  # Whatever the env raises is a finding.
            findings.append(_failure(error))
    return [finding for finding in findings if remarks or finding.is_fault]


def _check_spec(env: gymnasium.Env) -> Iterator[Finding]:
    remedy = 'Set observation_space and action_space in the constructor, from gymnasium.spaces.'
    for name in ('observation_space', 'action_space'):
        if not hasattr(env, name):
            yield Finding('spaces', f'The env has no {name}.', remedy)
            return
    try:
        spec = spec_of(env)
    except (TypeError, AttributeError) as error:
        yield Finding('spaces', f'The spaces cannot be used: {str(error).rstrip(".")}.', remedy)
        return
    if spec.max_episode_length is None:
        try:
            own_episode_length(env)
        except ValueError:
            yield Finding(
                'time_limit',
                'There is no time limit, and episodes are not seen to end by themselves.',
                'Wrap the env in GymEnv(env, max_episode_length=N), or give the command --set '
                'max_episode_length=N.',
            )
    actions = spec.action_space
    boxes = filter(spaces.is_float_box, spaces.leaves(actions).values())
    if spaces.action_fault(actions):
        yield Finding(
            'actions',
            f'No policy takes the actions {actions}.',
            'Make each part of them a Discrete, a MultiDiscrete, or a Box of floats.',
        )
    elif not all(spaces.is_finite(box).all() for box in boxes):
        yield Finding(
            'actions',
            f'The actions have no bounds: {actions}.',
            'Give action_space the finite low and high that the env can carry out.',
        )


def _check_sending(origin: Any) -> Iterator[Finding]:
    try:
        pickling.loads(pickling.dumps(origin))
    except Exception as error:  # Users' objects fail to pickle with errors of any kind.
        yield Finding(
            'worker',
            f'The env cannot be sent to a worker or saved ({type(error).__name__}: {error}).',
            'Give the trainer a function that builds it, as the train command does, or leave what '
            'is open out of its pickle.',
        )


def _check_behaviour(env: gymnasium.Env, will_be_copied: bool) -> Iterator[Finding]:
    prober = Prober(env, _MOST_STEPS)
    tasks = sample_tasks(env, _N_TASKS, seed=0) if has_tasks(env) else []
    deadline = time.monotonic() + _MOST_SECONDS
    first_of_kind: dict[str, Finding] = {}
    for seed in range(_N_TASKS):
        task = tasks[seed] if tasks else None
        if tasks:
            find_attribute(env, 'set_task')(task)
        episode = prober.play(seed, deadline=deadline)
        for finding in _check_values(prober.spec.observation_space, episode):
            first_of_kind.setdefault(finding.kind, finding)
        if time.monotonic() > deadline:
            break
    yield from first_of_kind.values()

    # The checks after this one compare episodes, so they need an env that repeats itself.
    again = prober.play(seed, steps=min(len(episode.rewards), 100))
    if wrappers := wrappers_with_statistics(env):
        for wrapper in wrappers:
            yield Finding('statistics', f'{wrapper} {STATISTICS_PROBLEM}', STATISTICS_REMEDY)
    elif (step := again.first_difference(episode)) is not None:
        yield Finding(
            'seed',
            f'The same seed and actions gave another episode, from step {step}.',
            'Call super().reset(seed=seed), draw only from self.np_random, and have reset clear '
            'all that an episode changes.',
        )
    else:
        if will_be_copied:
            yield from _check_copies(env, task)
        if problem := disagreement(env, tasks):
            remedy = 'Make batched do just what reset, step and set_task do, from the same seeds.'
            yield Finding('batch', problem, remedy)
        if tasks:
            yield from _check_tasks(prober, tasks)
    yield from _check_task_methods(env)


def _check_task_methods(env: gymnasium.Env) -> Iterator[Finding]:
    present = [
        name
        for name in ('sample_tasks', 'set_task')
        if any(hasattr(layer, name) for layer in layers(env))
    ]
    if len(present) == 1:
        yield Finding(
            'tasks',
            f'The env has {present[0]} alone.',
            'A task family needs both sample_tasks(n) and set_task(task).',
        )


def _check_copies(env: gymnasium.Env, task: Any) -> Iterator[Finding]:
    for duplicate in (copy_env, pickle_env):
        fault = try_a_copy(env, duplicate, task)
        if isinstance(fault, UnfaithfulError):
            remedy = 'Give the trainer a function that builds the env, in place of the env.'
            yield Finding('copy', f'The env cannot be copied: {fault}.', remedy)
            return


def _check_values(space: spaces.Space, episode: Episode) -> Iterator[Finding]:
    remedy = 'Make observation_space fit what reset and step return; bounds may be infinite.'
    for step, observation in enumerate(episode.observations):
        if not _is_finite(observation):
            yield _not_finite(f'The observation at step {step} is {_short(observation)}.')
        elif outside := _outside(space, observation, _SLACK):
            problem = f'The observation at step {step} is outside its space: {outside}.'
            yield Finding('observation', problem, remedy)
        elif outside := _outside(space, observation, 0):
            problem = f'The observation at step {step} is a little outside its bounds: {outside}.'
            yield Finding('bounds', problem, f'Training does not read them. {remedy}', False)
    for step, reward in enumerate(episode.rewards, 1):
        if not np.isfinite(reward):
            yield _not_finite(f'The reward at step {step} is {reward}.')


def _not_finite(problem: str) -> Finding:
    remedy = 'Look for a division by zero, an overflow or a simulation that has become unstable.'
    return Finding('not_finite', problem, remedy)


def _check_tasks(prober: Prober, tasks: list[Any]) -> Iterator[Finding]:
    env = prober.env
    n_distinct = len({task_key(task) for task in tasks})
    remedy = 'Draw each task anew from self.np_random, as an object of its own.'
    if n_distinct == 1:
        if getattr(env, 'num_tasks', None) != 1 and not _ever_differs(env):
            problem = f'sample_tasks always returns the same task, {_short(tasks[0])}.'
            yield Finding('tasks', problem, remedy)
        return
    if n_distinct == len(tasks) and _ignores_the_seed(env):
        problem = 'sample_tasks does not follow its seed, so test tasks may be training tasks.'
        yield Finding('tasks', problem, remedy)
    with task_hidden(env, tasks[-1]):
        findings = list(_check_effects(prober, tasks))
    yield from findings


def _ignores_the_seed(env: gymnasium.Env) -> bool:
    """Return whether one seed gives two lists of tasks, or two seeds the same list."""
    first, again, other = (task_key(sample_tasks(env, _N_TASKS, seed)) for seed in (0, 0, 1))
    return again != first or (other == first and getattr(env, 'num_tasks', None) != _N_TASKS)


def _check_effects(prober: Prober, tasks: list[Any]) -> Iterator[Finding]:
    effect = task_effect(prober, tasks)
    if effect == 'undone':
        yield Finding(
            'reset',
            'reset undoes set_task: tasks differ only if they are set after it.',
            'Leave the task as it is in reset.',
        )
        return
    varied = [
        variation
        for layer in layers(prober.env)
        if isinstance(layer, VaryAttributes)
        for path, variation in layer.variations.items()
        # A wrapper above may have tasks of its own kind.
        if all(isinstance(task, Mapping) and path in task for task in tasks)
    ]
    # Each attribute is tried alone, since one with an effect hides any that have none.
    idle: list[Finding] = []
    for variation in varied:
        idle += _check_attribute(prober, tasks, variation, is_known_idle=effect == 'none')
    yield from idle
    if idle or effect == 'some':
        return
    if effect == 'none' or not (varied or reads_its_task(prober, tasks)):
        yield Finding(
            'set_task',
            f'set_task changes nothing: {len(tasks)} tasks gave the same observations and rewards.',
            'Have it set what step really reads, and whatever the constructor derives from that.',
        )


def _check_attribute(
    prober: Prober, tasks: list[Any], variation: Variation, is_known_idle: bool
) -> Iterator[Finding]:
    path = variation.attribute.path
    values = {task_key(task[path]): task[path] for task in tasks}
    if len(values) == 1:
        values[task_key(variation.neutral)] = variation.neutral
    if len(values) > 1 and (is_known_idle or is_idle(prober, tasks, variation, values.values())):
        remedy = 'Vary what step really reads, or what the constructor derives from it.'
        if 'friction' in path and variation.edit:
            remedy = "A contact takes the larger of its two geoms' frictions, so vary both."
        yield Finding(
            'set_task',
            f'{path} changes nothing: {len(values)} values of it gave the same observations and '
            'rewards.',
            remedy,
        )


def _ever_differs(env: gymnasium.Env) -> bool:
    return len({task_key(task) for task in sample_tasks(env, 200, seed=1)}) > 1


def _failure(error: Exception) -> Finding:
    if isinstance(error, stability.UnstableError):
        return Finding('not_finite', 'The MuJoCo simulation blew up.', stability.REMEDY)
    frame = traceback.extract_tb(error.__traceback__)[-1]
    place = ''
    if frame.filename != probing.__file__:  # A line of the prober would not help the user.
        place = f' in {frame.name} ({Path(frame.filename).name}, line {frame.lineno})'
    return Finding(
        'error',
        f'{type(error).__name__}{place}: {str(error).rstrip(".")}.',
        "Follow Gymnasium's API: reset(seed=, options=) returns (observation, info), and step "
        'returns (observation, reward, terminated, truncated, info), for any action in the space.',
    )


def _is_finite(value: Any) -> bool:
    if isinstance(value, dict | tuple | list):
        return all(map(_is_finite, value.values() if isinstance(value, dict) else value))
    array = np.asarray(value)
    return array.dtype.kind != 'f' or bool(np.isfinite(array).all())


def _outside(space: spaces.Space, value: Any, slack: float) -> str | None:
    """Say how a value misses a space by over some slack. Samplers convert any dtype."""
    if isinstance(space, spaces.Dict | spaces.Tuple):
        parts = space.spaces if isinstance(space, spaces.Dict) else dict(enumerate(space.spaces))
        try:
            faults = {key: _outside(part, value[key], slack) for key, part in parts.items()}
        except (KeyError, IndexError, TypeError):
            return f'{_short(value)} lacks a part of {space}'
        return next((f'[{key!r}]: {fault}' for key, fault in faults.items() if fault), None)
    array = np.asarray(value)
    if array.shape != space.shape or array.dtype.kind not in 'biuf':
        return f'it is {array.dtype} of shape {array.shape}, not numbers of shape {space.shape}'
    try:
        (array,) = spaces.checked_rows(space, array[None], 1)
    except spaces.MisfitError as error:
        return f'it comes {error.args[0]}'
    if isinstance(space, spaces.Box):
        low, high = space.low.astype(np.float64), space.high.astype(np.float64)
        # With one bound, its own size stands for the range.
        size = np.where(spaces.is_finite(space), high - low, np.minimum(abs(low), abs(high)))
        margin = slack * np.nan_to_num(size, posinf=0) * spaces.is_float_box(space)
        is_outside = (array < low - margin) | (array > high + margin)
        if is_outside.any():
            i = is_outside.argmax()
            bounds = f'[{space.low.flat[i]}, {space.high.flat[i]}]'
            return f'entry {i} is {array.flat[i]}, not in {bounds}'
    return None


def _short(value: Any) -> str:
    return f'{" ".join(str(value).split()):.120}'
