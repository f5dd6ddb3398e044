"""The methods that `compare` can run on a family, and the `train` command that each stands for."""

from collections.abc import Sequence
from typing import Any

import gymnasium

from metarl_tf.analysis.scores import BLIND, ORACLE
from metarl_tf.core import checks, spaces
from metarl_tf.envs.task_wrappers import task_numbers
from metarl_tf.envs.wrapper import sample_tasks, spec_of
from metarl_tf.recipes.building import takes_memory
from metarl_tf.recipes.presets import built_in_methods, is_meta_learner, method_class, preset_of
from metarl_tf.recipes.syntax import parse_settings

FEW_STEPS = 200_000
"""With fewer steps than this, the two baselines learn off-policy, if the actions are a Box."""

_ON_POLICY = {BLIND: 'metarl_tf.comparison.blind:BlindPPO', ORACLE: 'rl2-ppo'}
_OFF_POLICY = {BLIND: 'sac', ORACLE: 'rl2-sac'}

_FOR_ALL = {'env', 'max_episode_length', 'n_train_tasks', 'normalize', 'policy'}


def meta_learners() -> dict[str, Any]:
    """Return the classes of the methods that are given a family of tasks, by their names."""
    return {name: cls for name, cls in built_in_methods().items() if is_meta_learner(cls)}


def choose_methods(
    names: Sequence[str] | None, env: gymnasium.Env, items: Sequence[str]
) -> tuple[list[str], list[str]]:
    """Return the methods to run, and a sentence on each default one that is left out."""
    learners = meta_learners()
    every = (*learners, BLIND, ORACLE)
    hides_reward = parse_settings(shared_settings(items)).get('observe_reward') is False
    methods = []
    notes = []
    for method in dict.fromkeys(every if names is None else names):
        name, _, memory = str(method).partition(':')
        checks.choice('Each method', name, every)
        if memory and not (name == ORACLE or (name in learners and takes_memory(learners[name]))):
            raise ValueError(f'{name} has no memory, but got {method!r}.')
        reason = _misfit(name, env, hides_reward)
        if not reason:
            methods.append(method)
        elif names is None:
            notes.append(f'{name} is left out: {reason}.')
        else:
            raise ValueError(f'{name} cannot be run: {reason}.')
    checks.count('The number of methods', len(methods))
    return methods, notes


def train_options(
    methods: Sequence[str], env: gymnasium.Env, items: Sequence[str], steps: int | None
) -> dict[str, dict[str, Any]]:
    """Return each method's `algo`, `reveal` and `set`: those items that it takes.

    An item that starts with a method's name and a dot is for that method alone.
    """
    is_short = (steps or FEW_STEPS) < FEW_STEPS and spaces.is_float_box(spec_of(env).action_space)
    baselines = _OFF_POLICY if is_short else _ON_POLICY
    options: dict[str, dict[str, Any]] = {}
    unused = set(items)
    for method in methods:
        name, _, memory = method.partition(':')
        algo = baselines.get(name, name)
        known = {*checks.parameters(method_class(algo)), *preset_of(algo), *_FOR_ALL}
        known.discard('epochs')
        if is_meta_learner(method_class(algo)):
            known.add('widen_above')
        if name == BLIND:  # It has nothing to carry from one episode to the next.
            known -= {'memory', 'episodes_per_trial'}
        if 'episodes_per_step' in known:  # MAML's trials need tens of episodes.
            known.discard('episodes_per_trial')
        taken = []
        for item in items:
            owner, setting = _split(item)
            if owner == name or (owner is None and setting.keys() <= known):
                taken.append(item if owner is None else item.partition('.')[2])
                unused.discard(item)
        if memory:
            taken.append(f'memory={memory}')
        options[method] = {'algo': algo, 'reveal': name == ORACLE, 'set': taken}
    if unused:
        raise ValueError(f'None of {", ".join(methods)} takes --set {min(unused)}.')
    return options


def shared_settings(items: Sequence[str]) -> list[str]:
    """Return the items that are for no one method."""
    return [item for item in items if _split(item)[0] is None]


def _split(item: str) -> tuple[str | None, dict[str, Any]]:
    """Return the method that an item of `--set` is for, or None for all, and its setting."""
    owner, _, rest = item.partition('.')
    owner = owner.strip()
    if owner not in (*meta_learners(), BLIND, ORACLE):
        return None, parse_settings([item])
    setting = parse_settings([rest])
    if 'epochs' in setting:
        raise ValueError(f'The budget sets how long a run is, so leave out --set {item}.')
    if setting.keys() & {'env', 'max_episode_length'}:
        raise ValueError(f'Every method meets the same env, so leave {owner} out of --set {item}.')
    return owner, setting


def _misfit(name: str, env: gymnasium.Env, hides_reward: bool) -> str | None:
    """Return why a method cannot be run on an env, if it cannot."""
    if cls := meta_learners().get(name):
        return cls.misfit(spec_of(env), observe_reward=not hides_reward)
    if name == ORACLE:
        try:
            task_numbers(sample_tasks(env, 1, seed=0))
        except TypeError:
            return 'the tasks are not all numbers, so it cannot be told them'
    return None
