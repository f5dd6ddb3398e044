"""The settings that several methods share: of a policy, of its memory, and of a family of tasks.

A method's `Settings` extends these. Each `resolve` does its own part, and calls the next.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Annotated, Any, ClassVar, Literal

from metarl_tf.algorithm import Algorithm, Settings
from metarl_tf.core import checks
from metarl_tf.core.checks import Count
from metarl_tf.core.specs import EnvSpec, as_env_spec, check_same_spaces, smallest_limit
from metarl_tf.evaluation import MetaEvaluator
from metarl_tf.memories.choosing import read_memory
from metarl_tf.networks.mlp import layer_sizes
from metarl_tf.optimizers.descent import check_rate
from metarl_tf.sampler import Sampler
from metarl_tf.sampler.env_pool import look_at
from metarl_tf.tasks.samplers import check_task_sampler, peek_task
from metarl_tf.tasks.wrapping import TaskWrapper


def _time_limit(name: str, limit: Any) -> int | None:
    return None if limit == float('inf') else checks.count(name, limit)


TimeLimit = Annotated[int, _time_limit]
Widths = Annotated[Sequence[int], layer_sizes]
Rate = Annotated[Any, check_rate]
"""A learning rate: a number, or a Keras schedule."""


@dataclass(kw_only=True)
class PolicySettings(Settings):
    """A policy is given, or else built from `policy_args`. Either way, the policy is recorded."""

    env_spec: Any
    policy: Any = None
    policy_args: Mapping[str, Any] | None = None
    sampler: Sampler | None = None
    max_episode_length: TimeLimit | None = None

    @property
    def time_limit(self) -> int | None:
        """The smaller of `max_episode_length` and the env's own limit."""
        return smallest_limit(self.max_episode_length, self.env_spec.max_episode_length)

    def resolve(self) -> None:
        """Build the default policy if there is none, and refuse one that does not fit."""
        self.env_spec = as_env_spec(self.env_spec)
        if self.policy is None:
            self.policy = self.default_policy()
        self.policy_args = None
        self.check_policy()
        check_same_spaces('the policy', self.policy.env_spec, 'env_spec', self.env_spec)
        super().resolve()

    def __post_init__(self) -> None:
        if self.given_policy() is not None and self.policy_args:
            raise ValueError(
                'policy_args are for the default policy, so leave out one or the other.'
            )
        super().__post_init__()

    def as_arguments(self) -> dict[str, Any]:
        """Leave out the sampler, which the trainer saves."""
        return super().as_arguments() | {'sampler': None}

    def given_policy(self) -> Any:
        """Return the policy that the user gave, if any."""
        return self.policy

    def default_policy(self) -> Any:
        """Return the policy to train, if none was given. See `build_policy`."""
        raise NotImplementedError

    def check_policy(self) -> None:
        """Refuse a kind of policy that the method cannot train."""

    def build_policy(self, cls: Any, spec: EnvSpec, **defaults: Any) -> Any:
        """Return a policy of this class, with `policy_args` over some defaults."""
        given = checks.keywords('policy_args', self.policy_args, cls.__init__)
        return cls(spec, **defaults | given)


@dataclass(kw_only=True)
class MemorySettings(PolicySettings):
    """The default policy may have a memory. `memory` is short for that entry of `policy_args`."""

    memory: Any = None

    def resolve(self) -> None:
        """Build the memory that text names, for the default policy to hold."""
        given = checks.keywords('policy_args', self.policy_args, lambda **_: None)
        if self.memory is not None and (self.policy is not None or 'memory' in given):
            raise ValueError(
                'memory is for the default policy, so give it there or here, not both.'
            )
        if (memory := given.get('memory', self.memory)) is not None:
            self.policy_args = given | {'memory': read_memory(memory, self.memory_steps())}
        self.memory = None
        super().resolve()

    def memory_steps(self) -> int:
        """Return the steps that a transformer's window is to span, or 0 if that is not known."""
        limit = smallest_limit(
            self.max_episode_length, as_env_spec(self.env_spec).max_episode_length
        )
        return limit or 0


@dataclass(kw_only=True)
class TaskSettings(PolicySettings):
    """A meta-learner's tasks, and the wrappers that it puts them in.

    It adds the same wrappers whether or not it is given a policy. The exception is a policy that
    was built for other spaces than they would give, or a sampler that has its envs already. The
    tasks are then taken as they are, which `normalize_args=False` also asks for.
    """

    adds_rl2_inputs: ClassVar[bool] = False

    task_sampler: Any
    env_spec: Any = None
    normalize_args: Mapping[str, Any] | Literal[False] | None = None
    observe_reward: bool = True
    meta_evaluator: MetaEvaluator | None = None
    n_epochs_per_eval: Count = 10
    wrap_tasks: Callable[[Any], Any] = field(
        default_factory=lambda: Algorithm.wrap_tasks, init=False
    )

    @property
    def tasks(self) -> Any:
        """The task sampler to train on."""
        return self.task_sampler

    def resolve(self) -> None:
        """Choose the wrappers, and take `env_spec` from the policy or from a wrapped task."""
        check_task_sampler('task_sampler', self.tasks)
        if self.normalize_args is None:
            self.normalize_args = {} if self._wraps_by_default() else False
        scaling = None if self.normalize_args is False else self.normalize_args
        if scaling is not None or not self.observe_reward:
            wrapper = TaskWrapper(scaling, self.adds_rl2_inputs, self.observe_reward)
            self.wrap_tasks, self.normalize_args = wrapper, wrapper.normalize_args or False
        if self.env_spec is None:
            own = getattr(self.policy, 'env_spec', None)
            self.env_spec = own or self._spec_under(self.wrap_tasks)
        super().resolve()

    def given_spec(self) -> EnvSpec | None:
        """Return the spec that the user's networks were built on, if any were given."""
        return getattr(self.given_policy(), 'env_spec', None)

    def network_spec(self, spec: EnvSpec) -> EnvSpec:
        """Return the spec that those networks need, for tasks that have this one."""
        return spec

    def _wraps_by_default(self) -> bool:
        if self.sampler is not None:
            return False
        if (given := self.given_spec()) is None:
            return True
        wrapper = TaskWrapper({}, self.adds_rl2_inputs, self.observe_reward)
        needed = self.network_spec(self._spec_under(wrapper))
        return (
            given.observation_space == needed.observation_space
            and given.action_space == needed.action_space
        )

    def _spec_under(self, wrap: Callable[[Any], Any]) -> EnvSpec:
        return look_at(wrap(peek_task(self.tasks))).spec


def optimizer_arguments(
    name: str, cls: Any, given: Mapping[str, Any] | None, defaults: Mapping[str, Any] | None = None
) -> dict[str, Any]:
    """Return every argument of an optimiser: those given, over a method's defaults and its own."""
    given = checks.keywords(name, given, cls)
    return cls(**cls.settings(given, defaults) if defaults else given).arguments
