"""Workers: each runs the one rollout loop over a share of the slots, with its own unit of work."""

import contextlib
import dataclasses
import functools
import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

import threadpoolctl

from metarl_tf.core import checks, seeding
from metarl_tf.core.batches import EpisodeBatch
from metarl_tf.core.contracts import Actor
from metarl_tf.core.specs import check_same_spaces, smallest_limit
from metarl_tf.sampler.ambient import GlobalsUsedError
from metarl_tf.sampler.env_pool import EnvPool, LiveEnv
from metarl_tf.sampler.job import Job, Unit
from metarl_tf.sampler.rollout import rollout
from metarl_tf.sampler.slot import Slot
from metarl_tf.tasks.env_update import EnvUpdate, as_updates

MAX_LIVE_ENVS = 256
"""More slots than this take turns. Slots are independent, so that changes no result."""


class Share(NamedTuple):
    """What a worker returns: the episodes, and each job's next `trial` and `flight`."""

    batch: EpisodeBatch
    trials: list[int]
    flights: list[dict[str, Any] | None]

    @classmethod
    def join(cls, shares: Sequence['Share']) -> 'Share':
        """Return shares of successive slots as one."""
        batches, trials, flights = zip(*shares, strict=True)
        batch = EpisodeBatch.concatenate(*batches)
        limit = max(each.env_spec.max_episode_length for each in batches)
        if limit != batch.env_spec.max_episode_length:
            spec = dataclasses.replace(batch.env_spec, max_episode_length=limit)
            batch = dataclasses.replace(batch, env_spec=spec)
        return cls(batch, [*itertools.chain(*trials)], [*itertools.chain(*flights)])


class DefaultWorker:
    """Collects whole episodes, each from a blank state.

    A sampler builds its own workers. To drive one by hand, call `update_agent`, `update_env`, and
    then `rollout`.

    Under a parallel sampler `prepare` and `finish` run beside the policy. `collect` runs in other
    processes, where `agent` has only its `actor()`, `env_spec` and `statistics`.

    Args:
        seed: By default, the run seed.
        max_episode_length: A time limit. The env's own applies instead if it is smaller.
        worker_number: The slot that `rollout` samples.
        deterministic: Take the mode of the policy's distribution.
        tasks_in_turn: Take the tasks of a `MultiEnvWrapper` in turn, whatever its strategy.
    """

    def __init__(
        self,
        *,
        seed: int | None = None,
        max_episode_length: int | None = None,
        worker_number: int = 0,
        deterministic: bool = False,
        tasks_in_turn: bool = False,
    ) -> None:
        self.unit = Unit(deterministic=deterministic, tasks_in_turn=tasks_in_turn)
        self.max_episode_length = smallest_limit(max_episode_length)
        self.agent: Any = None
        self.pool = EnvPool()
        self._seed = seeding.get_seed() if seed is None else checks.count('seed', seed, 0)
        self._number = checks.count('worker_number', worker_number, 0)
        self._jobs: list[Job] = []

    def update_agent(self, agent_update: Any) -> None:
        """Take a policy, or new parameter values for the present one. None changes nothing."""
        if isinstance(agent_update, dict):
            self.agent.set_param_values(agent_update)
        elif hasattr(agent_update, 'actor'):
            self.agent = agent_update
        elif agent_update is not None:
            raise TypeError(f'Expected a policy or its parameter values, but got {agent_update!r}.')

    def update_env(self, env_update: Any) -> None:
        """Take an env, or a task from a task sampler. None changes nothing."""
        if env_update is not None:
            (update,) = as_updates(env_update)
            trials = [job.trial + (job.flight is not None) for job in self._jobs]
            self._jobs = self._jobs_by_hand(update, max(trials, default=0))

    def rollout(self) -> EpisodeBatch:
        """Collect one unit: an episode, a trial or a fragment."""
        if self.agent is None or not self._jobs:
            raise RuntimeError('Call update_agent and update_env before rollout.')
        batch, trials, flights = self.collect(self.prepare(self._jobs))
        self._jobs = [
            dataclasses.replace(job, trial=trial, flight=flight)
            for job, trial, flight in zip(self._jobs, trials, flights, strict=True)
        ]
        return self.finish(batch)

    def shutdown(self) -> None:
        """Close the envs that the worker built."""
        self.pool.close()

    def prepare(self, jobs: list[Job]) -> list[Job]:
        """Return a batch's jobs as they are to be done."""
        return jobs

    def collect(self, jobs: Sequence[Job]) -> Share:
        """Do the jobs, which must be in slot order, with the agent's present weights."""
        actor = self.agent.actor()
        # A wide layer's sums come in another order on several threads than in a worker's process.
        with _blas().limit(limits=1):
            while True:
                with contextlib.suppress(GlobalsUsedError), self.pool.ambient.watched():
                    return self._collect(jobs, actor)

    def finish(self, batch: EpisodeBatch) -> EpisodeBatch:
        """Return the episodes of all the jobs as the algorithm is to get them."""
        return batch

    def admit(self, live: LiveEnv) -> int:
        """Refuse an env that the agent cannot be sampled on, and return its time limit."""
        if live.checked_for is not self.agent.env_spec:
            check_same_spaces('the policy', self.agent.env_spec, 'the env', live.spec)
            _check_tasks(self.agent, live)
            live.checked_for = self.agent.env_spec
        limits = [self.max_episode_length, live.spec.max_episode_length]
        if not any(limits):
            raise ValueError(
                f'{type(live.env.unwrapped).__name__} has no time limit, so an episode might never '
                'end. Give max_episode_length to GymEnv, the algorithm or the sampler.'
            )
        for transform in itertools.chain(*live.stacks):
            transform.share(self.agent.statistics)
        return min(filter(None, limits))

    def _collect(self, jobs: Sequence[Job], actor: Actor) -> Share:
        shares, done = [], 0
        while waiting := jobs[done : done + MAX_LIVE_ENVS]:
            slots = self._open_slots(waiting, actor)
            for slot in slots:
                slot.start(slot.job)
            batch, done = rollout(actor, slots), done + len(slots)
            shares.append(Share(batch, [slot.trial for slot in slots], [None] * len(slots)))
        return Share.join(shares)

    def _open_slots(self, jobs: Sequence[Job], actor: Actor) -> list[Slot]:
        envs = self.pool.lease(jobs, in_turns=not self.unit.fragments)
        return [
            Slot(job, live, self.unit, self.admit(live), actor, self.pool.ambient)
            for job, live in zip(jobs, envs, strict=False)
        ]

    def _jobs_by_hand(self, env: EnvUpdate, trial: int) -> list[Job]:
        return [Job(self._number, env, self._seed, trial)]


@functools.cache
def _blas() -> threadpoolctl.ThreadpoolController:
    return threadpoolctl.ThreadpoolController().select(user_api='blas')


def _check_tasks(policy: Any, live: LiveEnv) -> None:
    given = live.multi and live.multi.num_tasks
    if getattr(policy, 'needs_task', False) and given != policy.num_tasks:
        raise ValueError(
            f'The policy embeds {policy.num_tasks} tasks, so the env must be a MultiEnvWrapper of '
            f'as many, but {live.env} has {given or "none"}.'
        )


class RL2Worker(DefaultWorker):
    """Collects trials: several episodes on one task, through which the actor's state is kept.

    Args:
        n_episodes_per_trial: The episodes of a trial.
        n_test_episodes: More episodes that end the trial. Each is free of noise, and starts from
            the state that the others left.
        keep_memory: If false, every episode starts from a blank state.
        **kwargs: The arguments of `DefaultWorker`.
    """

    def __init__(
        self,
        *,
        n_episodes_per_trial: int = 2,
        n_test_episodes: int = 0,
        keep_memory: bool = True,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        tests = checks.count('n_test_episodes', n_test_episodes, minimum=0)
        episodes = checks.count('n_episodes_per_trial', n_episodes_per_trial, 0 if tests else 1)
        self.unit = dataclasses.replace(
            self.unit, episodes=episodes, test_episodes=tests, keep_memory=keep_memory
        )
