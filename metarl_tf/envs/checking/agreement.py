"""Comparing the batch that an env supplies with the env itself."""

import copy
from collections.abc import Sequence
from typing import Any, NamedTuple

import gymnasium
import numpy as np

from metarl_tf.core import action_masks, spaces, trees
from metarl_tf.core.contracts import BatchStep
from metarl_tf.core.trees import Tree
from metarl_tf.envs.batch.anatomy import Anatomy
from metarl_tf.envs.batch.copies import Copies
from metarl_tf.envs.batch.native import NativeBatches
from metarl_tf.envs.wrapper import spec_of
from metarl_tf.outcomes import SUCCESS_KEYS

_N_ROWS = 4
_MOST_STEPS = 200
_STEP_FIELDS = ('observation', 'reward', 'terminated', 'truncated', 'info')
_FIRST_ROW = np.zeros(1, np.int64)


class _Record(NamedTuple):
    """The episode that one row of a batch played, in the form of a batch of one."""

    seed: np.ndarray
    start: Tree
    steps: list[tuple[Tree, BatchStep]]


def disagreement(env: gymnasium.Env, tasks: Sequence[Any]) -> str | None:
    """Say where the batch that a sampler would use first differs from the env, if it does."""
    anatomy = Anatomy(env)
    if not anatomy.is_native:
        return None
    for route in anatomy.routes:
        limit = min(route.limit or _MOST_STEPS, _MOST_STEPS)
        if difference := _compare(route.base, tasks[:_N_ROWS], limit):
            return f'The batch of {type(route.base).__name__} gives {difference}.'
    return None


def _compare(env: gymnasium.Env, tasks: Sequence[Any], limit: int) -> str | None:
    """Play two episodes in each row of the env's batch, and replay each of them in the env."""
    spec = spec_of(env)
    batch = NativeBatches([env], spec, _N_ROWS)
    single = Copies([env], spec)
    rng = np.random.default_rng(0)
    action_space = copy.deepcopy(spaces.to_gymnasium(spec.action_space))
    action_space.seed(0)

    def random_action(record: _Record) -> Any:
        latest = record.steps[-1][1][0] if record.steps else record.start
        mask = action_masks.given_with(trees.take(latest, 0), None)
        if mask is None or not action_masks.fits(spec.action_space):
            return action_space.sample()
        return action_masks.sample(action_space, mask)

    def play(seeds: np.ndarray) -> list[_Record]:
        """Reset the rows in two groups and step random subsets, to show rows that interact."""
        groups = np.split(np.arange(_N_ROWS), [1])
        starts = trees.concatenate([batch.reset(rows, seeds[rows]) for rows in groups])
        records = [_Record(seeds[[i]], trees.take(starts, [i]), []) for i in range(_N_ROWS)]
        playing = np.ones(_N_ROWS, bool)
        while playing.any():
            rows = np.flatnonzero(playing & (rng.random(_N_ROWS) < 0.8))
            if not len(rows):
                continue
            actions = spaces.rows_of(spec.action_space, [random_action(records[i]) for i in rows])
            result = batch.step(rows, trees.copy(actions))
            _, _, terminated, truncated, _ = result
            for i, row in enumerate(rows.tolist()):
                steps = records[row].steps
                steps.append((trees.take(actions, [i]), trees.take(result, [i])))
                playing[row] = not (terminated[i] or truncated[i]) and len(steps) < limit
        return records

    if tasks:
        batch.set_tasks(np.arange(_N_ROWS), tasks)
    for seeds in rng.integers(2**32, size=(2, _N_ROWS)):
        for row, record in enumerate(play(seeds)):
            if tasks:
                single.set_tasks(_FIRST_ROW, [tasks[row]])
            if difference := _replay(single, record, limit):
                return difference
    return None


def _replay(single: Copies, record: _Record, limit: int) -> str | None:
    """Say where the env first differs from what a row of its batch did."""
    start = single.reset(_FIRST_ROW, record.seed)
    if difference := _difference('observation', record.start, start):
        return f'{difference}, at a reset'
    for step, (action, result) in enumerate(record.steps, 1):
        expected = single.step(_FIRST_ROW, action)
        terminated = result[2].item()
        for name, of_batch, of_env in zip(_STEP_FIELDS, result, expected, strict=True):
            # The sampler applies the time limit, and termination wins a tie.
            if name == 'truncated' and (step == limit or terminated):
                continue
            if difference := _difference(name, of_batch, of_env):
                return f'{difference}, at step {step}'
    return None


def _difference(name: str, of_batch: Any, of_env: Any) -> str | None:
    """Describe the first difference between two arrays of one row, or dicts or tuples of them."""
    if isinstance(of_env, dict | tuple):
        keys: Any = of_env if isinstance(of_env, dict) else range(len(of_env))
        for key in keys:
            is_missing = isinstance(of_batch, dict) and key not in of_batch
            if is_missing and name == 'info' and key not in SUCCESS_KEYS:
                continue  # A batch may leave out of its info all but what is logged.
            part = np.array([None]) if is_missing else of_batch[key]
            if difference := _difference(f'{name}[{key!r}]', part, of_env[key]):
                return difference
        return None
    if of_batch.shape != of_env.shape:
        same = False
    elif of_batch.dtype.kind in 'biuf' and of_env.dtype.kind in 'biuf':
        same = np.allclose(of_batch, of_env, rtol=1e-4, atol=1e-5, equal_nan=True)
    else:
        same = bool(np.all(of_batch == of_env))
    return None if same else f'the {name} {of_batch[0]} where the env gives {of_env[0]}'
