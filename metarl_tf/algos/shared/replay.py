"""What the algorithms that learn from a replay buffer share."""

import collections
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from dowel import tabular

from metarl_tf.core.batches import EpisodeBatch
from metarl_tf.core.contracts import TrainerServices
from metarl_tf.core.room import check_room
from metarl_tf.core.runtime import explain_exhaustion
from metarl_tf.networks.settings import fingerprint, layers_in, suits_xla
from metarl_tf.ops.loops import CompiledSteps, Scalars
from metarl_tf.replay_buffer.path_buffer import BOOKKEEPING_BYTES, PathBuffer
from metarl_tf.replay_buffer.transitions import Renormalizer
from metarl_tf.sampler import Sampler
from metarl_tf.saving import trainable_variables
from metarl_tf.saving.chunks import Arrays

MAX_CALL_BYTES = 2**27
"""Updates whose minibatches would take more than this are spread over several calls."""

_STEPS = 'GradientSteps'
_ADVICE = 'Try a lower learning rate, or normalize() for large observations or rewards.'


class Updates:
    """Runs an algorithm's gradient steps, many to a compiled call, and keeps their means.

    Args:
        step: Takes one step on a minibatch, and returns scalars named 'Part/Name', as `named`
            gives them. A part that skips the step returns zeros, `Part/GradientSteps` included.
        models: All the models that it trains.
    """

    def __init__(self, step: Callable[[Arrays], Scalars], models: Sequence[Any]) -> None:
        self._models = models
        self._layers = layers_in(*models)
        self._compiled_for = 0
        self.steps = CompiledSteps(step, suits_xla(self._layers))
        self._totals: dict[str, float] = collections.defaultdict(float)

    def run(self, n_steps: int, step_bytes: int, draw: Callable[[int], Arrays]) -> None:
        """Take steps on what `draw(K)` returns: [K, ...], of about `step_bytes` a minibatch."""
        if not self._totals:  # These are an epoch's first steps.
            self._recompile_if_layers_changed()
        n_calls = math.ceil(n_steps * step_bytes / MAX_CALL_BYTES)
        per_call = math.ceil(n_steps / n_calls)
        for done in range(0, n_steps, per_call):
            with explain_exhaustion('the size of a minibatch'):
                totals = self.steps(draw(min(per_call, n_steps - done)))
            for name, total in totals.items():
                self._totals[name] += total
            self._check_finite(totals)

    def log(self) -> dict[str, float]:
        """Record and return the means since the last call, unless the weights are ruined."""
        for model in self._models:
            if not all(np.isfinite(v.numpy()).all() for v in trainable_variables(model)):
                raise FloatingPointError(
                    f'The last gradient step of this epoch left {type(model).__name__} with '
                    f'weights that are not finite. {_ADVICE}'
                )
        means = {}
        for name, total in sorted(self._totals.items()):
            if steps := self._steps_of_part(name):
                means[name] = steps if name.endswith(_STEPS) else total / steps
                tabular.record(name, means[name])
        self._totals.clear()
        return means

    def _recompile_if_layers_changed(self) -> None:
        key = fingerprint(self._layers)
        if key != self._compiled_for:
            self.steps.compiled = {}
            self._compiled_for = key

    def _check_finite(self, latest: dict[str, float]) -> None:
        faults = [name for name in latest if not math.isfinite(self._totals[name])]
        if faults:
            # The critics' loss is named if it can be, since the other faults follow from it.
            name = min(faults, key=lambda n: (not n.startswith('QFunction/Loss'), n))
            steps = self._steps_of_part(name)
            self._totals.clear()
            raise FloatingPointError(
                f'The {name.replace("/Loss", " loss")} is {latest[name]}, at gradient '
                f'step {steps} of this epoch. {_ADVICE}'
            )

    def _steps_of_part(self, name: str) -> int:
        """Return the gradient steps since the last `log` of the part that a scalar belongs to."""
        return int(self._totals[f'{name.partition("/")[0]}/{_STEPS}'])


def by_update(rows: Arrays, n_updates: int) -> Arrays:
    """Return [K x N, ...] rows as the minibatches of K updates: [K, N, ...]."""
    return {name: x.reshape(n_updates, -1, *x.shape[1:]) for name, x in rows.items()}


def named(part: str, scalars: Scalars) -> Scalars:
    """Return the scalars of one part's gradient step as 'Part/Name', with a count of 1 step."""
    return {f'{part}/{name}': value for name, value in (scalars | {_STEPS: 1.0}).items()}


class Feed(Renormalizer):
    """Samples an env for a replay buffer, and refuses wrappers whose work a replay would lose."""

    def __init__(self, sampler: Sampler) -> None:
        live = sampler.probe()
        super().__init__(sampler.env_spec, live.pipeline)
        self._scales_rewards = live.pipeline.reward_normalizer is not None
        if live.pipeline.observation_normalizer is not None and live.interfering_wrapper:
            raise ValueError(_put_inside(live.interfering_wrapper, 'observations or actions'))

    def check_room(self, buffer: PathBuffer, n_steps: int, more_bytes: int = 0) -> None:
        """Refuse to add steps, each with `more_bytes` in other columns, that would not fit."""
        check_room(
            min(n_steps, buffer.capacity - len(buffer)),
            self.transition_bytes + BOOKKEEPING_BYTES + more_bytes,
            "Lower the buffer's capacity_in_transitions, or train for fewer steps.",
        )

    def obtain(self, trainer: TrainerServices, *args: Any, **kwargs: Any) -> EpisodeBatch:
        """Return what `trainer.obtain_episodes` does for the present epoch."""
        scale_before = self.reward_scale
        batch = trainer.obtain_episodes(trainer.step_itr, *args, **kwargs)
        # Before `normalize` has measured any rewards, it scales them by the new factor, or by 0.
        scales = scale_before, self.reward_scale, 0
        matches = (np.allclose(batch.rewards, scale * batch.raw_rewards) for scale in scales)
        if self._scales_rewards and not any(matches):
            raise ValueError(_put_inside('A wrapper', 'rewards'))
        return batch


def _put_inside(wrapper: str, what: str) -> str:
    return (
        f'{wrapper} changes {what} outside normalize. A replay buffer keeps what came from beneath '
        'normalize, so that change would be lost. Put the wrapper inside normalize.'
    )
