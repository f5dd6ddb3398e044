"""MuJoCo simulations side by side, each with its own `MjData` and perhaps its own `MjModel`."""

import copy
import sys
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from metarl_tf.core import infos
from metarl_tf.core.contracts import BatchStep
from metarl_tf.envs.batch.arrays import ArrayBatch, ArrayEnv
from metarl_tf.envs.stability import UnstableError, check_simulation

_EULER = 0  # mjtIntegrator.mjINT_EULER


class MujocoBatch(ArrayBatch):
    """Implements `EnvBatch` for an `ArrayEnv` with a parameter `model` and a variable `data`."""

    _single: Any
    _twin: Any

    def __init__(self, env: Any, n: int) -> None:
        super().__init__(env, n)
        self._twin.data = infos.objects([copy.copy(env.data) for _ in range(n)])

    @property
    def simulations(self) -> np.ndarray:
        """Each row's `MjData`."""
        return self._twin.data

    def fits(self, env: Any) -> bool:
        """Return whether `load` can take an env: its model must have the same sizes."""
        return super().fits(env) and _sizes(env.model) == _sizes(self._single.model)

    def step(self, rows: np.ndarray, actions: np.ndarray) -> BatchStep:
        """Take a step in each row."""
        try:
            return super().step(rows, actions)
        except UnstableError as error:
            error.row = int(rows[error.row])  # `simulate` counts only the rows that it steps.
            raise

    def _row(self, env: ArrayEnv, name: str) -> np.ndarray:
        is_object = name in ('model', 'data')
        return infos.objects([getattr(env, name)]) if is_object else super()._row(env, name)


def restart(env: Any, generators: Iterable[np.random.Generator]) -> Iterator[tuple[Any, Any]]:
    """Reset each simulation, and yield its data and generator for the caller to add noise."""
    mujoco = sys.modules['mujoco']
    for model, data, rng in zip(_each(env.model), _each(env.data), generators, strict=True):
        mujoco.mj_resetData(model, data)
        yield data, rng
        mujoco.mj_forward(model, data)


def restart_near_rest(env: Any, generators: Iterable[np.random.Generator]) -> None:
    """Start each simulation as Gymnasium starts its cheetah and its ant."""
    for data, rng in restart(env, generators):
        data.qpos += rng.uniform(-0.1, 0.1, len(data.qpos))
        data.qvel += 0.1 * rng.standard_normal(len(data.qvel))


def simulate(env: Any, controls: np.ndarray, n_steps: int) -> np.ndarray:
    """Apply [..., U] controls for some steps of the physics, and return the [...] seconds taken."""
    mujoco = sys.modules['mujoco']
    seconds = []
    rows = controls.reshape(-1, controls.shape[-1])
    for row, (model, data) in enumerate(zip(_each(env.model), _each(env.data), strict=True)):
        data.ctrl[:] = rows[row]
        options = model.opt
        start = data.time
        mujoco.mj_step(model, data, n_steps)
        # A shortcut, since the clock is quicker to read than the warnings. Under Euler's method,
        # MuJoCo catches every blow-up and resets the clock, which shows unless the clock was at 0.
        if not (options.integrator == _EULER and 0 < start < data.time):
            check_simulation(data, row)
        seconds.append(n_steps * options.timestep)
    return np.array(seconds).reshape(controls.shape[:-1])


def read(env: Any, name: str) -> np.ndarray:
    """Return a copy of a field of each simulation's data, such as `qpos`."""
    if isinstance(env.data, np.ndarray):
        return np.array([getattr(data, name) for data in env.data])
    return getattr(env.data, name).copy()


def contact_forces(env: Any) -> np.ndarray:
    """Return the outside forces on all bodies, flat. MuJoCo works them out only when asked."""
    for model, data in zip(_each(env.model), _each(env.data), strict=True):
        sys.modules['mujoco'].mj_rnePostConstraint(model, data)
    forces = read(env, 'cfrc_ext')
    return forces.reshape(*forces.shape[:-2], -1)


def _each(value: Any) -> Iterable[Any]:
    return value if isinstance(value, np.ndarray) else (value,)


def _sizes(model: Any) -> list[int]:
    return [model.nbuffer, model.nq, model.nv, model.nu, model.na, model.nbody, model.ngeom]
