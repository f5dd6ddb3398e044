"""Runs and Keras files of format 2 whose weights today's networks would read otherwise."""

import shutil
from pathlib import Path

import keras
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from metarl_tf import TFTrainer, load_agent, load_policy
from metarl_tf.core.earlier_pictures import earlier_space
from metarl_tf.core.pictures import height_axis, is_picture
from metarl_tf.core.spaces import Box
from metarl_tf.experiment import SnapshotConfig, SnapshotError, migrations
from metarl_tf.policies import MLPPolicy
from tests.stored_runs.screens import SHAPES, Screen, actions_of, build, outputs_of
from tests.toys import progress

pytestmark = [
    pytest.mark.usefixtures('eager'),
    pytest.mark.filterwarnings('ignore:normalize_obs=True makes floats'),
]

STORED = Path(__file__).parents[1] / 'stored_runs' / 'pictures'
GRID, STACK, CRITIC = RUNS = 'rl2_ppo-grid', 'rl2_ppo-stack', 'rl2_sac-vector'


def assert_computes_as_stored(model, name):
    np.testing.assert_allclose(
        outputs_of(model), np.loadtxt(STORED / name / 'outputs.txt'), atol=1e-5
    )


def network_of(algo):
    return getattr(algo, 'qf', algo.policy)


def restored(folder):
    trainer = TFTrainer(folder, show_progress=False)
    trainer.restore(folder)
    return trainer


@pytest.mark.parametrize('name', RUNS)
def test_the_agent_acts_as_it_did(name):
    agent, env = load_agent(STORED / name, deterministic=True), Screen(SHAPES[name.split('-')[1]])
    expected = np.loadtxt(STORED / name / 'actions.txt')
    np.testing.assert_allclose(actions_of(agent, env), expected, atol=1e-5)


@pytest.mark.parametrize('name', [GRID, STACK])
def test_the_policy_computes_what_it_did(name):
    assert_computes_as_stored(load_policy(STORED / name), name)


@pytest.mark.parametrize('name', RUNS)
def test_a_keras_file_computes_what_it_did_and_can_be_saved_again(name):
    keras.saving.load_model(STORED / name / 'model.keras').save('again.keras')
    assert_computes_as_stored(keras.saving.load_model('again.keras'), name)


@pytest.mark.parametrize('name', RUNS)
def test_a_restored_run_goes_on_and_keeps_its_networks_in_the_present_format(name):
    shutil.copytree(STORED / name, 'run')
    trainer = restored('run')
    assert_computes_as_stored(network_of(trainer.algo), name)
    trainer.resume(2)
    assert len(progress('run')) == 2
    again = network_of(restored('run').algo)
    np.testing.assert_array_equal(outputs_of(again), outputs_of(network_of(trainer.algo)))


@pytest.mark.parametrize('name', [GRID, CRITIC])
def test_a_warm_start_gives_new_networks_the_stored_ones_arithmetic(name):
    algo = build(name)
    TFTrainer().setup(algo, warm_start=STORED / name)
    assert_computes_as_stored(network_of(algo), name)


def resume_in_place(name, algo):
    shutil.copytree(STORED / name, 'run', dirs_exist_ok=True)
    trainer = TFTrainer(SnapshotConfig('run', resume=True), show_progress=False)
    trainer.setup(algo)
    trainer.train(1)


@pytest.mark.parametrize('name', [GRID, CRITIC])
def test_so_does_resuming_in_place(name):
    resume_in_place(name, algo := build(name))
    assert_computes_as_stored(network_of(algo), name)


def test_a_stack_that_was_a_vector_resumes_in_place_with_the_settings_that_the_refusal_names():
    with pytest.raises(SnapshotError, match=r'policy\.trunk was None.*normalize_obs was True'):
        resume_in_place(STACK, build(STACK))
    algo = build(
        STACK, {'trunk': None, 'use_changes': True}, normalize_args={'normalize_obs': True}
    )
    resume_in_place(STACK, algo)
    assert_computes_as_stored(algo.policy, STACK)


def test_a_restore_refuses_a_runs_own_env_that_is_now_normalised_in_another_way(monkeypatch):
    monkeypatch.setattr(migrations, '_ask_for_vectors', lambda entries, decode: None)
    with pytest.raises(ValueError, match=r'trained under \[Normalize .*in \[NormalizeVectors'):
        TFTrainer().restore(STORED / STACK)


def test_values_that_name_no_version_are_of_the_first():
    policy = MLPPolicy(Screen(SHAPES['grid']))
    values = policy.get_param_values()
    del values['body']['trunk']['networks']['0']['version']
    policy.set_param_values(values)
    assert policy.body.trunk.networks[0].version == 1


def test_a_new_policy_is_not_affected_by_an_old_one_in_the_same_process():
    old, new = load_policy(STORED / GRID), MLPPolicy(Screen(SHAPES['grid']))
    assert [each.body.trunk.networks[0].version for each in (old, new)] == [1, 2]


@given(st.lists(st.integers(1, 12), min_size=2, max_size=5), st.sampled_from([1, 255]))
def test_a_stored_space_is_read_by_the_rule_of_format_2(shape, high):
    space = earlier_space(Box(0, high, tuple(shape), np.uint8))
    axis = int(len(shape) == 4 or (len(shape) == 3 and shape[0] < min(shape[1:])))
    assert is_picture(space) == (
        len(shape) < 5 and high == 255 and min(shape[axis : axis + 2]) >= 5
    )
    assert space.flat_dim == np.prod(shape)
    if is_picture(space):
        now = height_axis(space.shape)
        assert space.shape[now : now + 2] == tuple(shape[axis : axis + 2])
        assert np.prod(space.shape[:now]) == np.prod(shape[:axis])


@pytest.mark.parametrize(('given', 'applied'), [(100, None), (7, 7), (5, 5), (None, None)])
def test_an_evaluators_limit_that_had_no_effect_still_has_none(given, applied):
    evaluator = {'arguments': {'max_episode_length': given}}
    migrations.migrate(
        {'agent': {'max_episode_length': 7}, 'meta_evaluator': evaluator}, {}, version=2
    )
    assert evaluator['arguments']['max_episode_length'] == applied
