"""Trainers, launchers, samplers and workers, under their old spellings."""

import functools
import importlib.util
from collections.abc import Mapping
from typing import Any

from metarl_tf import evaluation, experiment, sampler, trainer
from metarl_tf.algorithm import as_algorithm
from metarl_tf.compat.envs import FALLBACK_LIMITS
from metarl_tf.compat.notices import ignore, warn_once
from metarl_tf.compat.old_envs import modern_env
from metarl_tf.compat.old_policies import modern_agent
from metarl_tf.compat.translation import MEANINGLESS, Arguments, Old, translate
from metarl_tf.core.engines import LocalEngine
from metarl_tf.core.specs import as_env_spec, smallest_limit
from metarl_tf.tasks.env_update import as_updates


def _give_spec(agent: Any, envs: Any) -> None:
    """Give a hand-written policy the spec of its envs, if it has none of its own."""
    if envs is not None and getattr(agent, 'env_spec', ...) is None:
        agent.env_spec = as_env_spec(as_updates(envs)[0]())


class _Worker(Old):
    agent: Any

    def update_agent(self, agent_update: Any) -> None:
        super().update_agent(modern_agent(agent_update, self.agent))  # type: ignore[misc]

    def update_env(self, env_update: Any) -> None:
        env = modern_env(env_update)
        super().update_env(env)  # type: ignore[misc]
        _give_spec(self.agent, env)


class DefaultWorker(_Worker, sampler.DefaultWorker):
    pass


class FragmentWorker(_Worker, sampler.FragmentWorker):
    pass


class RL2Worker(_Worker, sampler.RL2Worker):
    pass


class PEARLWorker(_Worker, sampler.PEARLWorker):
    pass


class TaskEmbeddingWorker(_Worker, sampler.TaskEmbeddingWorker):
    pass


class WorkerFactory(dict[str, Any]):
    """A sampler's keyword arguments, to be given to it as `worker_factory`."""


class _Sampler(Old):
    @classmethod
    def adjust(cls, arguments: Arguments) -> Arguments:
        factory = arguments.pop('worker_factory', None) or {}
        arguments = factory | arguments
        if 'agents' in arguments:
            arguments['agents'] = modern_agent(arguments['agents'])
            _give_spec(arguments['agents'], modern_env(arguments.get('envs')))
        return arguments

    @classmethod
    def from_worker_factory(cls, worker_factory: WorkerFactory, agents: Any, envs: Any) -> Any:
        """Build a sampler with a factory's settings."""
        return cls(agents, envs, **worker_factory)

    def obtain_samples(
        self, itr: int = 0, num_samples: Any = None, agent_update: Any = None, *args: Any, **kw: Any
    ) -> Any:
        """Collect a batch."""
        this: Any = self
        update = modern_agent(agent_update, this.worker.agent)
        _give_spec(update, this.envs)
        return super().obtain_samples(itr, num_samples, update, *args, **kw)  # type: ignore[misc]

    def adopt(self, algo: Any) -> None:
        this: Any = self
        # Scripts repeat garage's default worker, so the algorithm's own default takes its place.
        if this.arguments['worker_class'] is DefaultWorker:
            this.record(worker_class=None)
        live = this.probe()
        given = this.arguments['max_episode_length'], algo.max_episode_length
        if smallest_limit(*given, live.spec.max_episode_length) is None:
            core = live.env.unwrapped
            limits = (limit for kind, limit in FALLBACK_LIMITS.items() if isinstance(core, kind))
            this.record(max_episode_length=next(limits, None))
        super().adopt(algo)  # type: ignore[misc]


class LocalSampler(_Sampler, sampler.LocalSampler):
    pass


class _ParallelSampler(_Sampler):
    @classmethod
    def adjust(cls, arguments: Arguments) -> Arguments:
        # Old scripts ask for a worker for each task, however few cores there are.
        arguments = super().adjust(arguments)
        if arguments.get('n_workers') and not arguments.get('address'):
            arguments['n_workers'] = min(arguments['n_workers'], LocalEngine().capacity)
        return arguments


class MultiprocessingSampler(_ParallelSampler, sampler.MultiprocessingSampler):
    pass


class RaySampler(_ParallelSampler, sampler.RaySampler):
    def __new__(cls, *args: Any, **kwargs: Any) -> Any:
        """Return a `MultiprocessingSampler` instead, if Ray is not installed."""
        if importlib.util.find_spec('ray') or kwargs.get('address'):
            return super().__new__(cls)
        warn_once('Ray is not installed, so RaySampler is MultiprocessingSampler here.')
        return MultiprocessingSampler(*args, **kwargs)


class MetaEvaluator(Old, evaluation.MetaEvaluator):
    @classmethod
    def adjust(cls, arguments: Arguments) -> Arguments:
        if arguments.pop('worker_class', None):
            ignore('worker_class', "the evaluator adapts in the algorithm's own way")
        if (arguments.pop('worker_args', None) or {}).get('deterministic'):
            arguments['deterministic_exploration'] = True
        return arguments


def SnapshotConfig(
    snapshot_dir: Any, snapshot_mode: str = 'last', snapshot_gap: int = 1
) -> experiment.SnapshotConfig:
    """Return a `SnapshotConfig`, given any of garage's modes."""
    options = _snapshot_options({'snapshot_mode': snapshot_mode, 'snapshot_gap': snapshot_gap})
    return experiment.SnapshotConfig(snapshot_dir, **options)


def wrap_experiment(function: Any = None, **options: Any) -> Any:
    """Decorate a launcher, given any of garage's options."""
    if function is None:
        return functools.partial(wrap_experiment, **options)

    @functools.wraps(function)
    def launch(overrides: Mapping[str, Any] | None = None, /, **kwargs: Any) -> Any:
        if not isinstance(overrides, Mapping | None):
            raise TypeError(f'Pass the arguments of {function.__name__} by keyword.')
        chosen = _snapshot_options({**options, **(overrides or {})})
        return experiment.wrap_experiment(function, **chosen)(**kwargs)

    launch.is_launcher = True  # type: ignore[attr-defined]
    return launch


def _snapshot_options(options: Arguments) -> Arguments:
    options = {k: v for k, v in options.items() if v is not None}
    for name in options.keys() & {'archive_launch_repo', 'x_axis'}:
        del options[name]
        ignore(name, MEANINGLESS[name])
    if options.get('snapshot_mode') == 'gap_overwrite':
        warn_once("snapshot_mode='gap_overwrite' is 'last' here, which saves every epoch.")
        options['snapshot_mode'] = 'last'
    if 'gap' not in options.get('snapshot_mode', '') and options.pop('snapshot_gap', 1) != 1:
        ignore('snapshot_gap', "the snapshot_mode is not 'gap' or 'gap_and_last'")
    return options


class TFTrainer(Old, trainer.TFTrainer):
    positional = ('snapshot_config', 'sess')

    def setup(self, algo: Any, env: Any = None, *args: Any, **kwargs: Any) -> None:
        """Choose the algorithm and the env."""
        kwargs |= dict(zip(('sampler_cls', 'sampler_args'), args, strict=False))
        if as_algorithm(algo).sampler is None and kwargs.get('sampler_cls') is None:
            kwargs['sampler_cls'] = LocalSampler
        super().setup(algo, modern_env(env), **translate(kwargs, trainer.TFTrainer.setup))

    def train(self, n_epochs: Any, batch_size: Any = None, **kwargs: Any) -> float:
        """Start a run."""
        return super().train(**self._plan(kwargs, n_epochs, batch_size))

    def resume(self, n_epochs: Any = None, batch_size: Any = None, **kwargs: Any) -> float:
        """Carry on with a run."""
        return super().resume(**self._plan(kwargs, n_epochs, batch_size))

    def restore(self, from_dir: Any, from_epoch: int | str = 'last', **kwargs: Any) -> None:
        """Load a run. garage numbered a snapshot by its epoch, from 0."""
        if from_epoch == 'first':
            from_epoch = 0
        epochs_done = from_epoch if isinstance(from_epoch, str) else from_epoch + 1
        kwargs = translate(kwargs, trainer.TFTrainer.restore)
        super().restore(from_dir, epochs_done, **kwargs)

    def save(self, epoch: int | None = None) -> None:
        """Write a snapshot of the epoch that has just ended, which garage numbered from 0."""
        super().save(None if epoch == self.epochs_done - 1 else epoch)

    def obtain_samples(self, *args: Any, **kwargs: Any) -> list[dict[str, Any]]:
        """Sample, and return one dict of arrays for each episode."""
        return self.obtain_episodes(*args, **kwargs).to_list()

    obtain_trajectories = trainer.TFTrainer.obtain_episodes

    def _plan(self, kwargs: Arguments, n_epochs: Any, batch_size: Any) -> Arguments:
        plan = translate(
            kwargs | {'n_epochs': n_epochs, 'batch_size': batch_size}, trainer.TFTrainer.train
        )
        if as_algorithm(self.algo).task_sampler is not None:
            try:
                self.algo.check_plan(0, plan['batch_size'])
            except ValueError:
                ignore(
                    "train's batch_size", "a meta-algorithm's own arguments set how much it samples"
                )
                plan['batch_size'] = None
        return plan
