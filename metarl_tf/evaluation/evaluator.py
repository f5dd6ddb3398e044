"""Measuring a policy with no noise, on envs that training does not use."""

import functools
import math
from typing import Any

import numpy as np

from metarl_tf.core.batches import EpisodeBatch
from metarl_tf.sampler.env_pool import look_at
from metarl_tf.sampler.plan import Plan
from metarl_tf.sampler.sampler import LocalSampler, Sampler
from metarl_tf.saving import get_state, set_state
from metarl_tf.tasks.env_update import EnvSource, EnvUpdate, as_updates
from metarl_tf.transforms.pipeline import check_same_transforms


class Evaluator:
    """Runs the same episodes each time, so that its figures differ only by the policy.

    Args:
        policy: The policy.
        training: The sampler that trains it, whose unfinished episodes must be left alone.
        envs: What a sampler takes. By default, envs like those of `training`.
        n_episodes: How many. It is rounded up so that each env of a list, and each task, has as
            many as the others.
        max_episode_length: A time limit.
        seed: Seeds the episodes.

    Attributes:
        max_episode_length: The time limit that applies, which is the env's own if that is smaller.
    """

    def __init__(
        self,
        policy: Any,
        training: Sampler,
        envs: Any,
        *,
        n_episodes: int,
        max_episode_length: int | None,
        seed: int,
    ) -> None:
        updates = training.updates if envs is None else as_updates(envs)
        in_use = {id(training.probe().env.unwrapped)}
        in_use |= {_core(update.source) for update in training.updates}
        sources = {}
        sampler_cls: Any = training.sibling
        for source in {update.source for update in updates}:
            if envs is not None and source.shared and _core(source) not in in_use:
                # An env of the user's own may record or show what it does, so it stays in this
                # process, and is not copied.
                sources[source] = source
                sampler_cls = LocalSampler
            else:
                sources[source] = EnvSource(functools.partial(source.build_apart, in_use))
        self._sampler = sampler_cls(
            policy,
            [EnvUpdate(sources[u.source], u.task, u.wrapper) for u in updates],
            max_episode_length=max_episode_length,
            seed=seed,
            worker_args={'deterministic': True, 'tasks_in_turn': True},
        )
        try:
            live = self._sampler.probe()
            self.max_episode_length = self._sampler.check(live)
            # Checking a copy steps its original too, so it is done before any episode is under way.
            for update in _one_of_each(training.updates)[1:]:
                training.worker.pool.first(Plan.of(training.seed, [update]))
            for update in _one_of_each(self._sampler.updates)[1:]:
                look_at(update)
        finally:
            self.close()
        n_tasks = math.lcm(len(updates), len(live.routes))
        self._sampler.n_envs = math.ceil(n_episodes / n_tasks) * n_tasks
        self._first_state = get_state(self._sampler)
        trained = training.probe().wrappers
        check_same_transforms('eval_env', live.wrappers, 'the training env', trained)

    def episodes(self, states: np.ndarray | None = None) -> EpisodeBatch:
        """Run the policy as it is now. `states` is as for `Sampler.obtain_samples`."""
        set_state(self._sampler, self._first_state)
        return self._sampler.obtain_samples(states=states)

    def close(self) -> None:
        """Close the envs that it built. It builds them again if it is used again."""
        self._sampler.shutdown_worker()


def _one_of_each(updates: list[EnvUpdate]) -> list[EnvUpdate]:
    """Return one update for each source of envs."""
    return list({update.source: update for update in updates}.values())


def _core(source: EnvSource) -> int:
    """Return the identity of the env beneath a source's wrappers, or else of its constructor."""
    return id(getattr(source.origin, 'unwrapped', source.origin))
