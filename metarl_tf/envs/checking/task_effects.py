"""Finding out whether a family's tasks, and each varied attribute alone, make a difference."""

import collections
import contextlib
import re
import time
from collections.abc import Callable, Iterable, Iterator
from typing import Any, Literal, NoReturn

import gymnasium
import numpy as np

from metarl_tf.core.specs import layers
from metarl_tf.envs.probing import Prober, differ
from metarl_tf.envs.task_wrappers import RevealTask
from metarl_tf.envs.vary.arguments import Rebuilt
from metarl_tf.envs.vary.attributes import Attribute
from metarl_tf.envs.vary.variation import Variation
from metarl_tf.envs.vary.wrapper import VaryAttributes
from metarl_tf.envs.wrapper import find_attribute
from metarl_tf.saving import pickling

_N_SEEDS = 12
_MOST_SECONDS = 4.0
_STEPS = 100
_GOAL_FIELDS = re.compile(r'(body|geom|site)_(pos|quat|size)|.*_user|numeric_data')
"""The fields of a MuJoCo model that may mark a goal. The others act through the physics."""


def task_effect(
    prober: Prober, tasks: list[Any], briefly: bool = False
) -> Literal['some', 'undone', 'none', 'unknown']:
    """Play some tasks from the same seeds, and say what difference they made.

    Returns:
        'some'; 'undone' if they make one only when they are set after reset; 'none'; or 'unknown'
        if they made none, but may do so through a sparse reward that random actions never reach.
    """
    set_task = find_attribute(prober.env, 'set_task')
    deadline = time.monotonic() + _MOST_SECONDS
    rewards: collections.Counter[float] = collections.Counter()
    for seed in range(1 if briefly else _N_SEEDS):
        episodes = []
        for task in tasks:
            set_task(task)
            episodes.append(prober.play(seed, _STEPS))
            if differ(episodes[0], episodes[-1]):
                return 'some'
        if any(differ(episodes[0], prober.play(seed, _STEPS, late_task=task)) for task in tasks):
            return 'undone'
        rewards.update(episodes[0].rewards)
        if time.monotonic() > deadline:
            break
    # A reward is sparse if half of the steps, or more, pay the same.
    is_sparse = 2 * max(rewards.values()) >= rewards.total()
    return 'unknown' if is_sparse else 'none'


def is_idle(prober: Prober, tasks: list[Any], variation: Variation, values: Iterable[Any]) -> bool:
    """Return whether some values of one attribute all give the same episodes.

    They are tried at length in the first task, and briefly in each of the others, since another
    attribute's value may decide whether this one matters.
    """
    for i, task in enumerate(tasks):
        variants = [{**task, variation.attribute.path: value} for value in values]
        effect = task_effect(prober, variants, briefly=i > 0)
        if effect in ('some', 'undone'):
            return False
        if effect == 'unknown' and _is_used(prober, variants, variation):
            return False
    return True


def reads_its_task(
    prober: Prober, tasks: list[Any], after_playing: Callable[[], None] = lambda: None
) -> bool:
    """Return whether playing uses an attribute of the bare env that differs between tasks."""
    bare = prober.env.unwrapped
    states = collections.defaultdict(set)
    for task in tasks:
        find_attribute(prober.env, 'set_task')(task)
        prober.play(0, _STEPS)
        after_playing()
        for name, value in vars(bare).items():
            with contextlib.suppress(Exception):  # What does not pickle is not compared.
                states[name].add(pickling.dumps(value, {id(bare): 'env'}))
    differing = [name for name, values in states.items() if len(values) > 1]
    if any(callable(vars(bare)[name]) for name in differing):  # A task may be a reward function.
        return True
    return any(_trips(prober, Attribute(prober.env, name)) for name in differing)


@contextlib.contextmanager
def task_hidden(env: gymnasium.Env, task: Any) -> Iterator[None]:
    """Have `RevealTask` show zeros for a while, and afterwards set the env to `task`.

    Tasks that are shown in the observation would always seem to make a difference.
    """
    with contextlib.ExitStack() as stack:
        stack.callback(find_attribute(env, 'set_task'), task)
        for layer in layers(env):
            if isinstance(layer, RevealTask):
                stack.callback(setattr, layer, 'encode', layer.encode)
                layer.encode = lambda task, width=layer.width: np.zeros(width)
        yield


def _is_used(prober: Prober, tasks: list[Any], variation: Variation) -> bool:
    """Return whether playing uses a varied attribute, or a value that is derived from it."""
    env, attribute = prober.env, variation.attribute
    if variation.gap:
        return False
    if isinstance(attribute.owner(env), Rebuilt):  # Its constructor has taken it.
        return True
    if variation.edit:
        return bool(_GOAL_FIELDS.fullmatch(variation.edit.field))
    # With the attribute itself made equal, what still differs was worked out from it by set_task.
    value = attribute.read(env)
    if reads_its_task(prober, tasks, after_playing=lambda: attribute.write(env, value)):
        return True
    return _trips(prober, attribute)


def _trips(prober: Prober, attribute: Attribute) -> bool:
    """Return whether an episode fails when a tripwire stands in an attribute's place."""
    env = prober.env
    with contextlib.ExitStack() as stack:
        for layer in layers(env):
            if isinstance(layer, VaryAttributes):
                stack.enter_context(layer.paused())

        def lay_tripwire() -> None:
            stack.enter_context(attribute.replaced(env, _Tripwire()))

        try:
            lay_tripwire()
            prober.play(0, _STEPS, midway=lay_tripwire)  # Again, in case reset overwrites it.
        except Exception:  # Each use of the tripwire fails in its own way.
            return True
    return False


class _Tripwire:
    """A value that can be passed around, but that raises as soon as anything is done with it."""

    def _trip(self, *others: Any) -> NoReturn:
        raise TypeError('The attribute is used.')

    # Arithmetic, ordering, indexing and the rest fail on any plain object.
    __eq__ = __bool__ = __hash__ = _trip
