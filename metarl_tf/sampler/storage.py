"""What a rollout has seen, step after step, and the `EpisodeBatch` that it makes, slot by slot."""

import math
from typing import Any

import numpy as np

from metarl_tf.core import infos, pictures, spaces, trees
from metarl_tf.core.action_masks import FORBIDDEN
from metarl_tf.core.batches import EpisodeBatch, StepType
from metarl_tf.core.infos import Infos
from metarl_tf.core.specs import EnvSpec
from metarl_tf.envs.batch.anatomy import Anatomy
from metarl_tf.envs.batch.wrapped import Outcome, Seen

_BLOCK_BYTES = 2**25
"""The allocator gives a block of this size back to the system when it is freed."""


class Storage:
    """Keeps the arrays that it is given, which nobody edits afterwards."""

    def __init__(self) -> None:
        self._steps: list[tuple[Any, ...]] = []
        self._env_infos: list[Any] = []
        self._episodes: list[tuple[Any, ...]] = []
        self._room = np.empty(0, np.uint8)
        self._may_see_pictures = True

    def add_steps(
        self,
        rows: np.ndarray,
        seen: Seen,
        actions: trees.Tree,
        agent_infos: Infos,
        outcome: Outcome,
    ) -> None:
        """Add one step of some rows."""
        seen = self._in_blocks(seen) if self._may_see_pictures else seen
        self._steps.append((rows, seen, actions, outcome.rewards, outcome.raw_rewards, agent_infos))
        self._env_infos.append(outcome.infos)

    def add_episodes(
        self,
        rows: np.ndarray,
        last: Seen,
        *,
        lengths: np.ndarray,
        elapsed: np.ndarray,
        terminated: np.ndarray,
        ended: np.ndarray,
        labels: np.ndarray,
        episode_infos: Infos,
    ) -> None:
        """Close some rows' episodes, or fragments of `lengths` of their `elapsed` steps."""
        whole = lengths == elapsed
        self._episodes.append(
            (rows, last, lengths, whole, terminated, ended, labels, episode_infos)
        )

    def batch(self, spec: EnvSpec, raw_space: spaces.Space | None) -> EpisodeBatch:
        """Return the episodes in the order of their rows."""
        _fill_first_masks(self._steps)
        _fill_first_masks(self._episodes)
        order, (seen, actions, rewards, raw_rewards, agent_infos) = _by_row(self._steps)
        _, (last, lengths, whole, terminated, ended, labels, episode_infos) = _by_row(
            self._episodes
        )
        if isinstance(self._env_infos[0], dict):
            env_infos = infos.concatenate(self._env_infos, [len(step[0]) for step in self._steps])
        else:
            env_infos = infos.stack([info for step in self._env_infos for info in step])
        self._mark_unknown_costs(env_infos.get('cost'))
        env_infos = trees.take(env_infos, order)
        if 'task' in episode_infos:
            env_infos = {'task_id': episode_infos['task'].repeat(lengths)} | env_infos
        if labels.any():
            env_infos |= trees.apply(lambda x: x.repeat(lengths), infos.stack(labels.tolist()))

        ends = lengths.cumsum() - 1
        step_types = np.full(len(rewards), StepType.MID, np.int8)
        step_types[(ends + 1 - lengths)[whole]] = StepType.FIRST
        step_types[ends[ended]] = StepType.TIMEOUT
        step_types[ends[terminated]] = StepType.TERMINAL
        raw: dict[str, Any] = {}
        if raw_space is not None:
            raw = {
                'raw_observation_space': raw_space,
                'raw_observations': spaces.values_of(raw_space, seen.raw),
                'raw_last_observations': spaces.values_of(raw_space, last.raw),
            }
        return EpisodeBatch(
            env_spec=spec,
            observations=spaces.values_of(spec.observation_space, seen.observations),
            last_observations=spaces.values_of(spec.observation_space, last.observations),
            actions=spaces.values_of(spec.action_space, actions),
            rewards=rewards,
            raw_rewards=raw_rewards,
            step_types=step_types,
            lengths=lengths,
            env_infos=env_infos,
            agent_infos=agent_infos,
            episode_infos=episode_infos,
            **raw,
        )

    def _mark_unknown_costs(self, costs: Any) -> None:
        """Make infinite each cost that an env gave as NaN, which stands for a step with no cost."""
        if not (
            isinstance(costs, np.ndarray) and costs.dtype.kind == 'f' and np.isnan(costs).any()
        ):
            return
        given = []
        for (rows, *_), step in zip(self._steps, self._env_infos, strict=True):
            each = [step] * len(rows) if isinstance(step, dict) else step
            given += [info.get('cost') is not None for info in each]
        costs[given] = np.where(np.isnan(costs[given]), np.inf, costs[given])

    def _in_blocks(self, seen: Seen) -> Seen:
        """Copy pictures into large blocks. Many small arrays would leave the heap as large."""
        copies: dict[int, np.ndarray] = {}

        def moved(array: np.ndarray) -> np.ndarray:
            if _are_pictures(array) and id(array) not in copies:
                if len(self._room) < array.size:
                    self._room = np.empty(max(array.size, _BLOCK_BYTES), np.uint8)
                place, self._room = np.split(self._room, [array.size])
                place[:], copies[id(array)] = array.ravel(), place.reshape(array.shape)
            return copies.get(id(array), array)

        seen, self._may_see_pictures = trees.apply(moved, seen), bool(copies)
        return seen


def step_bytes(env: Anatomy) -> int:
    """Return the least memory that each step of a batch takes, while its parts are joined."""
    kept = [env.spec.observation_space, env.spec.action_space]
    leaves = [leaf for space in kept for leaf in spaces.leaves(space).values()]
    if (normalizer := env.pipeline.observation_normalizer) is not None:
        raw = spaces.leaves(normalizer.inner.observation_space).values()
        leaves += [leaf for leaf in raw if not pictures.is_picture(leaf)]  # Those are kept once.
    return 2 * sum(math.prod(leaf.shape) * leaf.dtype.itemsize for leaf in leaves)


def _fill_first_masks(records: list[tuple[Any, ...]]) -> None:
    """Have the records from before the envs' first action mask forbid nothing."""
    if (last := records[-1][-1].get(FORBIDDEN)) is not None:
        for rows, *_, known in records:
            known.setdefault(FORBIDDEN, np.zeros((len(rows), last.shape[1]), bool))


def _are_pictures(array: np.ndarray) -> bool:
    return array.dtype == np.uint8 and array.ndim >= 3


def _by_row(records: list[tuple[Any, ...]]) -> tuple[np.ndarray | None, tuple[Any, ...]]:
    """Join records that start with their rows, and return their order and the rest in it."""
    if len(records) == 1:
        return None, records[0][1:]
    order = np.concatenate([record[0] for record in records]).argsort(kind='stable')
    joined_pictures: dict[int, np.ndarray] = {}

    def join(*arrays: np.ndarray) -> np.ndarray:
        first = arrays[0]
        if not _are_pictures(first):
            return np.concatenate(arrays)[order]
        # Pictures are copied once, though they are both the raw observations and those seen.
        if id(first) not in joined_pictures:
            joined = joined_pictures[id(first)] = np.empty((len(order), *first.shape[1:]), np.uint8)
            places = np.split(order.argsort(), np.cumsum([*map(len, arrays)]))
            for array, rows in zip(arrays, places, strict=False):
                joined[rows] = array
        return joined_pictures[id(first)]

    return order, trees.apply(join, *(record[1:] for record in records))
