"""Plants from control engineering, whose tasks differ in their dynamics and not in their goal."""

import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import scipy  # It loads `special` at first use.

from metarl_tf import seeding
from metarl_tf.core import checks, spaces
from metarl_tf.core.infos import Infos
from metarl_tf.envs.batch.arrays import TimedArrayEnv, task_values


class MotorsEnv(TimedArrayEnv):
    """A linear plant whose motors are wired to its axes in a hidden order and sense.

    It observes its position, and moves by 0.1 x wiring x action, with actions in [-1, 1]. The
    reward is minus its distance from the origin. A task is `{'wiring': [axes, motors]}`, a signed
    permutation matrix. Until `set_task` is called, the wiring is the identity.

    Args:
        n_motors: The number of motors, and of axes.
        senses: Each motor's entry in the wiring is drawn from these. `(1,)` reverses no motor.
        start_range: Each coordinate of an episode's start is drawn uniformly from this range.
        max_episode_length: The time limit.
    """

    batch_parameters = ('wiring', 'start_range')
    batch_variables = ('position',)

    def __init__(
        self,
        n_motors: int = 4,
        *,
        senses: Sequence[float] = (-1, 1),
        start_range: tuple[float, float] = (-1, 1),
        max_episode_length: int | None = 30,
    ) -> None:
        super().__init__(max_episode_length)
        self.n_motors = checks.count('n_motors', n_motors, maximum=100)
        if np.ndim(senses) != 1 or not len(senses):
            raise TypeError(f'senses must be a list of numbers, but got {senses!r}.')
        self.senses = tuple(checks.number('Each of senses', sense) for sense in senses)
        self.start_range = checks.interval('start_range', start_range)
        self.observation_space = spaces.Box(-math.inf, math.inf, (n_motors,))
        self.action_space = spaces.Box(-1, 1, (n_motors,))
        self.wiring = np.eye(n_motors)
        self.position = np.zeros(n_motors)

    def sample_tasks(self, num_tasks: int) -> list[dict[str, np.ndarray]]:
        """Draw tasks."""
        senses = self.np_random.choice(self.senses, (num_tasks, self.n_motors))
        return [{'wiring': self.np_random.permutation(np.diag(row))} for row in senses]

    def set_task(self, task: dict[str, Any]) -> None:
        """Switch to a task. Its wiring may be any square matrix."""
        self._set_task(task)

    def _read_tasks(self, tasks: Sequence[Any]) -> dict[str, np.ndarray]:
        return {'wiring': task_values(tasks, 'wiring', (self.n_motors, self.n_motors))}

    def _start(self, seeds: Any, generators: Iterable[np.random.Generator]) -> np.ndarray:
        keys = self.np_random.integers(2**63) if seeds is None else seeds
        starts = [_draw(self.start_range, keys, axis) for axis in range(self.n_motors)]
        self.position = np.stack(starts, axis=-1)
        return self.position.astype(np.float32)

    def _advance(self, actions: np.ndarray) -> tuple[np.ndarray, Any, Any, Infos]:
        drives = actions.astype(np.float64).clip(-1, 1)
        self.position = self.position + 0.1 * (self.wiring * drives[..., None, :]).sum(axis=-1)
        distance = np.sqrt(np.square(self.position).sum(axis=-1))
        return self.position.astype(np.float32), -distance, np.zeros_like(distance, bool), {}


class TankEnv(TimedArrayEnv):
    """A heated tank whose temperature must follow a set point, in kelvin, watts and seconds.

    It observes (measured temperature, set point), and the action is the heater's power. The heat
    follows that power, and the sensor follows the temperature T, each with a first-order lag:

        dT/dt = (gain x heat + inlet - T) / tau

    An episode starts at the inlet's temperature with the heater cold, and its set point is drawn
    again at step 150. The reward is -5 |T - set point|, and `info['cost']` is 1 above `too_hot`.

    A task is `{'gain': ..., 'tau': ..., 'lag': ..., 'inlet': ...}`, each uniform in its range.
    Until `set_task` is called, each is in the middle of its range.

    Args:
        gain_range: How much a watt warms the settled tank, in K/W.
        tau_range: The tank's time constant.
        lag_range: The time constant of the heater, and of the sensor.
        inlet_range: The temperature of what flows in.
        set_point_range: Each set point is drawn uniformly from this range.
        sensor_noise: The standard deviation of a measurement.
        too_hot: The temperature above which a step has a cost.
        max_episode_length: The time limit.

    Attributes:
        dt: The seconds that a step takes.
        max_power: The most that the heater takes.
    """

    dt = 5.0
    max_power = 10_000.0
    batch_parameters = (
        'gain',
        'tau',
        'lag',
        'inlet',
        'set_point_range',
        'sensor_noise',
        'too_hot',
        'dt',
    )
    batch_variables = ('heat', 'temperature', 'sensed', 'set_point', '_key', '_steps')
    gain: Any
    tau: Any
    lag: Any
    inlet: Any

    def __init__(
        self,
        *,
        gain_range: tuple[float, float] = (0.005, 0.02),
        tau_range: tuple[float, float] = (100, 400),
        lag_range: tuple[float, float] = (5, 30),
        inlet_range: tuple[float, float] = (283, 298),
        set_point_range: tuple[float, float] = (305, 325),
        sensor_noise: float = 0.05,
        too_hot: float = 330.0,
        max_episode_length: int | None = 300,
    ) -> None:
        super().__init__(max_episode_length)
        self.gain_range = checks.interval('gain_range', gain_range, 0)
        self.tau_range = checks.interval('tau_range', tau_range, 0)
        self.lag_range = checks.interval('lag_range', lag_range, 0)
        self.inlet_range = checks.interval('inlet_range', inlet_range, 0)
        self.set_point_range = checks.interval('set_point_range', set_point_range, 0)
        self.sensor_noise = checks.number('sensor_noise', sensor_noise, 0)
        self.too_hot = checks.number('too_hot', too_hot, 0)
        self.observation_space = spaces.Box(-math.inf, math.inf, (2,))
        self.action_space = spaces.Box(0, self.max_power, (1,))
        self.set_task({name: np.mean(bounds) for name, bounds in self._task_ranges().items()})
        self._start(0, ())

    def sample_tasks(self, num_tasks: int) -> list[dict[str, float]]:
        """Draw tasks."""
        ranges = self._task_ranges()
        return [
            {name: self.np_random.uniform(*bounds) for name, bounds in ranges.items()}
            for _ in range(num_tasks)
        ]

    def set_task(self, task: dict[str, Any]) -> None:
        """Switch to a task."""
        self._set_task(task)

    def _task_ranges(self) -> dict[str, tuple[float, float]]:
        return {
            'gain': self.gain_range,
            'tau': self.tau_range,
            'lag': self.lag_range,
            'inlet': self.inlet_range,
        }

    def _read_tasks(self, tasks: Sequence[Any]) -> dict[str, np.ndarray]:
        parameters = {name: task_values(tasks, name, ()) for name in self._task_ranges()}
        for name, values in parameters.items():
            if (values < 0).any():
                raise ValueError(f'{name} must be at least 0, but got {values.min()}.')
        return parameters

    def _start(self, seeds: Any, generators: Iterable[np.random.Generator]) -> np.ndarray:
        self._key = self.np_random.integers(2**63) if seeds is None else seeds
        self._steps: Any = np.zeros(np.shape(seeds), np.int64)
        self.heat: Any = np.zeros(np.shape(seeds))
        self.temperature: Any = np.array(self.inlet, np.float64)
        self.sensed: Any = np.array(self.inlet, np.float64)
        self.set_point = _draw(self.set_point_range, self._key, 0)
        return self._observe()

    def _advance(self, actions: np.ndarray) -> tuple[np.ndarray, Any, Any, Infos]:
        power = actions[..., 0].astype(np.float64).clip(0, self.max_power)
        self.heat = self._follow(self.heat, power, self.lag)
        settled = self.gain * self.heat + self.inlet
        self.temperature = self._follow(self.temperature, settled, self.tau)
        self.sensed = self._follow(self.sensed, self.temperature, self.lag)
        rewards = -5 * np.abs(self.temperature - self.set_point)
        too_hot = self.temperature > self.too_hot

        self._steps = self._steps + 1
        if (is_due := self._steps == 150).any():
            second = _draw(self.set_point_range, self._key, 1)
            self.set_point = np.where(is_due, second, self.set_point)
        info = {'cost': too_hot.astype(np.float64)}
        return self._observe(), rewards, np.zeros_like(too_hot), info

    def _follow(self, value: Any, target: Any, time_constant: Any) -> Any:
        """Take Euler's step of a first-order lag. One that is faster than a step is immediate."""
        return value + (target - value) * self.dt / np.maximum(time_constant, self.dt)

    def _observe(self) -> np.ndarray:
        share = seeding.uniform(self._key, 2 + self._steps)  # Draws 0 and 1 are the set points.
        noise = self.sensor_noise * scipy.special.ndtri(np.maximum(share, 2.0**-54))
        return np.stack([self.sensed + noise, self.set_point], axis=-1).astype(np.float32)


def _draw(bounds: Any, keys: Any, counter: int) -> np.ndarray:
    """Return a number between the bounds for each key, as a function of the key and the counter."""
    low, high = np.moveaxis(np.asarray(bounds), -1, 0)
    return low + (high - low) * seeding.uniform(keys, counter)
