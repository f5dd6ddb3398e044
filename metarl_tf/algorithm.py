"""What the trainer and the command expect of an algorithm, and how it declares its settings."""

import dataclasses
import functools
import inspect
import typing
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, ClassVar, cast

from metarl_tf.actors.estimates import TaskEstimator
from metarl_tf.core import checks
from metarl_tf.core.contracts import TrainerServices
from metarl_tf.core.files import META_TEST
from metarl_tf.core.specs import EnvSpec
from metarl_tf.describing import Describer
from metarl_tf.sampler import DefaultWorker, Sampler
from metarl_tf.saving import Saveable
from metarl_tf.saving.names import is_ours
from metarl_tf.transforms.meaning import bind_policy


@dataclass(kw_only=True)
class Settings:
    """A method's settings: a dataclass with a field for each, which has its type and its default.

    Each value is checked against its annotation (see `checks.as_declared`), and then `resolve`
    fills in the defaults that follow from the task. The result is what a run records.

    Attributes:
        positional: The settings that may be given without their names, in order.
    """

    positional: ClassVar[tuple[str, ...]] = ()

    def __post_init__(self) -> None:
        for name, parameter in self.signature().parameters.items():
            setattr(self, name, checks.as_declared(name, getattr(self, name), parameter.annotation))
        self.resolve()

    def resolve(self) -> None:
        """Replace each None that stands for a default, and refuse settings that conflict.

        Resolving the result again must change nothing, since that is how a stored run is built.
        """

    def as_arguments(self) -> dict[str, Any]:
        """Return the arguments that build the same algorithm again."""
        return {name: getattr(self, name) for name in self.signature().parameters}

    @classmethod
    def signature(cls) -> inspect.Signature:
        """Return the signature of the algorithm's constructor."""
        named, annotations = dict(inspect.signature(cls).parameters), _annotations(cls)
        first = [
            named.pop(name).replace(kind=inspect.Parameter.POSITIONAL_OR_KEYWORD)
            for name in cls.positional
        ]
        every = [*first, *named.values()]
        return inspect.Signature([p.replace(annotation=annotations[p.name]) for p in every])

    @classmethod
    def by_name(cls, method: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
        """Return the arguments of a call by their names, and refuse any that is not a setting."""
        signature, kwargs = cls.signature(), dict(kwargs)
        for field in dataclasses.fields(cls):
            if 'reason' in field.metadata and kwargs.pop(field.name, None) is not None:
                raise ValueError(f'{method} takes no {field.name}. {field.metadata["reason"]}')
        for name in kwargs:
            if name not in signature.parameters:
                raise TypeError(
                    f'{method}() got an unexpected keyword argument {name!r}.'
                    f'{checks.suggestion(name, signature.parameters)}'
                )
        try:
            return dict(signature.bind(*args, **kwargs).arguments)
        except TypeError as error:
            raise TypeError(f'{method}() {error}') from None


def withheld(reason: str) -> Any:
    """Declare that a method does not take one of its parent's settings, and say why."""
    return dataclasses.field(default=None, init=False, metadata={'reason': reason})


def _annotations(cls: type) -> dict[str, Any]:
    """Return the annotations of a dataclass's fields, which a user's module may keep as text."""
    found = {field.name: field.type for field in dataclasses.fields(cls)}
    if any(isinstance(annotation, str) for annotation in found.values()):
        return typing.get_type_hints(cls, include_extras=True)
    return found


@dataclass(frozen=True, kw_only=True)
class Preset:
    """How the command `train` runs a method, beyond the method's own settings.

    Attributes:
        epochs: The default of `--epochs`.
        batch_size: That of `TFTrainer.train`, for a method that takes no `task_sampler`.
        normalizes: Whether such a method's observations and rewards are normalised.
        n_train_tasks: How many tasks of a family are trained on.
        multi_task: Whether those are given as one `MultiEnvWrapper`.
        rates_fall: Whether the learning rates fall to zero at the last epoch: through
            `optimizer_args` if the method has that, and otherwise each setting that ends in `_lr`.
        updates_per_epoch: For the latter, the settings whose product is the updates of an epoch.
        update_seconds: About what its updates cost for each env step, on one core.
    """

    epochs: int = 100
    batch_size: int = 4000
    normalizes: bool = False
    n_train_tasks: int = 1000
    multi_task: bool = False
    rates_fall: bool = False
    updates_per_epoch: tuple[str, ...] = ()
    update_seconds: float = 5e-5


class Algorithm(Saveable):
    """A subclass sets `policy`, defines `train`, and lists the rest of its state in `saved`.

    It takes its settings through a constructor of its own, or declares them in a nested dataclass
    `Settings` that extends its parent's. This constructor then checks and resolves them, and makes
    each an attribute. Either way they are saved with their own state, so the policy need not be
    listed.

    Attributes:
        policy: What is trained, sampled and deployed.
        sampler: A sampler that the user built, if any.
        training_sampler: After `setup`, the one that the trainer uses.
        worker_class: The default worker. One that the user gives must be a subclass of it.
        worker_args: Arguments that the worker must have.
        n_envs: The number of env slots, if the algorithm fixes it.
        max_episode_length: The algorithm's time limit; after `setup`, the one that applies.
        episodes_per_trial: The episodes through which the policy keeps its memory.
        episodes_per_step: It adapts only after each run of so many episodes.
        task_sampler: The training tasks of a meta-algorithm.
        logged_trials: What `load_trials` gave it to learn from. A snapshot only names them.
        wrap_tasks: Adds the transforms that it needs to a task, or to each of a list: in training,
            in `setup` and in meta-testing. By default it adds none.
        meta_evaluator: What measures a meta-algorithm while it trains.
        n_epochs_per_eval: It does so after every this many epochs.
        keeps_memory: Whether a deployed agent keeps its state though a trial is one episode.
        evaluates_last: Whether `Evaluation/*` is of the policy as an epoch leaves it, rather than
            as it sampled.
        eval_env: An env of the user's to evaluate on.
        exploration_policy: What acts in training, if it is not the policy itself.
        discount: The discount of the returns that are logged.
        cost_limit: The most that an episode's `info['cost']` is meant to add up to, on average.
        warm_share: After a warm start its learning rates rise to this share of their values.
        wrappers: After `setup`, a description of the transforms on the training env.
        preset: How the command runs it, or None if only a script can.
    """

    Settings: ClassVar[Any] = Settings
    preset: ClassVar[Preset | None] = Preset()
    policy: Any
    sampler: Sampler | None = None
    training_sampler: Sampler | None = None
    worker_class: type[DefaultWorker] = DefaultWorker
    worker_args: Mapping[str, Any] = MappingProxyType({})
    n_envs: int | None = None
    max_episode_length: int | None = None
    episodes_per_trial = 1
    episodes_per_step = 1
    task_sampler: Any = None
    logged_trials: Any = None
    wrap_tasks: Callable[[Any], Any] = staticmethod(lambda tasks: tasks)
    meta_evaluator: Any = None
    n_epochs_per_eval = 1
    keeps_memory = False
    evaluates_last = False
    eval_env: Any = None
    exploration_policy: Any = None
    discount = 1.0
    cost_limit: Any = None
    warm_share = 1.0
    wrappers: str | None = None

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        has_settings = isinstance(cls.Settings, type) and issubclass(cls.Settings, Settings)
        if has_settings and '__dataclass_fields__' not in vars(cls.Settings):
            dataclass(kw_only=True)(cls.Settings)
        # `help` then shows the settings, in place of *args and **kwargs.
        shown = cls.Settings.signature() if has_settings and is_ours(cls.__init__) else None
        cls.__signature__ = shown  # type: ignore[attr-defined]

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        def resolve(given: dict[str, Any]) -> dict[str, Any]:
            settings = self.Settings(**given)
            for field in dataclasses.fields(settings):
                setattr(self, field.name, getattr(settings, field.name))
            return settings.as_arguments()

        self._resolve(self.Settings.by_name(type(self).__name__, args, kwargs), resolve)

    if TYPE_CHECKING:  # A type checker cannot see that each setting is an attribute.

        def __getattr__(self, name: str) -> Any: ...

    @classmethod
    def misfit(cls, spec: EnvSpec, observe_reward: bool = True) -> str | None:
        """Return why it cannot learn an env with these spaces, if it cannot. `compare` asks."""
        return None

    @property
    def arguments_in_force(self) -> dict[str, Any]:
        """The settings as objects. A user's constructor may build a policy that none holds."""
        arguments = super().arguments_in_force
        return arguments if is_ours(type(self)) else {'policy': self.policy} | arguments

    @functools.cached_property  # A subclass may set its own.
    def settings(self) -> dict[str, Any]:
        """Every setting in force, as plain data: given or default, a subclass's or inherited."""
        return Describer().describe(self.arguments_in_force)

    @property
    def steps_before_update(self) -> int:
        """The env steps that it must still take before it updates."""
        return 0

    def setup(self, sampler: Sampler) -> None:
        """Meet the sampler that the trainer will use, and refuse an env that does not fit."""
        self.training_sampler = sampler
        self.max_episode_length = sampler.env_spec.max_episode_length
        self.wrappers = sampler.probe().wrappers
        bind_policy(self.policy, sampler.probe().spec, sampler.probe().pipeline)
        if self.meta_evaluator is not None:
            self.meta_evaluator.check(self)

    def check_plan(self, n_epochs: int, batch_size: int | None) -> None:
        """Refuse to do this many more epochs with this `batch_size`, if that cannot work."""

    def epoch_steps(self, batch_size: int | None) -> int | None:
        """Return the env steps of an epoch whose episodes run to their time limit, if known."""
        return None

    def task_estimator(self) -> TaskEstimator | None:
        """Return what reads the task's numbers from the policy's memory, if it has learned that."""
        return None

    def train(self, trainer: TrainerServices) -> Any:
        """Do one epoch's work for each item of `trainer.step_epochs()`."""
        raise NotImplementedError

    def meta_test(self, trainer: TrainerServices, epoch: int) -> None:
        """Run the meta-evaluator if it is due after this epoch, and keep its results."""
        if self.meta_evaluator is not None and (epoch + 1) % self.n_epochs_per_eval == 0:
            result = self.meta_evaluator.evaluate(self, epoch)
            if trainer.run_dir is not None:
                result.save(trainer.run_dir / META_TEST / f'epoch_{epoch + 1:06}.npz')


class _Plain:
    """A user's object that does not subclass `Algorithm`, with the members that it lacks."""

    def __init__(self, algo: Any) -> None:
        self._algo = algo

    def __getattr__(self, name: str) -> Any:
        default = 0 if name == 'steps_before_update' else getattr(Algorithm, name, None)
        is_hook = name in ('check_plan', 'epoch_steps', 'task_estimator')
        return getattr(self._algo, name, (lambda *_: None) if is_hook else default)

    def setup(self, sampler: Sampler) -> None:
        bind_policy(self._algo.policy, sampler.probe().spec, sampler.probe().pipeline)
        if hasattr(self._algo, 'setup'):
            self._algo.setup(sampler)


def as_algorithm(algo: Any) -> Algorithm:
    """Return anything that has a `policy` as an object with every member of `Algorithm`."""
    if not hasattr(algo, 'policy'):
        raise TypeError(f'algo must have a policy and a train method, but got {algo!r}.')
    return algo if isinstance(algo, Algorithm) else cast(Algorithm, _Plain(algo))
