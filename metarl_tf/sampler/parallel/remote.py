"""What happens in a worker's process: it gets requests, and answers with whole rollouts."""

import dataclasses
import functools
import traceback
import warnings
from typing import Any, NamedTuple

import cloudpickle
import gymnasium

from metarl_tf.core.engines import keep_to_one_core
from metarl_tf.sampler.plan import Collected, Plan
from metarl_tf.saving import pickling
from metarl_tf.tasks.env_update import EnvSource, EnvUpdate

Key = tuple[int, int]
"""The numbers of a sampler and of one of its shards."""


class Request(NamedTuple):
    """One shard of a batch. What the process holds from the last request is left out.

    Attributes:
        key: Whose shard it is.
        build_worker: A pickled function that builds the worker.
        sources: Pickled `EnvSource`s, by name. None stands for one that is held.
        envs: The plan's envs, as a pickled list that refers to those names; or None, if held.
        plan: The shard's plan, without its envs.
    """

    key: Key
    build_worker: bytes
    sources: dict[str, bytes | None]
    envs: bytes | None
    plan: Plan


class Reply(NamedTuple):
    """What was `Collected` or else an exception, pickled, with its traceback and any warnings."""

    result: bytes
    traceback: str | None
    warnings: list[str]


class KerasAgent(NamedTuple):
    """A policy with Keras parts of the user's, which each process builds once."""

    recipe: bytes
    values: dict[str, Any]


class _Shard:
    """One shard's worker, with its envs."""

    def __init__(self, build_worker: bytes) -> None:
        self.worker = pickling.loads(build_worker)()
        self.sources: dict[str, EnvSource] = {}
        self.envs: list[EnvUpdate] = []

    def collect(self, request: Request, agent: Any) -> Collected:
        self.sources = {
            name: self.sources[name] if data is None else pickling.loads(data)
            for name, data in request.sources.items()
        }
        if request.envs is not None:
            self.envs = pickling.loads(request.envs, self.sources.__getitem__)
        if isinstance(agent, KerasAgent):
            values, agent = agent.values, _build(agent.recipe)
            agent.set_param_values(values)
        elif agent.env_spec == getattr(self.worker.agent, 'env_spec', None):
            # Envs are checked again only for a new spec.
            agent = dataclasses.replace(agent, env_spec=self.worker.agent.env_spec)
        self.worker.agent = agent
        return self.worker.collect(dataclasses.replace(request.plan, envs=self.envs))

    def close(self) -> None:
        self.worker.shutdown()
        for source in self.sources.values():  # Here even the user's own env is a copy.
            if isinstance(source.origin, gymnasium.Env):
                source.origin.close()


_shards: dict[Key, _Shard] = {}


def start() -> None:
    """Prepare a new process. Loading this module is most of that."""
    keep_to_one_core()


def serve(request: Request, agent: bytes) -> Reply:
    """Answer a request. Only the loss of the process makes this fail."""
    with warnings.catch_warnings(record=True) as caught:
        try:
            if request.key not in _shards:
                _shards[request.key] = _Shard(request.build_worker)
            collected = _shards[request.key].collect(request, pickling.loads(agent))
            result, text = cloudpickle.dumps(collected), None
        except Exception as error:
            result, text = _pickled(error), traceback.format_exc()
    return Reply(result, text, [str(each.message) for each in caught])


def close(sampler: int) -> None:
    """Close a sampler's envs."""
    for key in [key for key in _shards if key[0] == sampler]:
        _shards.pop(key).close()


def _pickled(error: Exception) -> bytes:
    try:
        data = cloudpickle.dumps(error)
        pickling.loads(data)
    except Exception:  # Exceptions with constructors of their own often fail to unpickle.
        stand_in = RuntimeError(f'{type(error).__name__}: {error}')
        for note in getattr(error, '__notes__', ()):
            stand_in.add_note(note)
        data = cloudpickle.dumps(stand_in)
    return data


@functools.lru_cache(maxsize=4)
def _build(recipe: bytes) -> Any:
    from metarl_tf.saving.codec import Decoder  # It imports Keras.

    nodes, arrays, pickles = pickling.loads(recipe)
    return Decoder(nodes, arrays, pickles.__getitem__)['policy']
