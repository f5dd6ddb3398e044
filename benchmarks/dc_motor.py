"""A DC motor of gym-electric-motor beside a PI controller, from the command alone.

    pip install gym-electric-motor
    python -m benchmarks.dc_motor motor --seeds 11 12 13
    python -m benchmarks.dc_motor search  # The controller's gains.

The motor's current must follow a reference. Its resistance and inductance vary from task to task.
"""

import itertools
import json
import subprocess
import sys
from pathlib import Path
from typing import Any

from benchmarks import runs
from metarl_tf.experiment import MetaEvaluator, SetTaskSampler
from metarl_tf.recipes.problem import EnvRecipe

ENV = 'gym_electric_motor:Cont-CC-PermExDc-v0'
VARY = ('env.motor.motor_parameter.r_a=0.008:0.032', 'env.motor.motor_parameter.l_a=2e-5:8e-5')
SET = ('max_episode_length=100', 'env.visualization=()')
STEPS = 200_000

_SPEED, _CURRENT = 0, 2


class PI:
    """Proportional and integral control of the current, with the back EMF fed forward.

    All values are shares of the motor's limits, as the env shows them.
    """

    def __init__(self, gain: float = 1.4, integral_gain: float = 0.06) -> None:
        self.gain = gain
        self.integral_gain = integral_gain

    def reset(self) -> None:
        self.integral = 0.0

    def act(self, observation: tuple[Any, Any]) -> float:
        state, (reference,) = observation
        error = reference - state[_CURRENT]
        voltage = self.gain * error + self.integral + _EMF * state[_SPEED]
        if abs(voltage) < 1:
            self.integral += self.integral_gain * error
        return voltage


_EMF = 0.165 * 400 / 60
"""The flux times the most speed, over the most voltage."""


def search(seed: int, folder: Path) -> dict[str, Any]:
    """Return the mean return of each pair of gains."""
    recipe = EnvRecipe(ENV, VARY, arguments={'visualization': ()}, max_episode_length=100)
    evaluator = MetaEvaluator(test_task_sampler=SetTaskSampler(recipe), n_test_tasks=40, seed=seed)
    grid = itertools.product((1, 1.4, 1.8, 2.4), (0.03, 0.06, 0.12))
    found = evaluator.evaluate_controllers({str(x): lambda x=x: PI(*x) for x in grid})
    return {gains: round(result.test_returns.mean(), 3) for gains, result in found.items()}


def motor(seed: int, folder: Path) -> dict[str, Any]:
    def command(*words: Any) -> str:
        line = [sys.executable, '-m', 'metarl_tf', *map(str, words)]
        return subprocess.run(line, check=True, stdout=subprocess.PIPE, text=True).stdout

    env = [x for flag, items in (('--vary', VARY), ('--set', SET)) for x in _flags(flag, items)]
    run = ['--steps', STEPS, '--seed', seed, '--threads', 1, '--workers', 0, '--out', folder]
    if (folder / 'snapshots').exists():
        command('resume', folder)
    else:
        command('train', 'rl2-ppo', ENV, *env, '--set', 'observe_reward=false', *run)
    pi = ['--controller', 'pi=benchmarks.dc_motor:PI', '--out', folder / 'page']
    found = json.loads(command('evaluate', folder, '--env', ENV, '--tasks', 100, *pi, '--json'))
    theirs = found['controllers']['pi']
    kept = ('difference', 'low', 'high', 'share_won')
    figures = {'return': found['average_return'], 'pi_return': theirs['average_return']}
    return {name: round(x, 4) for name, x in (figures | {x: theirs[x] for x in kept}).items()}


def _flags(flag: str, items: tuple[str, ...]) -> list[str]:
    return [word for item in items for word in (flag, item)]


if __name__ == '__main__':
    runs.main(__doc__, 'dc_motor', {'motor': motor, 'search': search}, lambda f, *rest: f(*rest))
