"""What happens in a worker's process: it takes orders, and answers with whole rollouts."""

import dataclasses
import functools
import traceback
import warnings
from dataclasses import dataclass
from typing import Any, NamedTuple

import cloudpickle
import gymnasium

from metarl_tf.core.contracts import Actor
from metarl_tf.core.engines.engine import keep_to_one_core
from metarl_tf.core.moments import Statistics
from metarl_tf.core.specs import EnvSpec
from metarl_tf.sampler.job import Job
from metarl_tf.sampler.workers import Share
from metarl_tf.saving import pickling
from metarl_tf.tasks.env_update import EnvSource, EnvUpdate

Key = tuple[int, int]
"""The numbers of a sampler and of one of its shares."""


class Order(NamedTuple):
    """One share of a batch. What the process holds from the last order is left out.

    Attributes:
        key: Whose share it is.
        hire: A pickled function that builds the worker.
        sources: Pickled `EnvSource`s, by name. None stands for one that is held.
        envs: The jobs' envs, as a pickled list that refers to those names; or None, if held.
        jobs: The jobs, without their envs.
    """

    key: Key
    hire: bytes
    sources: dict[str, bytes | None]
    envs: bytes | None
    jobs: list[Job]


class Reply(NamedTuple):
    """A `Share` or else an exception, each pickled, with its traceback and any warnings."""

    result: bytes
    traceback: str | None
    warnings: list[str]


@dataclass(frozen=True)
class FrozenAgent:
    """All that a worker needs of a policy, without TensorFlow."""

    acting: Actor
    env_spec: EnvSpec
    statistics: Statistics
    needs_task: bool
    num_tasks: int

    @classmethod
    def of(cls, agent: Any) -> 'FrozenAgent':
        """Return a policy as it is now."""
        tasks = getattr(agent, 'needs_task', False), getattr(agent, 'num_tasks', 0)
        return cls(agent.actor(), agent.env_spec, agent.statistics, *tasks)

    def actor(self) -> Actor:
        """Return the acting half."""
        return self.acting


class KerasAgent(NamedTuple):
    """A policy with Keras parts of the user's, which each process builds once."""

    recipe: bytes
    values: dict[str, Any]


class _Post:
    """One share's worker, with its envs."""

    def __init__(self, hire: bytes) -> None:
        self.worker = pickling.loads(hire)()
        self.sources: dict[str, EnvSource] = {}
        self.envs: list[EnvUpdate] = []

    def fill(self, order: Order, agent: Any) -> Share:
        self.sources = {
            name: self.sources[name] if data is None else pickling.loads(data)
            for name, data in order.sources.items()
        }
        if order.envs is not None:
            self.envs = pickling.loads(order.envs, self.sources.__getitem__)
        if isinstance(agent, KerasAgent):
            values, agent = agent.values, _build(agent.recipe)
            agent.set_param_values(values)
        elif agent.env_spec == getattr(self.worker.agent, 'env_spec', None):
            # Envs are checked again only for a new spec.
            agent = dataclasses.replace(agent, env_spec=self.worker.agent.env_spec)
        self.worker.agent = agent
        jobs = zip(order.jobs, self.envs, strict=True)
        return self.worker.collect([dataclasses.replace(job, env=env) for job, env in jobs])

    def close(self) -> None:
        self.worker.shutdown()
        for source in self.sources.values():  # Here even the user's own env is a copy.
            if isinstance(source.origin, gymnasium.Env):
                source.origin.close()


_posts: dict[Key, _Post] = {}


def report() -> None:
    """Prepare a new process. Loading this module is most of that."""
    keep_to_one_core()


def serve(order: Order, agent: bytes) -> Reply:
    """Fill an order. Only the loss of the process makes this fail."""
    with warnings.catch_warnings(record=True) as caught:
        try:
            if order.key not in _posts:
                _posts[order.key] = _Post(order.hire)
            share = _posts[order.key].fill(order, pickling.loads(agent))
            result, text = cloudpickle.dumps(share), None
        except Exception as error:
            result, text = _pickled(error), traceback.format_exc()
    return Reply(result, text, [str(each.message) for each in caught])


def dismiss(sampler: int) -> None:
    """Close a sampler's envs."""
    for key in [key for key in _posts if key[0] == sampler]:
        _posts.pop(key).close()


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
