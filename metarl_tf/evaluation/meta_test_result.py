"""What a meta-evaluation found."""

import json
import os
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from metarl_tf.core.batches import EpisodeBatch
from metarl_tf.core.files import check_folder
from metarl_tf.core.paired import Paired, paired
from metarl_tf.core.traces import TaskEstimates, Traces, how_well_known

_MOST_NAMED = 8
"""The entries of an action, or the numbers of a task, that a printed result names."""


@dataclass(frozen=True, eq=False, repr=False)
class MetaTestResult:
    """The episodes of M tasks: on each, E exploration episodes and then K test episodes.

    Printing it gives the return by episode, and then a line on each of the other attributes.

    Attributes:
        tasks: What `set_task` was given for each; None where an env is a task by itself.
        returns: [M, E + K], in raw rewards.
        successes: [M, E + K], or None if the env does not report success.
        n_exploration_eps: E.
        latents: [M, Z]: what exploring each task left in the actor: its belief's mean, or memory.
        episodes: All the episodes, task by task, if a `MetaEvaluator` made this result.
            `agent_infos['state']` is the actor's state.
        costs: [M, E + K], the sums of `info['cost']`, or None if the env gives none.
        cost_limit: The one that the agent was trained with.
        traces: The last episode on each task, in the env's units, with how smooth its actions were.
        estimates: What the agent took each task to be, if it has learned to say.
        controllers: By its label, the result of each controller on the same tasks and starts.
    """

    tasks: list[Any]
    returns: np.ndarray
    successes: np.ndarray | None
    n_exploration_eps: int
    latents: np.ndarray
    episodes: EpisodeBatch | None = None
    costs: np.ndarray | None = None
    cost_limit: float | None = None
    traces: Traces | None = None
    estimates: TaskEstimates | None = None
    controllers: dict[str, 'MetaTestResult'] = field(default_factory=dict)

    @property
    def exploration_returns(self) -> np.ndarray:
        """[M, E]."""
        return self.returns[:, : self.n_exploration_eps]

    @property
    def test_returns(self) -> np.ndarray:
        """[M, K]."""
        return self.returns[:, self.n_exploration_eps :]

    @property
    def exploration_successes(self) -> np.ndarray | None:
        """[M, E], or None."""
        return None if self.successes is None else self.successes[:, : self.n_exploration_eps]

    @property
    def test_successes(self) -> np.ndarray | None:
        """[M, K], or None."""
        return None if self.successes is None else self.successes[:, self.n_exploration_eps :]

    @property
    def test_costs(self) -> np.ndarray | None:
        """[M, K], or None."""
        return None if self.costs is None else self.costs[:, self.n_exploration_eps :]

    @property
    def limit_held(self) -> bool | None:
        """Whether the mean of `test_costs` is within `cost_limit`; None if there is no limit."""
        if self.cost_limit is None or self.test_costs is None:
            return None
        return bool(self.test_costs.mean() <= self.cost_limit)

    @property
    def belief_means(self) -> np.ndarray:
        """[S, Z]: VariBAD's belief at each step of `episodes`, before its action."""
        return self._belief()['latent']

    @property
    def belief_stds(self) -> np.ndarray:
        """[S, Z]: the deviations of those beliefs."""
        return np.exp(self._belief()['latent_log_std'])

    def against(self, controller: str) -> Paired:
        """Return how much more return the agent's tests had than those of one of `controllers`."""
        theirs = self.controllers[controller].test_returns
        return paired(self.test_returns.mean(axis=1)[None], theirs.mean(axis=1))

    def __repr__(self) -> str:
        lines = [f'Mean of {len(self.tasks)} tasks, with its standard error:']
        for i, (mean, error) in enumerate(zip(*self._mean_and_error(), strict=True)):
            kind = 'exploring' if i < self.n_exploration_eps else 'test'
            line = f'  episode {i + 1:>2} {f"({kind})":<11}  return {mean:8.2f} +/- {error:.2f}'
            if self.successes is not None:
                line += f'  success {self.successes[:, i].mean():4.0%}'
            lines.append(line)
        lines += [*self._conduct(), *self._estimated()]
        for label, theirs in self.controllers.items():
            lines.append(
                f'The controller {label} has a return of {theirs.test_returns.mean():.2f}.'
            )
            lines += [f'  {line}' for line in theirs._conduct()]
            lines.append(f'  {self.against(label).describe("the agent", label)}')
        return '\n'.join(lines)

    def plot(self, path: str | os.PathLike[str]) -> None:
        """Save a plot of the return by episode. The file's suffix chooses its format."""
        from matplotlib.figure import Figure  # Slow to import, and workers never need it.
        from matplotlib.ticker import MaxNLocator

        mean, error = self._mean_and_error()
        numbers = np.arange(1, len(mean) + 1)
        explored = self.n_exploration_eps
        figure = Figure(figsize=(5.5, 3.6), dpi=150, layout='constrained')
        axes = figure.subplots()
        axes.errorbar(numbers, mean, error, marker='o', capsize=3, label='exploring')
        axes.plot(numbers[explored:], mean[explored:], 's', zorder=3, label='test, with no noise')
        axes.set(xlabel='Episode on the task', ylabel='Return')
        axes.set_title(f'Mean and standard error over {len(self.tasks)} tasks')
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
        axes.legend()
        Path(path).parent.mkdir(parents=True, exist_ok=True)
        figure.savefig(path)

    def report(self, folder: str | os.PathLike[str], name: str = 'an agent') -> Path:
        """Write `index.html`, with the agent beside its `controllers`, and return its path."""
        from metarl_tf.analysis.control import write_evaluation  # Slow to import.

        theirs = {label: each.arrays(with_steps=True) for label, each in self.controllers.items()}
        own = self.arrays(with_steps=True)
        return write_evaluation(check_folder('folder', folder), name, own, theirs)

    def save(self, path: str | os.PathLike[str], with_steps: bool = False) -> None:
        """Write its `arrays` to an `.npz` file."""
        Path(path).parent.mkdir(parents=True, exist_ok=True)
        np.savez(path, **self.arrays(with_steps))

    def arrays(self, with_steps: bool = False) -> dict[str, Any]:
        """Return the tasks (as JSON text), returns, successes, costs and latents.

        `with_steps` adds the `traces` and the `estimates`, which are far larger.
        """
        arrays: dict[str, Any] = {
            'tasks': [_as_json(task) for task in self.tasks],
            'latents': self.latents,
            'exploration_returns': self.exploration_returns,
            'test_returns': self.test_returns,
            'exploration_successes': self.exploration_successes,
            'test_successes': self.test_successes,
            'test_costs': self.test_costs,
            'cost_limit': self.cost_limit,
        }
        for steps in (self.traces, self.estimates):
            if with_steps and steps is not None:
                arrays |= steps.arrays()
        return {name: np.asarray(x) for name, x in arrays.items() if x is not None}

    def _conduct(self) -> Iterator[str]:
        """Yield lines on how smooth the tests' actions were, and on what they cost."""
        if (traces := self.traces) is not None:
            changes, shares = traces.action_changes, traces.shares_at_bounds
            for i in np.flatnonzero(traces.is_continuous)[:_MOST_NAMED]:
                yield (
                    f'{traces.action_names[i]} moves by {changes[i]:.4g} a step, and is at a bound '
                    f'in {shares[i]:.0%} of the steps.'
                )
        if (costs := self.test_costs) is not None:
            line = (
                f'The mean cost is {costs.mean():.4g}; {np.mean(costs > 0):.0%} of tests have one.'
            )
            if self.cost_limit is not None:
                held = 'held' if self.limit_held else 'did NOT hold'
                line += f' The limit of {self.cost_limit:g} {held} on these tasks.'
            yield line

    def _estimated(self) -> Iterator[str]:
        """Yield a line for the numbers that the agent works out, and others for the rest."""
        if self.estimates is None:
            return
        scores = self.estimates.r_squared()
        by_verdict: dict[str, list[str]] = {}
        for i in np.argsort(-scores):
            entry = f'{self.estimates.names[i]} ({scores[i]:.2f})'
            by_verdict.setdefault(how_well_known(scores[i]), []).append(entry)
        for verdict, named in by_verdict.items():
            more = f' and {len(named) - _MOST_NAMED} more' if named[_MOST_NAMED:] else ''
            yield f'By R squared, it {verdict} {", ".join(named[:_MOST_NAMED])}{more}.'

    def _belief(self) -> dict[str, Any]:
        if self.episodes is None or 'latent_log_std' not in self.episodes.agent_infos:
            raise AttributeError('This agent records no belief at each step. See latents.')
        return self.episodes.agent_infos

    def _mean_and_error(self) -> tuple[np.ndarray, np.ndarray]:
        error = self.returns.std(axis=0) / np.sqrt(max(len(self.tasks) - 1, 1))
        return self.returns.mean(axis=0), error


def _as_json(task: Any) -> str:
    try:
        return json.dumps(task, default=lambda x: x.tolist() if hasattr(x, 'tolist') else repr(x))
    except TypeError:  # A key that JSON cannot hold.
        return json.dumps(repr(task))
