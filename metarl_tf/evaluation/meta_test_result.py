"""What a meta-evaluation found."""

import json
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from metarl_tf.core.batches import EpisodeBatch


@dataclass(frozen=True, eq=False, repr=False)
class MetaTestResult:
    """The episodes of M tasks: on each, E exploration episodes and then K test episodes.

    Printing it gives the return by episode.

    Attributes:
        tasks: What `set_task` was given for each; None where an env is a task by itself.
        returns: [M, E + K], in raw rewards.
        successes: [M, E + K], or None if the env does not report success.
        n_exploration_eps: E.
        latents: [M, Z]: what exploring each task left in the actor: its belief's mean, or memory.
        episodes: All the episodes, task by task, if a `MetaEvaluator` made this result.
            `agent_infos['state']` is the actor's state.
    """

    tasks: list[Any]
    returns: np.ndarray
    successes: np.ndarray | None
    n_exploration_eps: int
    latents: np.ndarray
    episodes: EpisodeBatch | None = None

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
    def belief_means(self) -> np.ndarray:
        """[S, Z]: VariBAD's belief at each step of `episodes`, before its action."""
        return self._belief()['latent']

    @property
    def belief_stds(self) -> np.ndarray:
        """[S, Z]: the deviations of those beliefs."""
        return np.exp(self._belief()['latent_log_std'])

    def __repr__(self) -> str:
        lines = [f'Mean of {len(self.tasks)} tasks, with its standard error:']
        for i, (mean, error) in enumerate(zip(*self._mean_and_error(), strict=True)):
            kind = 'exploring' if i < self.n_exploration_eps else 'test'
            line = f'  episode {i + 1:>2} {f"({kind})":<11}  return {mean:8.2f} +/- {error:.2f}'
            if self.successes is not None:
                line += f'  success {self.successes[:, i].mean():4.0%}'
            lines.append(line)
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

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the tasks (as JSON text), returns, successes and latents to an `.npz` file."""
        arrays: dict[str, Any] = {'tasks': np.array([_as_json(task) for task in self.tasks])}
        arrays['exploration_returns'] = self.exploration_returns
        arrays['test_returns'] = self.test_returns
        if self.successes is not None:
            arrays['exploration_successes'] = self.exploration_successes
            arrays['test_successes'] = self.test_successes
        Path(path).parent.mkdir(parents=True, exist_ok=True)
        np.savez(path, latents=self.latents, **arrays)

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
