"""Comparing the batch that an env supplies with the env itself."""

import copy
from collections.abc import Sequence
from typing import Any

import gymnasium
import numpy as np

from metarl_tf.core import spaces, trees
from metarl_tf.envs.batch.anatomy import Anatomy
from metarl_tf.envs.batch.copies import Copies
from metarl_tf.envs.batch.native import NativeBatches
from metarl_tf.envs.wrapper import spec_of
from metarl_tf.outcomes import SUCCESS_KEYS

_ROWS, _STEPS = 4, 200
_NAMES = ('observation', 'reward', 'terminated', 'truncated', 'info')


def disagreement(env: gymnasium.Env, tasks: Sequence[Any]) -> str | None:
    """Say where the batch that a sampler would use first parts from the env, if it does."""
    anatomy = Anatomy(env)
    for route in anatomy.routes if anatomy.is_native else ():
        limit = min(route.limit or _STEPS, _STEPS)
        if found := _compare(route.base, tasks[:_ROWS], limit):
            return f'The batch of {type(route.base).__name__} gives {found}.'
    return None


def _compare(env: gymnasium.Env, tasks: Sequence[Any], limit: int) -> str | None:
    """Play two episodes in each row, in changing company, and then each alone in the env."""
    spec, rng = spec_of(env), np.random.default_rng(0)
    batch, single = NativeBatches([env], spec, _ROWS), Copies([env], spec)
    action_space = copy.deepcopy(spaces.to_gymnasium(spec.action_space))
    action_space.seed(0)
    everyone, first = np.arange(_ROWS), np.zeros(1, np.int64)
    if tasks:
        batch.set_tasks(everyone, tasks)
    for seeds in rng.integers(2**32, size=(2, _ROWS)):
        parts = (batch.reset(everyone[half], seeds[half]) for half in (slice(1), slice(1, None)))
        starts = trees.concatenate(list(parts))
        steps: list[list[Any]] = [[] for _ in everyone]
        playing = np.ones(_ROWS, bool)
        while playing.any():
            if not len(rows := np.flatnonzero(playing & (rng.random(_ROWS) < 0.8))):
                continue
            actions = spaces.rows_of(spec.action_space, [action_space.sample() for _ in rows])
            result = batch.step(rows, trees.copy(actions))
            for i, row in enumerate(rows.tolist()):
                steps[row].append((trees.take(actions, [i]), got := trees.take(result, [i])))
                playing[row] = not (got[2] | got[3]).item() and len(steps[row]) < limit
        for row in range(_ROWS):
            if tasks:
                single.set_tasks(first, [tasks[row]])
            if found := _differs(
                'observation', trees.take(starts, [row]), single.reset(first, seeds[[row]])
            ):
                return f'{found}, at a reset'
            for step, (action, got) in enumerate(steps[row], 1):
                for name, ours, theirs in zip(_NAMES, got, single.step(first, action), strict=True):
                    # The sampler applies the time limit, and termination wins a tie.
                    excused = name == 'truncated' and (step == limit or got[2].item())
                    if not excused and (found := _differs(name, ours, theirs)):
                        return f'{found}, at step {step}'
    return None


def _differs(name: str, given: Any, expected: Any) -> str | None:
    if isinstance(expected, dict | tuple):
        keys: Any = expected if isinstance(expected, dict) else range(len(expected))
        # A batch may leave out of its info all but what is logged.
        keys = [k for k in keys if name != 'info' or k in given or k in SUCCESS_KEYS]
        absent = np.array([None])
        found = (
            _differs(
                f'{name}[{k!r}]',
                given.get(k, absent) if isinstance(given, dict) else given[k],
                expected[k],
            )
            for k in keys
        )
        return next(filter(None, found), None)
    is_numeric = given.dtype.kind in 'biuf' and expected.dtype.kind in 'biuf'
    same = given.shape == expected.shape and (
        np.allclose(given, expected, rtol=1e-4, atol=1e-5, equal_nan=True)
        if is_numeric
        else np.all(given == expected)
    )
    return None if same else f'the {name} {given[0]} where the env gives {expected[0]}'
