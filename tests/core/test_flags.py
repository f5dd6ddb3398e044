"""A flag is true or false, wherever the library takes one."""

import inspect

import numpy as np
import pytest

from metarl_tf import analysis, compat, wrap_experiment
from metarl_tf.algos import DIAYN
from metarl_tf.core import checks
from metarl_tf.envs import PointEnv
from metarl_tf.tasks.samplers import TaskSampler


def public_callables():
    exported = compat.core_names() | {name: getattr(analysis, name) for name in analysis.__all__}
    del exported['Preset']  # It is a declaration, and no user's input.
    methods = [TaskSampler.sample, DIAYN.skill_goals, DIAYN.skill_tasks]
    return [x for x in exported.values() if inspect.isclass(x) or inspect.isfunction(x)] + methods


def refusal_of(target, flag):
    """Return the error of a call in which a flag is 'no', and all that is required is False."""
    required = [name for name, p in checks.parameters(target).items() if p.default is p.empty]
    try:
        target(**dict.fromkeys(required, False) | {flag: 'no'})
    except Exception as error:
        return str(error)
    return ''


def test_every_flag_of_an_exported_class_or_function_refuses_text():
    flags = [
        (target, name)
        for target in public_callables()
        for name, parameter in checks.parameters(target).items()
        if parameter.annotation in (bool, bool | None)
    ]
    missed = [pair for pair in flags if f'{pair[1]} must be True or False' not in refusal_of(*pair)]
    assert not missed, 'Give these @checks.with_flags.'
    assert len(flags) > 100


def test_a_launchers_flags_refuse_text():
    with pytest.raises(TypeError, match='use_existing_dir'):
        wrap_experiment(lambda ctxt: None, use_existing_dir='no')()


def test_a_flag_is_checked_in_its_place_too_and_may_be_one_or_zero():
    with pytest.raises(TypeError, match='never_done'):
        PointEnv((0, 0), 0.0, 'no')
    assert [checks.flag('x', x) for x in (1, 0, np.True_, False)] == [True, False, True, False]
    for value in (2, None, 0.5, 'false'):
        with pytest.raises(TypeError, match='x must be True or False'):
            checks.flag('x', value)
