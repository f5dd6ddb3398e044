"""Whether a run would gain from sampling on all of the machine's cores, with the same result."""

import time
from typing import Any

from metarl_tf import seeding
from metarl_tf.actors.frozen import FrozenPolicy
from metarl_tf.core.engines import LocalEngine
from metarl_tf.envs.batch.anatomy import Anatomy
from metarl_tf.envs.probing import Prober, differ, held_still
from metarl_tf.envs.stability import simulations_of
from metarl_tf.envs.wrapper import find_attribute, has_tasks, sample_tasks
from metarl_tf.experiment import Budget
from metarl_tf.recipes.problem import EnvRecipe
from metarl_tf.saving import pickling

_TIMES_THE_UPDATE = 1.5
"""An env's step must cost this many times what the updates cost for it."""

_LEAST_SECONDS = 20.0
"""A run that spends less in its env would not make up for starting the workers."""

_PROBED_STEPS, _PROBED_SECONDS = 100, 0.5


def gains_from_workers(
    recipe: EnvRecipe, algo: Any, length: int | Budget, batch_size: int | None
) -> bool:
    """Return whether the env's steps would take most of a long run, and workers can share them."""
    is_single = 1 in (algo.n_envs, getattr(algo, 'trials_at_once', None))
    if LocalEngine().capacity == 1 or is_single:
        return False
    # The module of a user's method may have registered the env's id, and no worker imports it.
    names_no_module = isinstance(recipe.name, str) and ':' not in recipe.name
    if names_no_module and not type(algo).__module__.startswith('metarl_tf.'):
        return False
    seconds = _seconds_a_step(recipe)
    if seconds is None or seconds < _TIMES_THE_UPDATE * algo.preset.update_seconds:
        return False
    if not isinstance(length, Budget):
        epoch_steps = algo.epoch_steps(batch_size) or batch_size or _trials_steps(algo)
        total = seconds * length * epoch_steps
    else:
        total = seconds * length.steps if length.steps else 60 * (length.minutes or 0)
    # A policy with parts of the user's may round otherwise in a worker.
    return total > _LEAST_SECONDS and FrozenPolicy.of(algo.policy).describe() is not None


def _trials_steps(algo: Any) -> int:
    episodes = (algo.n_envs or 1) * getattr(algo, 'episodes_per_trial', 1)
    return episodes * (algo.policy.env_spec.max_episode_length or 1)


def _seconds_a_step(recipe: EnvRecipe) -> float | None:
    """Time the env. Return None if it is to stay in this process."""
    with seeding.seeded_globals(0), recipe() as env:
        anatomy = Anatomy(env)
        is_arrays = anatomy.is_native and not simulations_of(env)
        if is_arrays or anatomy.max_live_copies == 1 or env.render_mode:
            return None
        try:
            pickling.dumps(recipe)
            if has_tasks(env):
                find_attribute(env, 'set_task')(*sample_tasks(env, 1, seed=0))
            prober = Prober(env, _PROBED_STEPS)
            with held_still(env):
                first = prober.play(1, deadline=time.monotonic() + _PROBED_SECONDS)
            with held_still(env):
                start = time.perf_counter()
                again = prober.play(1, len(first.rewards))
                seconds = time.perf_counter() - start
        except Exception:  # Sampling will meet the same error, and say where it arose.
            return None
    # A robot does not repeat itself.
    return None if differ(first, again) else seconds / len(first.rewards)
