"""The envs, wrappers and task samplers, under their old spellings."""

import dataclasses
import operator
from typing import Any

from metarl_tf import envs, sampler, seeding
from metarl_tf.compat.old_envs import EnvStep, modern_env
from metarl_tf.compat.translation import Arguments, Old
from metarl_tf.core.batches import StepType
from metarl_tf.core.specs import EnvSpec


class _Values(tuple[Any, ...], EnvStep):
    """Gymnasium's five values, which can also be read as an `EnvStep`."""

    __init__ = tuple.__init__
    env: Any
    is_first: bool
    observation, reward, env_info = (property(operator.itemgetter(i)) for i in (0, 1, 4))
    env_spec = property(lambda self: self.env.spec)

    @property
    def step_type(self) -> StepType:
        _, _, terminated, truncated, _ = self
        if terminated or truncated:
            return StepType.TERMINAL if terminated else StepType.TIMEOUT
        return StepType.FIRST if self.is_first else StepType.MID


class _Env(Old):
    _has_stepped = False

    def reset(self, **kwargs: Any) -> Any:
        """Start an episode, and return its observation and info."""
        self._has_stepped = False
        return super().reset(**kwargs)  # type: ignore[misc]

    def step(self, action: Any) -> Any:
        """Take a step, and return five values that have the members of an `EnvStep` too."""
        values = _Values(super().step(action))  # type: ignore[misc]
        vars(values).update(env=self, action=action, is_first=not self._has_stepped)
        self._has_stepped = True
        return values


class GymEnv(_Env, envs.GymEnv):
    positional = ('env', 'is_image', 'max_episode_length')


class GarageEnv(_Env, envs.GymEnv):
    positional = ('env', 'env_name', 'is_image')


class NormalizedEnv(_Env, envs.NormalizedEnv):
    pass


class RL2Env(_Env, envs.RL2Env):
    pass


class MultiEnvWrapper(_Env, envs.MultiEnvWrapper):
    pass


class TaskOnehotWrapper(_Env, envs.TaskOnehotWrapper):
    pass


class DiaynEnvWrapper(_Env, envs.DiaynEnvWrapper):
    pass


class PointEnv(_Env, envs.PointEnv):
    """As in garage, it has a `spec`, and leaves the time limit to the script."""

    positional = ('goal', 'arena_size', 'done_bonus', 'never_done', 'max_episode_length')

    @classmethod
    def adjust(cls, arguments: Arguments) -> Arguments:
        return {'max_episode_length': None} | arguments

    def __str__(self) -> str:
        return '<PointEnv instance>'  # Gymnasium's would read an id from the spec.

    @property
    def spec(self) -> EnvSpec:  # type: ignore[override]
        return EnvSpec(self.observation_space, self.action_space, self.max_episode_length)


FALLBACK_LIMITS = {envs.PointEnv: 100, envs.HalfCheetahVelEnv: 1000, envs.HalfCheetahDirEnv: 1000}
"""The time limits that apply where a script gives none."""


class ReadyUpdate(sampler.EnvUpdate):
    """A task whose env has been reset, and so can be stepped at once."""

    def __call__(self, old_env: Any = None) -> Any:
        env = super().__call__(old_env)
        env.reset(seed=seeding.next_seed('first reset'))
        return env


class _Tasks(Old):
    def draw(self, n_tasks: int, seed: int, with_replacement: bool = False) -> list[Any]:
        updates = super().draw(n_tasks, seed, with_replacement)  # type: ignore[misc]
        fields = [field.name for field in dataclasses.fields(sampler.EnvUpdate)]
        return [ReadyUpdate(*(getattr(update, name) for name in fields)) for update in updates]


class SetTaskSampler(_Tasks, sampler.SetTaskSampler):
    @classmethod
    def adjust(cls, arguments: Arguments) -> Arguments:
        if wrapper := arguments.get('wrapper'):
            arguments['wrapper'] = ModernWrapper(wrapper)
        return arguments


class ConstructEnvsSampler(_Tasks, sampler.ConstructEnvsSampler):
    pass


class EnvPoolSampler(_Tasks, sampler.EnvPoolSampler):
    def grow_pool(self, new_size: int) -> None:
        """Do nothing: an env that is drawn twice for a batch is copied."""


class MetaWorldTaskSampler(_Tasks, sampler.MetaWorldTaskSampler):
    pass


@dataclasses.dataclass(frozen=True)
class ModernWrapper:
    """A task sampler's `wrapper`, which may give an env with an old interface."""

    wrapper: Any

    def __call__(self, env: Any, task: Any) -> Any:
        return modern_env(self.wrapper(env, task))
