"""The base of the library's wrappers, `GymEnv`, and ways to reach through an env's wrappers."""

import dataclasses
import numbers
from collections.abc import Hashable, Iterable, Mapping, Set
from typing import Any, Self

import gymnasium
import numpy as np
from gymnasium.envs import registration

from metarl_tf import seeding
from metarl_tf.core.spaces import to_gymnasium
from metarl_tf.core.specs import EnvSpec, as_env_spec, layers, smallest_limit
from metarl_tf.envs.copying import copy_env
from metarl_tf.envs.stability import check_physics
from metarl_tf.saving import pickling

Step = tuple[Any, float, bool, bool, dict[str, Any]]


class WrapperSpec(EnvSpec, registration.EnvSpec):
    """An `EnvSpec` that also has the fields which Gymnasium's tools read and set."""

    saved_as = EnvSpec

    def __eq__(self, other: object) -> bool:
        return isinstance(other, EnvSpec) and all(
            getattr(self, field.name) == getattr(other, field.name)
            for field in dataclasses.fields(EnvSpec)
        )


@dataclasses.dataclass(frozen=True)
class _Maker:
    """What `spec.make` calls. The env is neither copied nor pickled along with its spec."""

    env: gymnasium.Env

    def __call__(self, **attributes: Any) -> gymnasium.Env:
        env = copy_env(self.env)
        for name, value in attributes.items():
            setattr(env.unwrapped, name, value)
        return env

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        return type(None), ()


class Wrapper(gymnasium.Wrapper):
    """A Gymnasium wrapper whose `spec` is an `EnvSpec`.

    Public attributes that it lacks, such as `sample_tasks` and `set_task`, are looked up in the
    layers beneath it, through other people's wrappers too.
    """

    def __init__(self, env: gymnasium.Env, spec: EnvSpec) -> None:
        super().__init__(env)
        self.env_spec = spec
        self.observation_space = to_gymnasium(spec.observation_space, env.observation_space)
        self.action_space = to_gymnasium(spec.action_space, env.action_space)

    @property
    def spec(self) -> WrapperSpec:  # type: ignore[override]
        """The spaces, as akro's, and the smallest time limit of this layer and those beneath."""
        registered = self.unwrapped.spec
        if not isinstance(registered, registration.EnvSpec):
            registered = registration.EnvSpec(type(self.unwrapped).__name__)
        spec = object.__new__(WrapperSpec)
        vars(spec).update(vars(registered), **vars(self.env_spec))
        vars(spec).update(entry_point=_Maker(self), kwargs={}, additional_wrappers=())
        vars(spec).update(max_episode_steps=self.env_spec.max_episode_length)
        return spec

    def __getattr__(self, name: str) -> Any:
        if name.startswith('_') or name in ('env', 'env_spec', 'saved'):
            raise AttributeError(name)
        return find_attribute(self.env, name)

    def set_wrapper_attr(self, name: str, value: Any, *, force: bool = True) -> bool:
        """Set an attribute in the outermost layer that has it itself, or with `force` here."""
        if not self._owns(name) and self.env.set_wrapper_attr(name, value, force=False):
            return True
        if not (force or self._owns(name)):
            return False
        setattr(self, name, value)
        return True

    def _owns(self, name: str) -> bool:
        return name in vars(self) or hasattr(type(self), name)


class GymEnv(Wrapper):
    """Gives a Gymnasium env an `EnvSpec` and, if asked, a time limit.

    Args:
        env: An env, or the id of a registered one.
        max_episode_length: A time limit. The env's own applies instead if it is smaller.
        **make_args: With an id, more arguments for `gymnasium.make`.
    """

    def __init__(
        self, env: gymnasium.Env | str, *, max_episode_length: int | None = None, **make_args: Any
    ) -> None:
        if isinstance(env, str):
            env = make(env, **make_args)
        elif make_args:
            raise TypeError(f'GymEnv takes {", ".join(make_args)} only with an id, not an env.')
        spec = spec_of(env)
        limit = smallest_limit(max_episode_length, spec.max_episode_length)
        super().__init__(env, dataclasses.replace(spec, max_episode_length=limit))
        self.elapsed_steps = 0

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        """Start an episode."""
        self.elapsed_steps = 0
        return self.env.reset(seed=seed, options=options)

    def step(self, action: Any) -> Step:
        """Take a step. An episode that terminates is never also truncated."""
        observation, reward, terminated, truncated, info = self.env.step(action)
        check_physics(self.env)
        self.elapsed_steps += 1
        truncated = truncated or self.elapsed_steps == self.env_spec.max_episode_length
        return (
            observation,
            float(reward),
            bool(terminated),
            bool(truncated and not terminated),
            info,
        )


def make(env_id: str, **arguments: Any) -> gymnasium.Env:
    """Return a registered env. If there is none of that id, say how to name another package's."""
    try:
        return gymnasium.make(env_id, **{'disable_env_checker': True} | arguments)
    except (gymnasium.error.NameNotFound, gymnasium.error.NamespaceNotFound) as error:
        if ':' not in env_id:
            error.add_note(f"If another package registers it, name it as 'package:{env_id}'.")
        raise


def spec_of(env: Any) -> EnvSpec:
    """Return the spec of something that must be a Gymnasium env."""
    if isinstance(env, gymnasium.vector.VectorEnv):
        raise TypeError(
            f'{env} is a VectorEnv, but a sampler chooses its own number of copies. Pass one copy '
            'of the env; or to step it as a vector, FromVectorEnv(lambda n: its n copies).'
        )
    if not isinstance(env, gymnasium.Env):
        remedy = ''
        if isinstance(env, str):
            remedy = f' Use GymEnv({env!r}).'
        elif callable(env):
            remedy = ' Build it first.'
        raise TypeError(f'env must be an instance of gymnasium.Env, but got {env!r}.{remedy}')
    return as_env_spec(env)


def suspend(env: gymnasium.Env) -> None:
    """Tell an env that it will not be stepped before its next reset, if it has a `suspend`."""
    if hasattr(env.unwrapped, 'suspend'):
        env.unwrapped.suspend()


def has_tasks(env: Any) -> bool:
    """Return whether an env is a task family: whether it has `sample_tasks` and `set_task`."""
    return all(any(hasattr(x, name) for x in layers(env)) for name in ('sample_tasks', 'set_task'))


def seed_spaces_with_globals(env_layers: Iterable[Any]) -> None:
    """Make the spaces that are attributes of some layers draw from `seeding.spaces_generator`."""
    owners = (owner for layer in env_layers for owner in (layer, *type(layer).__mro__))
    found = [x for owner in owners for x in vars(owner).values() if isinstance(x, gymnasium.Space)]
    while found:
        space = found.pop()
        space._np_random = seeding.spaces_generator
        parts = getattr(space, 'spaces', ())
        found += parts.values() if isinstance(parts, dict) else parts


def sample_tasks(env: gymnasium.Env, n_tasks: int, seed: int, singly: bool = False) -> list[Any]:
    """Return what a family draws with all of its generators seeded, which are then restored.

    With `singly`, the family is asked for one task at a time, so it draws with replacement.
    """
    draw = find_attribute(env, 'sample_tasks')
    sizes = [1] * n_tasks if singly else [n_tasks]
    seed_spaces_with_globals(layers(env))
    bare = env.unwrapped
    own_generator = bare._np_random
    bare._np_random = seeding.generator(seed, 'tasks')
    try:
        with seeding.seeded_globals(seed):
            tasks = [task for size in sizes for task in draw(size)]
    finally:
        bare._np_random = own_generator
    if len(tasks) != n_tasks:
        raise ValueError(f'sample_tasks({n_tasks}) of {bare} returned {len(tasks)} tasks.')
    return tasks


def task_key(task: Any) -> Hashable:
    """Return a value that is equal for tasks which hold the same, in whatever order or types.

    Pickles do not serve: those of `{'a': 1, 'b': 2}` and `{'b': 2, 'a': 1.0}` differ.
    """
    if isinstance(task, np.ndarray | np.generic):
        return task_key(task.tolist())
    if isinstance(task, Mapping):
        return frozenset((key, task_key(value)) for key, value in task.items())
    if isinstance(task, list | tuple):
        return tuple(map(task_key, task))
    if isinstance(task, Set):
        return frozenset(map(task_key, task))
    if isinstance(task, numbers.Number | str | bytes | None):
        return task
    return pickling.dumps(task)


def find_attribute(env: Any, name: str) -> Any:
    """Return an attribute of the outermost layer that has it."""
    for layer in layers(env):
        try:
            return getattr(layer, name)
        except AttributeError:
            continue
    raise AttributeError(f'Neither {env} nor any layer beneath it has the attribute {name!r}.')
