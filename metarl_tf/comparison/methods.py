"""The methods that `compare` can run on a family, and the `train` command that each stands for."""

from collections.abc import Mapping, Sequence
from typing import Any

import gymnasium

from metarl_tf.analysis.scores import BLIND, ORACLE
from metarl_tf.core import checks, spaces
from metarl_tf.envs.task_wrappers import task_numbers
from metarl_tf.envs.wrapper import sample_tasks, spec_of
from metarl_tf.recipes.presets import (
    Method,
    built_in_methods,
    is_meta_learner,
    method_class,
    name_of,
    preset_of,
    read_method,
)
from metarl_tf.recipes.syntax import parse_settings

FEW_STEPS = 200_000
"""With fewer steps than this, the two baselines learn off-policy, if the actions are a Box."""

_ON_POLICY = {BLIND: 'metarl_tf.comparison.blind:BlindPPO', ORACLE: 'rl2-ppo'}
_OFF_POLICY = {BLIND: 'sac', ORACLE: 'rl2-sac'}

_FOR_ALL = {'env', 'max_episode_length', 'n_train_tasks', 'normalize', 'policy'}
_TAKEN = {*_FOR_ALL, 'optimizer_args', 'vary', 'test_vary', 'steps', 'minutes', 'n_tests'}
"""No label is one of these: they start items of `--set`, or are keys beside it in the folder."""


def meta_learners() -> dict[str, Any]:
    """Return the classes of the methods that are given a family of tasks, by their names."""
    return {name: cls for name, cls in built_in_methods().items() if is_meta_learner(cls)}


def read_methods(given: Sequence[str] | Mapping[str, Any] | None) -> list[Method]:
    """Return the methods that `compare` is given, or else all its own."""
    if given is None:
        return [Method(name, name) for name in (*meta_learners(), BLIND, ORACLE)]
    if isinstance(given, Mapping):
        methods = [_labelled(label, algo) for label, algo in given.items()]
    elif isinstance(given, str) or not all(isinstance(text, str) for text in given):
        raise TypeError(
            "methods must be a list of text, such as ['rl2-ppo'], or a dict from labels to names, "
            f'classes or functions; got {given!r}.'
        )
    else:
        methods = [*dict.fromkeys(read_method(text, _ON_POLICY) for text in given)]
    checks.count('The number of methods', len(methods))
    labels = [method.label for method in methods]
    for label, algo, _ in methods:
        if isinstance(algo, str) and ':' not in algo:
            checks.choice('Each method', algo, (*meta_learners(), BLIND, ORACLE))
        if labels.count(label) > 1:
            raise ValueError(f'Two methods have the label {label}. Give each a label of its own.')
        if label in _TAKEN or (label in _ON_POLICY and algo != label):
            raise ValueError(f'{label} has a meaning of its own here, so choose another label.')
    return methods


def fitting(
    methods: Sequence[Method], env: gymnasium.Env, items: Sequence[str], *, are_asked_for: bool
) -> tuple[list[Method], list[str]]:
    """Return the methods that can run on an env, and a sentence on each that is left out."""
    hides_reward = parse_settings(shared_settings(items, methods)).get('observe_reward') is False
    kept = []
    notes = []
    for method in methods:
        reason = _misfit(method, env, hides_reward)
        if not reason:
            kept.append(method)
        elif are_asked_for:
            raise ValueError(f'{method.label} cannot be run: {reason}.')
        else:
            notes.append(f'{method.label} is left out: {reason}.')
    return kept, notes


def train_options(
    methods: Sequence[Method], env: gymnasium.Env, items: Sequence[str], steps: int | None
) -> dict[str, dict[str, Any]]:
    """Return by each label the `algo`, `reveal` and `set`: those items that it takes, and its own.

    An item that starts with a method's name or label, and a dot, is for that method alone.
    """
    is_short = (steps or FEW_STEPS) < FEW_STEPS and spaces.is_float_box(spec_of(env).action_space)
    baselines = _OFF_POLICY if is_short else _ON_POLICY
    options: dict[str, dict[str, Any]] = {}
    unused = set(items)
    for method in methods:
        name = name_of(method.algo)
        algo = baselines.get(name, method.algo)
        known = _shared_keys(algo, is_blind=name == BLIND)
        taken = []
        for item in items:
            owner, setting = _split(item, methods)
            if owner in (name, method.label) or (owner is None and setting.keys() <= known):
                taken.append(item if owner is None else item.partition('.')[2])
                unused.discard(item)
        own = _for_one(method.label, method.items)
        if 'memory' in own and 'memory' not in known:
            raise ValueError(f'{name} has no memory, but got {method.label!r}.')
        taken += method.items
        options[method.label] = {'algo': algo, 'reveal': name == ORACLE, 'set': taken}
    if unused:
        raise ValueError(f'None of {", ".join(options)} takes --set {min(unused)}.')
    return options


def shared_settings(items: Sequence[str], methods: Sequence[Method]) -> list[str]:
    """Return the items that are for no one method."""
    return [item for item in items if _split(item, methods)[0] is None]


def _labelled(label: Any, algo: Any) -> Method:
    if not (isinstance(label, str) and label.strip()):
        raise TypeError(f'The label of a method must be text, but got {label!r}.')
    method = read_method(algo, _ON_POLICY) if isinstance(algo, str) else Method(label, algo)
    return method._replace(label=label)


def _shared_keys(algo: Any, is_blind: bool) -> set[str]:
    """Return the settings that go to a method when they are given for all."""
    known = {*checks.parameters(method_class(algo)), *preset_of(algo), *_FOR_ALL} - {'epochs'}
    if is_meta_learner(method_class(algo)):
        known.add('widen_above')
    if not isinstance(method_class(algo), type):  # A function builds its own policy and wrappers.
        known -= {'policy', 'normalize'}
    if is_blind:  # It has nothing to carry from one episode to the next.
        known -= {'memory', 'episodes_per_trial'}
    if 'episodes_per_step' in known:  # MAML's trials need tens of episodes.
        known.discard('episodes_per_trial')
    return known


def _split(item: str, methods: Sequence[Method]) -> tuple[str | None, dict[str, Any]]:
    """Return the method that an item of `--set` is for, or None for all, and its setting."""
    owner, _, rest = item.partition('.')
    owner = owner.strip()
    if owner not in (*meta_learners(), BLIND, ORACLE, *(method.label for method in methods)):
        return None, parse_settings([item])
    return owner, _for_one(owner, [rest])


def _for_one(owner: str, items: Sequence[str]) -> dict[str, Any]:
    """Return the settings of one method, and refuse those that all must share."""
    settings = parse_settings(items)
    if 'epochs' in settings:
        raise ValueError(f'The budget sets how long a run is, so give {owner} no epochs.')
    if shared := settings.keys() & {'env', 'max_episode_length'}:
        raise ValueError(
            f'Every method meets the same env, so --set {min(shared)} for all, and not for {owner}.'
        )
    return settings


def _misfit(method: Method, env: gymnasium.Env, hides_reward: bool) -> str | None:
    """Return why a method cannot be run on an env, if it cannot."""
    if method.algo not in (BLIND, ORACLE):
        return method_class(method.algo).misfit(spec_of(env), observe_reward=not hides_reward)
    if method.algo == ORACLE:
        try:
            task_numbers(sample_tasks(env, 1, seed=0))
        except TypeError:
            return 'the tasks are not all numbers, so it cannot be told them'
    return None
