"""The baseline of `TankEnv`: one PI controller for all tasks. Run it to search for its gains."""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from metarl_tf.envs import TankEnv
from metarl_tf.envs.wrapper import sample_tasks


class PIController:
    """Proportional and integral control, whose integral stands still while the heater saturates.

    Args:
        gain: In watts for each kelvin of error.
        integral_time: In seconds.
    """

    def __init__(self, gain: float = 450.0, integral_time: float = 200.0) -> None:
        self.gain = gain
        self.integral_time = integral_time
        self.reset()

    def reset(self) -> None:
        """Start an episode."""
        self.integral: Any = 0.0

    def act(self, observation: np.ndarray) -> np.ndarray:
        """Return the heater's power for one observation, or for each row of a batch."""
        error = observation[..., 1:].astype(np.float64) - observation[..., :1]
        integral = self.integral + error * TankEnv.dt / self.integral_time
        wanted = self.gain * (error + integral)
        power = wanted.clip(0, TankEnv.max_power)
        self.integral = np.where(power == wanted, integral, self.integral)
        return power


def pi_returns(
    tasks: Sequence[Any],
    seeds: Sequence[int],
    controller: PIController | None = None,
    env: TankEnv | None = None,
) -> np.ndarray:
    """Return the controller's return on each task, in the episode that the task's seed starts."""
    controller = controller or PIController()
    env = env or TankEnv()
    batch = env.batched(len(tasks))
    rows = np.arange(len(tasks))
    batch.set_tasks(rows, tasks)
    observations = batch.reset(rows, np.asarray(seeds))
    controller.reset()
    returns = np.zeros(len(tasks))
    for _ in range(env.max_episode_length):
        observations, rewards, *_ = batch.step(rows, controller.act(observations))
        returns += rewards
    return returns


def main(n_tasks: int = 2000) -> None:
    """Print the mean return of each pair of gains, from the best."""
    tasks = sample_tasks(TankEnv(), n_tasks, seed=0)
    grid = itertools.product((300, 375, 450, 525, 600, 750), (100, 150, 200, 250, 300, 400))
    means = {pair: pi_returns(tasks, range(n_tasks), PIController(*pair)).mean() for pair in grid}
    for gain, integral_time in sorted(means, key=means.get, reverse=True):
        print(f'{gain} W/K, {integral_time} s: {means[gain, integral_time]:.0f}')


if __name__ == '__main__':
    main()
