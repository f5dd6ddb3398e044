"""A run in training, and what its snapshots and its `variant.json` hold."""

import warnings
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass, field
from typing import Any

from metarl_tf import seeding
from metarl_tf.actors.frozen import FrozenPolicy
from metarl_tf.algorithm import Algorithm, as_algorithm
from metarl_tf.core import runtime
from metarl_tf.core.contracts import exploration_settings
from metarl_tf.core.files import VARIED
from metarl_tf.describing import Describer, as_json, versions
from metarl_tf.envs.vary.wrapper import varied_ranges
from metarl_tf.experiment.snapshot import Contents
from metarl_tf.sampler import Sampler
from metarl_tf.saving import build, get_state

REPLACEABLE = ('task_sampler', 'meta_evaluator', 'eval_env', 'env')
"""The entries that hold users' envs, and that `restore` can be given instead."""


@dataclass
class Progress:
    """How far a run has got, and how far it is to go: `n_epochs`, or a `Budget`'s fields.

    Attributes:
        met_masks: Whether its envs have given action masks, which its agent then needs too.
    """

    epoch: int = 0
    n_epochs: int = 0
    batch_size: int | None = None
    total_env_steps: int = 0
    seconds: float = 0.0
    last_return: float = float('nan')
    budget: dict[str, Any] | None = None
    met_masks: bool = False


@dataclass
class Run:
    """An algorithm in training.

    Attributes:
        parameters: The arguments of its launcher, as JSON data.
        warm_start: The run that its networks came from, if any.
        identity: What `identify` returned at `setup`, before training could change anything. None
            if the run has no folder, or was restored without it.
    """

    algo: Any
    sampler: Sampler
    seed: int
    parameters: dict[str, Any]
    progress: Progress = field(default_factory=Progress)
    warm_start: dict[str, Any] | None = None
    identity: dict[str, Any] | None = None

    @property
    def declared(self) -> Algorithm:
        """The algorithm, with every member that `Algorithm` declares."""
        return as_algorithm(self.algo)

    def agent_contents(self) -> Contents:
        """Encode all that `load_agent` needs."""
        return Contents(self._agent_entries())

    def contents(self, snapshot_settings: dict[str, Any]) -> Contents:
        """Encode the whole run as it stands."""
        return Contents(self.entries(snapshot_settings))

    def entries(self, snapshot_settings: dict[str, Any]) -> dict[str, Any]:
        """Return the objects of a snapshot, by name."""
        algo = self.declared
        sampler = self.sampler
        # If an env's pickle would not act as the env does, its source is stored in place of the
        # envs. That fails to pickle, so the user is told to pass the env again.
        envs = next((u.source for u in sampler.updates if u.source.refuses_pickling), sampler.envs)
        return {
            **self._agent_entries(),
            'task_sampler': algo.task_sampler,
            'meta_evaluator': algo.meta_evaluator,
            'eval_env': algo.eval_env,
            'env': envs if algo.task_sampler is None else None,  # Otherwise they are drawn anew.
            **({} if algo.logged_trials is None else {'trials': algo.logged_trials}),
            'algo': self.algo,
            'sampler': self._sampler_entry() | {'state': get_state(sampler)},
            'run': {
                'seed': self.seed,
                'parameters': self.parameters,
                'identity': self.identity,
                **self._origin,
            },
            'progress': asdict(self.progress),
            'seeding': get_state(seeding.root),
            'runtime': runtime.settings(),
            'snapshots': snapshot_settings,
        }

    def record(self) -> dict[str, Any]:
        """Return what `variant.json` says of the run, and what it is compared with others by."""
        progress = self.progress
        env = self.sampler.probe().env
        sampler = self._sampler_entry()
        sampler['arguments']['worker_class'] = type(self.sampler.worker)
        settings: dict[str, Any] = {'seed': self.seed, 'parameters': self.parameters}
        if progress.budget:
            settings['budget'] = progress.budget
        else:
            settings['n_epochs'] = progress.n_epochs
        settings |= {'batch_size': progress.batch_size, 'env': str(env)}
        if ranges := varied_ranges(env):
            settings[VARIED] = ranges
        settings |= self._origin
        settings |= {'sampler': sampler, 'runtime': runtime.settings(), 'versions': versions()}
        identity = self.identity or {'algo': Describer().describe(self.algo)}
        return as_json(settings) | identity

    @property
    def _origin(self) -> dict[str, Any]:
        return {} if self.warm_start is None else {'warm_start': self.warm_start}

    def _agent_entries(self) -> dict[str, Any]:
        env = self.sampler.probe()
        algo = self.declared
        stacks = [pipeline.transforms for pipeline in env.pipelines]
        bounds = [stack[-1].inner.action_space for stack in stacks if stack]
        if all(each == bounds[0] for each in bounds[1:]):  # One stack then serves every task.
            stacks = stacks[:1]
        blank = [[build(type(t), t.arguments) for t in stack] for stack in stacks]
        agent = {
            'transforms': blank[0],
            **({'transforms_by_task': blank} if len(blank) > 1 else {}),
            'keeps_memory': algo.episodes_per_trial > 1 or algo.keeps_memory,
            'exploration': exploration_settings(
                algo.episodes_per_trial,
                getattr(algo.meta_evaluator, 'n_exploration_eps', None),
                getattr(algo.meta_evaluator, 'deterministic_exploration', False),
            ),
            'max_episode_length': self.sampler.env_spec.max_episode_length,
            'interfering_wrapper': env.interfering_wrapper,
            'wrappers_with_statistics': env.wrappers_with_statistics,
            'actor': FrozenPolicy.of(algo.policy).describe(),
        }
        if self.progress.met_masks or (algo.logged_trials and algo.logged_trials.has_masks):
            agent['needs_mask'] = True
        if (estimator := algo.task_estimator()) is not None:
            agent['estimator'] = vars(estimator)
        return {'policy': self.algo.policy, 'agent': agent}

    def _sampler_entry(self) -> dict[str, Any]:
        arguments = {k: v for k, v in self.sampler.arguments.items() if k not in ('agents', 'envs')}
        return {'class': type(self.sampler), 'arguments': arguments}


def identify(
    algo: Any,
    sampler: Sampler,
    launcher: Callable[..., Any] | None = None,
    parameters: Mapping[str, Any] | None = None,
) -> dict[str, Any]:
    """Return the settings, launcher, envs and code of an algorithm that has just been set up."""
    describer = Describer()
    found = describer.describe({'launcher': launcher, 'parameters': parameters or {}, 'algo': algo})
    describer.read_env(sampler.probe().env)
    if as_algorithm(algo).task_sampler is None:  # Otherwise the algorithm's settings have them.
        found |= describer.describe_tasks(sampler.updates)
    return found | {'wrappers': sampler.probe().wrappers, 'code': describer.code()}


def report_failures(contents: Contents) -> None:
    """Say what a snapshot has to leave out, and how to resume all the same."""
    for path, reason in contents.failures.items():
        entry = path.partition('/')[0]
        if entry == 'policy':
            raise ValueError(
                f'{path} cannot be saved ({reason}). Give your Keras parts a get_config method, or '
                "use snapshot_mode='none'."
            )
        remedy = (
            f'To resume, pass it again: restore(run_dir, {entry}=...).'
            if entry in REPLACEABLE
            else 'load_agent will work, but the run cannot be resumed. Subclass '
            'metarl_tf.algos.Algorithm and list its state in `saved`.'
        )
        warnings.warn(f'{path} cannot be pickled ({reason}). {remedy}', stacklevel=4)
