"""The live envs of a worker."""

import collections
import copy
import functools
from collections.abc import Sequence
from typing import Any

import gymnasium

from metarl_tf.core import seeding
from metarl_tf.envs.interference import interfering_wrapper
from metarl_tf.envs.multi_env import multi_env_of, transforms_by_task
from metarl_tf.envs.normalized import observation_normalizer, reward_normalizer
from metarl_tf.envs.rl2_env import has_rl2_inputs
from metarl_tf.envs.transform import describe_transforms
from metarl_tf.envs.wrapper import spec_of, suspend
from metarl_tf.sampler.ambient import Ambient
from metarl_tf.sampler.job import Job
from metarl_tf.saving.pickling import is_mujoco_env
from metarl_tf.tasks.env_update import EnvSource, EnvUpdate


class LiveEnv:
    """An env, with what the rollout loop needs to know of its wrappers.

    Attributes:
        multi: Its `MultiEnvWrapper`, if it has one.
        stacks: For each task of that, or else once, the transforms from the outside in.
        transforms: Those of the present task.
        observation_normalizer: The layer that holds raw observations, if any are changed.
        reward_normalizer: The layer that holds raw rewards, if any are changed.
        checked_for: The spec of the last policy that was found to fit it.
    """

    def __init__(self, env: gymnasium.Env) -> None:
        self.env, self.spec = env, spec_of(env)
        self.multi, self.stacks = multi_env_of(env), transforms_by_task(env)
        self.has_rl2_inputs = has_rl2_inputs(env)
        self.checked_for: Any = None
        self.follow(0)

    def follow(self, task: int) -> None:
        """Take note of the task that the env is on."""
        self.transforms = self.stacks[task]
        self.observation_normalizer = observation_normalizer(self.transforms)
        self.reward_normalizer = reward_normalizer(self.transforms)
        self.normalizes_reward = any(getattr(t, 'normalize_reward', False) for t in self.transforms)

    @property
    def wrappers(self) -> str:
        """A description of its transforms, to compare and to show."""
        return describe_transforms(self.transforms)

    @functools.cached_property
    def interfering_wrapper(self) -> str | None:
        """The name of a user's wrapper that would keep a deployed agent from replaying ours."""
        return interfering_wrapper(self.env)


class _Entry:
    def __init__(self, env: gymnasium.Env, is_copy: bool) -> None:
        self.env, self.is_copy = env, is_copy
        self.live: LiveEnv | None = None


class EnvPool:
    """Builds or copies as many envs as run side by side, and uses them again for later tasks."""

    def __init__(self) -> None:
        self._entries: dict[EnvSource, list[_Entry]] = {}
        self.copy_error: Exception | None = None
        self.ambient = Ambient()

    def lease(self, jobs: Sequence[Job], in_turns: bool = False) -> list[LiveEnv]:
        """Return distinct envs, set to the tasks, for as many of the leading jobs as it can.

        An env that cannot be copied, a robot say, serves one job at a time. With `in_turns`, it
        also stops at the `max_live_copies` of an env that has that.
        """
        for source in self._entries.keys() - {job.env.source for job in jobs}:
            self._release(source)
        taken: collections.Counter[EnvSource] = collections.Counter()
        cores: set[int] = set()
        leased = []
        for job in jobs:
            update = job.env
            spare, index = self._entries.setdefault(update.source, []), taken[update.source]
            entry = spare[index] if index < len(spare) else _Entry(_build(job), is_copy=False)
            if id(entry.env.unwrapped) in cores:
                try:
                    entry = _Entry(copy_env(entry.env), is_copy=True)
                except Exception as error:  # Users' envs fail to copy with errors of any kind.
                    self.copy_error = error
                    break
            spare[index : index + 1] = [entry]
            taken[update.source] += 1
            cores.add(id(entry.env.unwrapped))
            self.ambient.seed(job.seed, job.slot, job.trial)
            env = update.apply(entry.env)
            if entry.live is None or entry.live.env is not env:
                entry.live = LiveEnv(env)
            leased.append(entry.live)
            if in_turns and len(leased) >= getattr(env.unwrapped, 'max_live_copies', len(jobs)):
                break
        return leased

    def close(self) -> None:
        """Close every env that the pool built or copied. It builds more if it is used again."""
        for source in list(self._entries):
            self._release(source)

    def _release(self, source: EnvSource) -> None:
        for entry in self._entries.pop(source):
            if entry.is_copy or not source.shared:
                entry.env.close()
            else:
                suspend(entry.env)


def look_at(update: EnvUpdate) -> LiveEnv:
    """Return a task's env for its spec and wrappers. If it had to be built, it is closed again."""
    pool = EnvPool()
    (live,) = pool.lease([Job(0, update, seed=0)])
    pool.close()
    return live


def _build(job: Job) -> gymnasium.Env:
    with seeding.seeded_globals(seeding.derive(job.seed, 'env', job.slot)):
        return job.env.source.build()


def copy_env(env: gymnasium.Env) -> gymnasium.Env:
    """Return a deep copy. Unlike Gymnasium's own, it keeps a MuJoCo env's task and model edits."""
    core, memo = env.unwrapped, {}
    if is_mujoco_env(core):
        memo[id(core)] = twin = object.__new__(type(core))
        vars(twin).update(copy.deepcopy(vars(core), memo))
    return copy.deepcopy(env, memo)
