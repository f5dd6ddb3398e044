"""What all samplers share, and the one that runs in the training process."""

import contextlib
import dataclasses
import functools
import itertools
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from metarl_tf import seeding
from metarl_tf.core import checks, infos, trees
from metarl_tf.core.batches import EpisodeBatch
from metarl_tf.core.room import check_bytes
from metarl_tf.core.specs import EnvSpec, smallest_limit
from metarl_tf.core.trees import Tree
from metarl_tf.envs.batch.anatomy import Anatomy
from metarl_tf.envs.probing import own_episode_length
from metarl_tf.sampler import fragments
from metarl_tf.sampler.measuring import measure, unmeasured_hidden
from metarl_tf.sampler.plan import Collected, Plan, Unfinished
from metarl_tf.sampler.storage import step_bytes
from metarl_tf.sampler.workers import MAX_LIVE_ENVS, DefaultWorker
from metarl_tf.saving import Saveable
from metarl_tf.tasks.env_update import EnvUpdate, as_updates

MOST_DEFAULT_ENVS = 32
MAX_WORKERS = 4096


class Sampler(Saveable):
    """Fixes the env slots and their work. A subclass only chooses where the rollout loop runs.

    Args:
        agents: The policy. None stands for that of the algorithm which is given this sampler.
        envs: An env, which is copied for each slot; a function that builds one; or a list of those
            or of a task sampler's tasks, which the slots take in turn.
        max_episode_length: A time limit. The env's or the algorithm's applies if it is smaller.
        seed: By default, the run seed.
        n_envs: The number of slots. By default, one for each env of a list, or else about as
            many as the first batch has full episodes, up to 32.
        n_workers: How many processes a parallel sampler uses. It never changes the results.
        worker_class: By default the algorithm's, or else `DefaultWorker`.
        worker_args: More arguments for the worker.

    Attributes:
        updates: `envs`, as a list of `EnvUpdate`s.
        total_env_steps: The steps taken so far.
        pace: The weight of new steps in the policy's statistics. The trainer lowers it with the
            learning rate, since a policy that has stopped learning could not follow them.
    """

    saved = ('total_env_steps', 'n_envs', 'trials', 'unfinished')

    def __init__(
        self,
        agents: Any,
        envs: Any,
        *,
        max_episode_length: int | None = None,
        seed: int | None = None,
        n_envs: int | None = None,
        n_workers: int | None = None,
        worker_class: type[DefaultWorker] | None = None,
        worker_args: Mapping[str, Any] | None = None,
    ) -> None:
        if not (agents is None or hasattr(agents, 'actor')):
            raise TypeError(f'agents must be one policy, but got {agents!r}.')
        self.n_workers = checks.optional_count('n_workers', n_workers, MAX_WORKERS)
        self.envs, self.updates = envs, as_updates(envs)
        self.seed = seeding.or_run_seed(seed)
        self.record(seed=self.seed)
        self.n_envs = checks.optional_count('n_envs', n_envs, checks.MAX_TASKS)
        self.total_env_steps = 0
        self.trials = np.zeros(0, np.int64)
        self.unfinished: dict[int, Unfinished] = {}
        self.pace = 1.0
        self._trains = False
        self._most_bytes = 0
        self._probed: Anatomy | None = None
        self._own_length: int | None = None
        self._set_worker(agents, worker_class or DefaultWorker, worker_args, max_episode_length)

    def adopt(self, algo: Any) -> None:
        """Serve an algorithm: take its worker, slots and time limit where none were given.

        From then on, each batch updates the policy's statistics.
        """
        if self.worker.agent not in (None, algo.policy, algo.exploration_policy):
            raise ValueError(
                "The sampler's agents must be the algorithm's own policy or exploration_policy."
            )
        given = self.arguments
        usual = algo.worker_class
        worker_class, worker_args = given['worker_class'] or usual, dict(given['worker_args'] or {})
        if not issubclass(worker_class, usual):
            raise ValueError(
                f'{type(algo).__name__} needs worker_class={usual.__name__}, which is its default, '
                f'but got {worker_class.__name__}.'
            )
        for name, value in algo.worker_args.items():
            worker_args[name] = _agreed(name, worker_args.get(name), value)
        self.n_envs = _agreed('n_envs', self.n_envs, algo.n_envs)
        limit = smallest_limit(given['max_episode_length'], algo.max_episode_length)
        self.shutdown_worker()
        self._set_worker(algo.policy, worker_class, worker_args, limit)
        self._trains = True

    def probe(self) -> Anatomy:
        """Return the first env, so that its wrappers can be looked at."""
        if self._probed is None:
            self._probed = self.worker.pool.first(Plan.of(self.seed, self.updates[:1]))
        return self._probed

    @property
    def env_spec(self) -> EnvSpec:
        """The first env's spec, with the time limit that applies. An unfit env is refused."""
        env = self.probe()
        return dataclasses.replace(env.spec, max_episode_length=self.check(env))

    @property
    def max_live_envs(self) -> int:
        """How many copies of the env may be stepped side by side."""
        return min(self.probe().max_live_copies, MAX_LIVE_ENVS)

    def check(self, env: Anatomy) -> int | None:
        """Refuse an env that the policy cannot be sampled on, and return its time limit."""
        limit = self.worker.connect(env)
        if limit is None and self._own_length is None:
            self._own_length = own_episode_length(env.env)
        return limit

    def obtain_samples(
        self,
        itr: int = 0,
        num_samples: int | None = None,
        agent_update: Any = None,
        env_update: Any = None,
        *,
        states: Tree = None,
    ) -> EpisodeBatch:
        """Collect a batch, in slot order.

        Args:
            itr: The caller's iteration. Every call draws new episodes, whatever it is.
            num_samples: The fewest steps to take, shared evenly between the slots; exactly this
                many with `FragmentWorker`. By default, each slot does one episode or trial.
            agent_update: A policy or its parameter values. By default the policy is used as it is.
            env_update: Replaces `envs`.
            states: Rows of the actor's state, [n, H], which the slots take in turn at each trial's
                start. By default it is blank.
        """
        checks.optional_count('batch_size', num_samples, checks.MAX_BATCH_STEPS)
        self.worker.update_agent(agent_update)
        if self.worker.agent is None:
            raise ValueError('The sampler has no policy. Give it agents, or an agent_update.')
        if env_update is not None:
            self._replace_envs(env_update)
        return self._carry_out(self._plan(num_samples, states))

    def obtain_trials(
        self, tasks: Sequence[EnvUpdate] | None = None, stretch: int | np.ndarray | None = None
    ) -> EpisodeBatch:
        """Collect one trial on each of some tasks, or a stretch of each.

        A batch of stretches has the `episode_infos` of a `FragmentWorker`'s. Its `resumes_from`
        is the observation that a paused trial will act on next, at the trial's last episode so far,
        and None at all others.

        Args:
            tasks: The tasks to start trials on. With None, the `unfinished` trials go on.
            stretch: Pause each trial after this many more steps, which may be a number for each.
                If the envs cannot all be kept waiting, as when the slots take turns on one robot,
                the trials run to their end.
        """
        if tasks is not None:
            self._replace_envs(list(tasks))
        self.check(self.probe())
        n_slots = len(self.updates)
        plan = self._blank_plan(n_slots)
        if stretch is None or not (self.unfinished or self._can_pause(plan)):
            self._check_whole_trials(n_slots)
            batch = self._carry_out(plan)
            if stretch is not None:  # So that it can be joined to batches whose trials did pause.
                fragments.add_earlier_parts(batch)
            return batch
        self.check_room(n_slots * int(np.max(stretch)))
        is_active = [tasks is not None or trial is not None for trial in plan.unfinished]
        return self._carry_out(
            dataclasses.replace(plan, steps=stretch * np.array(is_active), pauses=True)
        )

    def sibling(self, agents: Any, envs: Any, **kwargs: Any) -> 'Sampler':
        """Return another sampler, with slots and counters of its own, that runs where this does."""
        return LocalSampler(agents, envs, **kwargs)

    def shutdown_worker(self) -> None:
        """Close the envs that the sampler built. It builds them again if it is used again."""
        self.worker.shutdown()
        self._probed = None

    def _collect(self, plan: Plan) -> Collected:
        raise NotImplementedError

    def _set_worker(
        self, agent: Any, worker_class: Any, worker_args: Any, limit: int | None
    ) -> None:
        if not (isinstance(worker_class, type) and issubclass(worker_class, DefaultWorker)):
            raise TypeError(f'worker_class must be a worker class, but got {worker_class!r}.')
        arguments = checks.keywords('worker_args', worker_args, worker_class)
        self._new_worker = functools.partial(
            worker_class, seed=self.seed, max_episode_length=limit, **arguments
        )
        self.worker = self._new_worker()
        self.worker.update_agent(agent)
        self.n_envs = _agreed('n_envs', self.worker.n_envs, self.n_envs)

    def _replace_envs(self, envs: Any) -> None:
        self.envs, self.updates = envs, as_updates(envs)
        self.trials[list(self.unfinished)] += 1
        self.unfinished = {}

    def _carry_out(self, plan: Plan) -> EpisodeBatch:
        """Collect a plan's batch, and note where the slots stand and what the batch has shown."""
        plan = self.worker.prepare(plan)
        statistics = self.worker.agent.statistics
        measures = self._trains and _normalizes(self.probe())
        with unmeasured_hidden(statistics) if measures else contextlib.nullcontext():
            batch, trials, unfinished = self._collect(plan)
        assert batch is not None
        batch = self.worker.finish(batch)
        self.trials[: len(plan)] = trials
        self.unfinished = {slot: trial for slot, trial in enumerate(unfinished) if trial}
        self.total_env_steps += len(batch.rewards)
        if not self._trains:
            return batch
        if any(env.task is not None for env in plan.envs):
            tasks = infos.objects([env.task for env in plan.envs])
            batch.episode_infos['given_task'] = tasks[batch.episode_infos['slot']]
        return measure(batch, self.probe(), statistics, self.pace) if measures else batch

    def _plan(self, num_samples: int | None, states: Tree) -> Plan:
        """Share some steps evenly between the slots, whose number the first call may choose."""
        self.check(self.probe())
        in_fragments = self.worker.unit.fragments
        if self.n_envs is None and not isinstance(self.envs, list | tuple):
            self.n_envs = _default_slots(num_samples or 1, self._longest_trial(), in_fragments)
            if in_fragments and self.n_envs > 1 and not self._can_copy(self._blank_plan(1)):
                self.n_envs = 1
        n_slots = self.n_envs or len(self.updates)
        if n_slots < len(self.updates):
            raise ValueError(
                f'n_envs is {n_slots}, which leaves out some of the {len(self.updates)} envs.'
            )
        self.check_room(num_samples or 0)
        if not in_fragments:
            self._check_whole_trials(n_slots)
        elif (num_samples or n_slots) < n_slots:
            raise ValueError(f'batch_size is {num_samples}, which is fewer than n_envs, {n_slots}.')

        slots = np.arange(n_slots)
        steps, extra = divmod(num_samples or 0, n_slots)
        states = np.asarray(states) if isinstance(states, list) else states
        return self._blank_plan(
            n_slots,
            steps=np.maximum(steps + (slots < extra), 1),
            states=trees.apply(lambda rows: rows[slots % len(rows)], states),
        )

    def _blank_plan(self, n_slots: int, **fields: Any) -> Plan:
        """Return a plan in which the slots take the envs in turn: by default, for a trial each."""
        if len(self.trials) < n_slots:
            self.trials = np.pad(self.trials, (0, n_slots - len(self.trials)))
        return Plan.of(
            self.seed,
            list(itertools.islice(itertools.cycle(self.updates), n_slots)),
            trials=self.trials[:n_slots].copy(),
            unfinished=[self.unfinished.get(slot) for slot in range(n_slots)],
            **fields,
        )

    def _longest_trial(self) -> int:
        unit = self.worker.unit
        episode_length = self.check(self.probe()) or self._own_length or 1
        return episode_length * (unit.episodes + unit.test_episodes)

    def _can_pause(self, plan: Plan) -> bool:
        """Return whether all of a plan's envs can be kept waiting in mid-trial."""
        return len(plan) <= self.max_live_envs and self._can_copy(plan)

    def _can_copy(self, plan: Plan) -> bool:
        if plan.one_source and self.probe().is_native:
            return True
        shared = {env.source for env in plan.envs if env.source.shared}
        return all(source.copy_fault(source.build()) is None for source in shared)

    def _check_whole_trials(self, n_slots: int) -> None:
        longest = self._longest_trial()
        if n_slots * longest > checks.MAX_BATCH_STEPS:
            raise ValueError(
                f'{n_slots:,} slots of up to {longest:,} steps pass the limit of '
                f'{checks.MAX_BATCH_STEPS:,} steps in a batch. Use fewer, or a shorter time limit.'
            )
        self.check_room(n_slots * longest)

    def check_room(self, n_steps: int) -> None:
        """Refuse a batch that could outgrow the memory, unless one as large has passed before."""
        needed = n_steps * step_bytes(self.probe())
        if needed > self._most_bytes:
            remedy = 'Sample fewer trials or steps at a time, or lower max_episode_length.'
            check_bytes(f'A batch could have {n_steps:,} steps', needed, remedy)
            self._most_bytes = needed


class LocalSampler(Sampler):
    """Runs the rollout loop in this process, over all of the slots at once.

    The arguments are those of `Sampler`.
    """

    def _collect(self, plan: Plan) -> Collected:
        return self.worker.collect(plan)


def check_sampler_cls(sampler_cls: Any) -> type[Sampler]:
    """Return `sampler_cls` if it is a sampler's class."""
    if not (isinstance(sampler_cls, type) and issubclass(sampler_cls, Sampler)):
        raise TypeError(
            'sampler_cls must be a class, such as LocalSampler, MultiprocessingSampler or '
            f'RaySampler, but got {sampler_cls!r}.'
        )
    return sampler_cls


def _normalizes(env: Anatomy) -> bool:
    return env.pipeline.observation_normalizer is not None or env.pipeline.normalizes_reward


def _default_slots(steps: int, longest: int, in_fragments: bool) -> int:
    if in_fragments:
        return min(max(steps // longest, 1), MOST_DEFAULT_ENVS)
    # Each slot finishes its last episode, so full episodes are shared out with few to spare.
    episodes = math.ceil(steps / longest)
    return math.ceil(episodes / math.ceil(episodes / MOST_DEFAULT_ENVS))


def _agreed(name: str, first: Any, second: Any) -> Any:
    if first is not None and second is not None and first != second:
        raise ValueError(f'{name} is given twice, as {first} and as {second}. Give it once.')
    return second if first is None else first
