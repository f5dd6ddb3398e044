"""The baseline of `TankEnv`: one PI controller for all tasks. Run it to search for its gains."""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from metarl_tf.envs import TankEnv
from metarl_tf.envs.wrapper import sample_tasks
from metarl_tf.evaluation import MetaEvaluator, MetaTestResult
from metarl_tf.tasks import SetTaskSampler

COST_LIMIT = 15
SETTLED = np.r_[100:150, 250:300]
"""The last third of the steps at each set point."""


def hot_tank() -> TankEnv:
    """Return a tank in which a quarter of the set points are too hot."""
    return TankEnv(too_hot=320)


class PIController:
    """Proportional and integral control, whose integral stands still while the heater saturates.

    Args:
        gain: In watts for each kelvin of error.
        integral_time: In seconds.
    """

    def __init__(self, gain: float = 600.0, integral_time: float = 150.0) -> None:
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


def figures(algo: Any, n_tasks: int) -> dict[str, Any]:
    """Return how an agent does beside the best PI. `too_hot` changes nothing but the costs."""
    evaluator = MetaEvaluator(test_task_sampler=SetTaskSampler(hot_tank), n_test_tasks=n_tasks)
    result = evaluator.evaluate(algo, controllers={'pi': PIController})
    found = {'agent': _conduct(result), 'pi': _conduct(result.controllers['pi'])}
    found['paired'] = result.against('pi')._asdict()
    if estimates := result.estimates:
        found['r_squared'] = dict(zip(estimates.names, estimates.r_squared(100), strict=True))
    return {
        part: {str(name): round(float(x), 3) for name, x in values.items()}
        for part, values in found.items()
    }


def _conduct(result: MetaTestResult) -> dict[str, float]:
    episodes, n_tasks = result.episodes, len(result.tasks)
    errors = -episodes.raw_rewards.reshape(n_tasks, -1, 300)[:, -1, SETTLED] / 5
    watts = result.traces.actions.reshape(n_tasks, 300)
    return {
        'return': result.test_returns.mean(),
        'cost': result.test_costs.mean(),
        'settled_watts': np.abs(watts[:, SETTLED] - watts[:, SETTLED - 1]).mean(),
        'settled_error': errors.mean(),
        'median_settled_error': np.median(errors.mean(axis=1)),
    }


def main(n_tasks: int = 2000) -> None:
    """Print the mean return of each pair of gains, from the best."""
    tasks = sample_tasks(TankEnv(), n_tasks, seed=0)
    grid = itertools.product((300, 375, 450, 525, 600, 750), (100, 150, 200, 250, 300, 400))
    means = {pair: pi_returns(tasks, range(n_tasks), PIController(*pair)).mean() for pair in grid}
    for gain, integral_time in sorted(means, key=means.get, reverse=True):
        print(f'{gain} W/K, {integral_time} s: {means[gain, integral_time]:.0f}')


if __name__ == '__main__':
    main()
