"""How an agent meets a new task, in evaluation and in deployment alike.

It explores for some episodes, with its policy's noise. Each later episode is a test: it has no
noise, and starts from the state that exploring left.
"""

from typing import Any


def exploration_episodes(episodes_per_trial: int, n_exploration_eps: int | None) -> int:
    """Return how many episodes explore: as many as asked for, or else all of a trial but one."""
    return episodes_per_trial - 1 if n_exploration_eps is None else n_exploration_eps


def exploration_settings(
    episodes_per_trial: int, n_exploration_eps: int | None, deterministic_exploration: bool
) -> dict[str, Any]:
    """Return the arguments with which an `Agent` does as an evaluator with these settings does.

    An agent whose trial is one episode has none, since it takes nothing from one to the next.
    """
    if episodes_per_trial == 1:
        return {}
    return {
        'n_exploration_eps': exploration_episodes(episodes_per_trial, n_exploration_eps),
        'deterministic_exploration': bool(deterministic_exploration),
    }
