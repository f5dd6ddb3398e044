"""Grid worlds whose rewarding cells are hidden."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from metarl_tf.core import checks, spaces
from metarl_tf.core.infos import Infos
from metarl_tf.envs.batch.arrays import TimedArrayEnv, chosen, task_values

MOVES = np.array([(0, 0), (1, 0), (-1, 0), (0, 1), (0, -1)])


class _Grid(TimedArrayEnv):
    """A square of cells. The agent observes its cell as (x, y), and a task names some cells."""

    def __init__(self, size: int, max_episode_length: int | None, min_size: int) -> None:
        super().__init__(max_episode_length)
        self.size = checks.count('size', size, min_size, 1000)
        self.observation_space = spaces.MultiDiscrete([size, size])
        self.action_space = spaces.Discrete(len(MOVES))
        self._start(None, ())

    def set_task(self, task: dict[str, Any]) -> None:
        """Switch to a task."""
        self._set_task(task)

    def _read_tasks(self, tasks: Sequence[Any]) -> dict[str, np.ndarray]:
        places = {name: task_values(tasks, name, (2,)) for name in self.batch_parameters}
        for name, cells in places.items():
            wrong = cells[~np.isin(cells, np.arange(self.size)).all(axis=1)]
            if len(wrong):
                raise ValueError(
                    f'{name} must be a cell from 0 to {self.size - 1}; got {wrong[0]}.'
                )
        return places

    def _move(self, actions: np.ndarray) -> None:
        moved = self.cell + MOVES[chosen(actions, len(MOVES))]
        self.cell: np.ndarray = moved.clip(0, self.size - 1)


class GridGoalEnv(_Grid):
    """VariBAD's grid (Zintgraf et al. 2020): each step on a hidden goal pays 1, and others -0.1.

    The agent starts at (0, 0). It stays, or moves right, left, up or down. A task is
    `{'goal': (x, y)}`, in any cell outside the start's block of 2 x 2.

    Args:
        size: The cells along a side.
        max_episode_length: The time limit.
    """

    batch_parameters = ('goal',)
    batch_variables = ('cell',)
    goal: Any

    def __init__(self, size: int = 5, *, max_episode_length: int | None = 15) -> None:
        super().__init__(size, max_episode_length, min_size=3)
        self.set_task({'goal': (size - 1, size - 1)})

    def sample_tasks(self, num_tasks: int) -> list[dict[str, np.ndarray]]:
        """Draw tasks."""
        cells = np.indices((self.size, self.size)).reshape(2, -1).T
        goals = self.np_random.choice(cells[cells.max(axis=1) > 1], num_tasks)
        return [{'goal': goal} for goal in goals]

    def _start(self, seeds: Any, generators: Iterable[np.random.Generator]) -> np.ndarray:
        self.cell = np.zeros((*np.shape(seeds), 2), np.int64)
        return self.cell.copy()

    def _advance(self, actions: np.ndarray) -> tuple[np.ndarray, Any, Any, Infos]:
        self._move(actions)
        found = (self.cell == self.goal).all(axis=-1)
        rewards = np.where(found, 1.0, -0.1)
        return self.cell.copy(), rewards, np.zeros_like(found), {'success': found}


class KeyDoorEnv(_Grid):
    """Dark Key-to-Door (Laskin et al. 2022): a hidden key pays 1 once, and then a hidden door.

    The door ends the episode in success. The agent starts in the middle. It stays, or moves right,
    left, up or down. A task is `{'key': (x, y), 'door': (x, y)}`, in two different cells.

    Args:
        size: The cells along a side.
        max_episode_length: The time limit.
    """

    batch_parameters = ('key', 'door')
    batch_variables = ('cell', 'has_key')
    key: Any
    door: Any

    def __init__(self, size: int = 9, *, max_episode_length: int | None = 50) -> None:
        super().__init__(size, max_episode_length, min_size=2)
        self.set_task({'key': (0, 0), 'door': (size - 1, size - 1)})

    def sample_tasks(self, num_tasks: int) -> list[dict[str, np.ndarray]]:
        """Draw tasks."""
        n_cells = self.size**2
        keys = self.np_random.integers(n_cells, size=num_tasks)
        doors = (keys + self.np_random.integers(1, n_cells, num_tasks)) % n_cells
        cells = np.indices((self.size, self.size)).reshape(2, -1).T
        return [
            {'key': key, 'door': door} for key, door in zip(cells[keys], cells[doors], strict=True)
        ]

    def _start(self, seeds: Any, generators: Iterable[np.random.Generator]) -> np.ndarray:
        self.cell = np.full((*np.shape(seeds), 2), self.size // 2)
        self.has_key: Any = np.zeros(np.shape(seeds), bool)
        return self.cell.copy()

    def _advance(self, actions: np.ndarray) -> tuple[np.ndarray, Any, Any, Infos]:
        self._move(actions)
        found = (self.cell == self.key).all(axis=-1) & ~self.has_key
        opened = (self.cell == self.door).all(axis=-1) & self.has_key
        self.has_key = self.has_key | found
        return self.cell.copy(), (found | opened).astype(np.float64), opened, {'success': opened}
