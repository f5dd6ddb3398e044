"""A refusal is known by its type and its fields, and never by its text."""

import pickle

import pytest

from metarl_tf.core import checks
from metarl_tf.recipes.problem import EnvRecipe


@pytest.mark.parametrize(('value', 'kind'), [('3', TypeError), (0, ValueError)])
def test_a_refused_argument_keeps_its_name_on_the_way_from_a_worker(value, kind):
    with pytest.raises(kind, match=r'^n_envs must be') as refusal:
        checks.count('n_envs', value)
    received = pickle.loads(pickle.dumps(refusal.value))
    assert (received.name, str(received)) == ('n_envs', str(refusal.value))


def test_an_env_is_asked_whether_it_can_be_drawn():
    assert EnvRecipe('Pendulum-v1').takes('render_mode')
    assert EnvRecipe(lambda **kwargs: None).takes('render_mode')
    assert not EnvRecipe(lambda size=1: None).takes('render_mode')
