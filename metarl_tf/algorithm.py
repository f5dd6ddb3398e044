"""What the trainer expects of an algorithm."""

from collections.abc import Callable, Mapping
from types import MappingProxyType
from typing import Any, cast

from metarl_tf.core.contracts import TrainerServices
from metarl_tf.core.run_files import META_TEST
from metarl_tf.describing import Describer
from metarl_tf.sampler import DefaultWorker, Sampler
from metarl_tf.saving import Saveable
from metarl_tf.saving.names import is_ours
from metarl_tf.tasks.wrapping import TaskWrapper
from metarl_tf.transforms.meaning import bind_policy


class Algorithm(Saveable):
    """A subclass sets `policy`, defines `train`, and lists the rest of its state in `saved`.

    Constructor arguments are saved with their own state, so the policy need not be listed.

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
        wrappers: After `setup`, a description of the transforms on the training env.
    """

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
    wrap_tasks: Callable[[Any], Any] = staticmethod(lambda tasks: tasks)
    meta_evaluator: Any = None
    n_epochs_per_eval = 1
    keeps_memory = False
    evaluates_last = False
    eval_env: Any = None
    exploration_policy: Any = None
    discount = 1.0
    wrappers: str | None = None

    @property
    def arguments_in_force(self) -> dict[str, Any]:
        """A user's class builds its policy and wrappers anew, so its arguments do not hold them."""
        arguments = super().arguments_in_force
        if is_ours(type(self)):
            return arguments
        if isinstance(self.wrap_tasks, TaskWrapper):
            arguments['normalize_args'] = self.wrap_tasks.normalize_args
        return arguments | {'policy': self.policy}

    @property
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
        is_hook = name in ('check_plan', 'epoch_steps')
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
