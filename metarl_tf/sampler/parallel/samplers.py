"""Samplers that divide the slots between processes. Their results are `LocalSampler`'s."""

import dataclasses
import functools
import itertools
import operator
import warnings
from typing import Any

import numpy as np

from metarl_tf.actors.frozen import FrozenPolicy
from metarl_tf.core import checks, imports
from metarl_tf.core.cluster import RayEngine, check_address
from metarl_tf.core.engines import ONE_CORE, Engine, LocalEngine
from metarl_tf.envs.copying import UnrepeatableError
from metarl_tf.sampler.parallel.pool import Held, ProcessPool
from metarl_tf.sampler.parallel.remote import KerasAgent, Request
from metarl_tf.sampler.plan import Collected, Plan
from metarl_tf.sampler.sampler import Sampler
from metarl_tf.saving import pickling
from metarl_tf.tasks.env_update import EnvSource

_numbers = itertools.count()


class ParallelSampler(Sampler):
    """Gives each of some processes a shard of the slots. A subclass says where they come from.

    They start at the first batch, and end with `shutdown_worker`.

    Args:
        n_workers: How many processes. By default one for each core; never more than the slots.
        timeout: The seconds after which a worker that has not finished its shard is taken to hang,
            and is killed. With None it may take for ever.
        start_timeout: The seconds to wait for the next worker to start.
        max_retries: How often a shard is sampled again, after its worker has died or hung.
        **kwargs: These and the first two are the arguments of `Sampler`.
    """

    def __init__(
        self,
        agents: Any,
        envs: Any,
        *,
        n_workers: int | None = None,
        timeout: float | None = 1800.0,
        start_timeout: float = 60.0,
        max_retries: int = 3,
        **kwargs: Any,
    ) -> None:
        self._number = next(_numbers)
        self._pool = ProcessPool(
            self._open_engine,
            timeout=None if timeout is None else checks.positive('timeout', timeout),
            start_timeout=checks.positive('start_timeout', start_timeout),
            max_retries=checks.count('max_retries', max_retries, minimum=0),
        )
        self._pickles: dict[EnvSource, bytes] = {}
        self._recipes: dict[int, tuple[Any, bytes]] = {}
        self._told_of_idlers = n_workers is None
        super().__init__(agents, envs, n_workers=n_workers, **kwargs)

    def adopt(self, algo: Any) -> None:
        """Serve an algorithm, and refuse envs that cannot be sent to a worker."""
        super().adopt(algo)
        for source in {update.source for update in self.updates}:
            pack_source(source)

    def sibling(self, agents: Any, envs: Any, **kwargs: Any) -> Sampler:
        """Return another sampler, which uses the same processes."""
        other = ParallelSampler(agents, envs, n_workers=self.n_workers, **kwargs)
        other._pool, other._told_of_idlers = self._pool, True
        return other

    def shutdown_worker(self) -> None:
        """Close the envs and end the processes. They start again if the sampler is used again."""
        self._pickles, self._recipes = {}, {}
        self._pool.release(self._number)
        super().shutdown_worker()

    def _open_engine(self) -> Engine:
        raise NotImplementedError

    def _collect(self, plan: Plan) -> Collected:
        self.n_workers = self.n_workers or self._pool.engine.capacity
        n_shards = min(self.n_workers, len(plan))
        if n_shards < self.n_workers and not self._told_of_idlers:
            self._told_of_idlers = True
            warnings.warn(
                f'There are {len(plan)} env slots, so only as many of the {self.n_workers} workers '
                'are used. For more, raise n_envs, meta_batch_size or num_tasks_sample; or under '
                'RL2 and VariBAD, trials_at_once and steps_per_update.',
                stacklevel=4,
            )
        ends = np.arange(n_shards + 1) * len(plan) // n_shards
        build_worker = pickling.dumps(self._new_worker)
        used = {env.source for env in plan.envs}
        self._pickles = {source: data for source, data in self._pickles.items() if source in used}

        def request(shard: int, held: Held) -> Request:
            part = plan.part(ends[shard], ends[shard + 1] - ends[shard])
            return self._request(shard, part, build_worker, held)

        return Collected.join(self._pool.run(self._number, n_shards, request, self._pack_agent()))

    def _request(self, shard: int, plan: Plan, build_worker: bytes, held: Held) -> Request:
        key, envs = (self._number, shard), list(plan.envs)
        before, held[key] = held.get(key, []), envs
        known = {env.source for env in before}
        names = {id(env.source): str(id(env.source)) for env in envs}
        sources = {
            names[id(source)]: None if source in known else self._pickle_of(source)
            for source in {env.source for env in envs}
        }
        same = len(before) == len(envs) and all(map(operator.is_, before, envs))
        packed = None if same else _pack("A task, or a task sampler's wrapper,", envs, names)
        return Request(key, build_worker, sources, packed, dataclasses.replace(plan, envs=()))

    def _pickle_of(self, source: EnvSource) -> bytes:
        if source not in self._pickles:
            self._pickles[source] = pack_source(source)
        return self._pickles[source]

    def _pack_agent(self) -> bytes:
        agent = self.worker.agent
        if id(agent) not in self._recipes:
            frozen = FrozenPolicy.of(agent)
            try:
                return pickling.dumps(frozen)
            except TypeError:  # Its actor calls TensorFlow.
                self._recipes[id(agent)] = agent, _recipe(agent)
        return pickling.dumps(KerasAgent(self._recipes[id(agent)][1], agent.get_param_values()))


class MultiprocessingSampler(ParallelSampler):
    """Samples in processes on this machine. The arguments are those of `ParallelSampler`."""

    def _open_engine(self) -> Engine:
        return LocalEngine(variables=ONE_CORE)


class RaySampler(ParallelSampler):
    """Samples in processes on a Ray cluster. It needs the `ray` extra.

    Args:
        address: The cluster's 'host:port', or 'auto' for one that runs on this machine. By default
            it is the one that this process is connected to, or that `RAY_ADDRESS` names, or else
            one that is started here.
        cpus_per_worker: The cores that Ray sets aside for each worker.
        **kwargs: These and the first two are the arguments of `ParallelSampler`.
    """

    def __init__(
        self,
        agents: Any,
        envs: Any,
        *,
        address: str | None = None,
        cpus_per_worker: float = 1.0,
        **kwargs: Any,
    ) -> None:
        imports.require('ray', 'RaySampler')
        cpus = checks.positive('cpus_per_worker', cpus_per_worker)
        self._cluster = functools.partial(RayEngine, check_address(address), cpus)
        super().__init__(agents, envs, **kwargs)

    def _open_engine(self) -> Engine:
        return self._cluster()


def pack_source(source: EnvSource) -> bytes:
    """Return the pickle of an env or its constructor, or say why a worker cannot get one."""
    if isinstance(fault := source.pickle_fault(), UnrepeatableError):
        warnings.warn(f'{fault}. If it is a robot, use LocalSampler.', stacklevel=2)
    return _pack(f'The env ({source.origin})', source)


def _pack(what: str, value: Any, shared: dict[int, str] | None = None) -> bytes:
    try:
        return pickling.dumps(value, shared)
    except Exception as error:  # Users' objects fail to pickle with errors of any kind.
        raise TypeError(
            f'{what} cannot be sent to a worker ({type(error).__name__}: {error}). Pass a function '
            'that builds the env, and refers to nothing that is open; or use LocalSampler.'
        ) from error


def _recipe(agent: Any) -> bytes:
    from metarl_tf.saving.codec import Encoder  # It imports Keras.

    encoder = Encoder(with_state=False)
    nodes = encoder.entries({'policy': agent})
    if encoder.failures:
        path, reason = next(iter(encoder.failures.items()))
        raise TypeError(
            f'{path} cannot be sent to a worker ({reason}). Give your Keras parts a get_config '
            'method, or use LocalSampler.'
        )
    return pickling.dumps((nodes, encoder.arrays, encoder.pickles))
