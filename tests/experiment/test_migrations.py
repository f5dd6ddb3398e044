"""Runs and Keras files of format 2 whose weights today's networks would read otherwise."""

import pickle
import pkgutil
import shutil
from pathlib import Path

import keras
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from metarl_tf import TFTrainer, load_agent, load_policy, seeding
from metarl_tf.core.pictures import height_axis, is_picture, pictures_in
from metarl_tf.core.spaces import Box
from metarl_tf.core.specs import EnvSpec
from metarl_tf.envs import RL2Env
from metarl_tf.experiment import SetTaskSampler, SnapshotConfig, SnapshotError
from metarl_tf.policies import MLPPolicy
from metarl_tf.saving import migrations, pickling
from metarl_tf.saving.codec import Decoder, Encoder, codec_of
from metarl_tf.saving.migrations import as_vector, with_earlier_axes
from tests.stored_runs.screens import (
    SHAPES,
    Screen,
    actions_of,
    build,
    build_with_env,
    normalized_stack,
    outputs_of,
)
from tests.toys import progress

pytestmark = [
    pytest.mark.usefixtures('eager'),
    pytest.mark.filterwarnings('error:normalize_obs=True makes floats'),
]

STORED = Path(__file__).parents[1] / 'stored_runs' / 'pictures'
GRID, STACK, CRITIC = RUNS = 'rl2_ppo-grid', 'rl2_ppo-stack', 'rl2_sac-vector'
WITH_ENVS = 'ppo-function', 'ppo-instance', 'td3-bare'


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
@pytest.mark.usefixtures('no_xla')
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


def resume_in_place(name, algo, env=None, batch_size=None):
    shutil.copytree(STORED / name, 'run', dirs_exist_ok=True)
    trainer = TFTrainer(SnapshotConfig('run', resume=True), show_progress=False)
    trainer.setup(algo, env)
    trainer.train(1, batch_size)


@pytest.mark.parametrize('name', [GRID, CRITIC])
def test_so_does_resuming_in_place(name):
    resume_in_place(name, algo := build(name))
    assert_computes_as_stored(network_of(algo), name)


@pytest.mark.parametrize('name', WITH_ENVS)
def test_a_run_goes_on_in_its_own_envs_in_which_a_stack_was_a_vector(name):
    shutil.copytree(STORED / name, 'run')
    trainer = restored('run')
    assert_computes_as_stored(trainer.algo.policy, name)
    trainer.resume(2)
    again = restored('run')
    again.resume(3)
    assert len(progress('run')) == 3
    shapes = [each.shape for each in pictures_in(again.sampler.env_spec.observation_space)]
    assert shapes == ([(5, 5)] if name == 'ppo-instance' else [])


def test_such_an_env_is_built_in_the_same_way_from_its_pickle_as_in_a_worker():
    (task,) = restored(shutil.copytree(STORED / 'ppo-function', 'run')).sampler.updates
    assert pickling.loads(pickling.dumps(task))().observation_space.dtype == np.float32


def test_so_are_the_tasks_that_restore_is_given():
    trainer = TFTrainer('fork', show_progress=False)
    tasks = SetTaskSampler(lambda: Screen(SHAPES['stack']), wrapper=lambda env, _: RL2Env(env))
    trainer.restore(STORED / STACK, task_sampler=tasks)
    trainer.resume(2)
    assert trainer.sampler.env_spec.observation_space.shape == (53,)


def test_other_envs_in_the_process_keep_their_pictures():
    restored(shutil.copytree(STORED / 'ppo-function', 'run'))
    assert is_picture(normalized_stack().spec.observation_space)


@pytest.mark.parametrize('name', WITH_ENVS)
def test_a_script_that_now_builds_other_networks_is_told_to_restore(name):
    with pytest.raises(SnapshotError, match=r'trainer\.restore'):
        TFTrainer().setup(*build_with_env(name), warm_start=STORED / name)
    with pytest.raises(SnapshotError, match=r'trainer\.restore'):
        resume_in_place(name, *build_with_env(name), batch_size=8)


@pytest.mark.parametrize(('trunk', 'shape'), [('pictures', (5, 1, 6, 11, 1)), (None, (5, 6, 11))])
def test_only_the_picture_encoder_is_given_other_axes(trunk, shape):
    spec = EnvSpec(Box(0, 255, (5, 6, 11), np.uint8), Box(-1, 1, (1,)))
    entries = Encoder(inline_arrays=True).entries({'policy': {'env_spec': spec, 'trunk': trunk}})
    migrations.migrate(entries, codec_of({}), version=2)
    assert Decoder(entries)['policy']['env_spec'].observation_space.shape == shape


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
    space = with_earlier_axes(as_vector(Box(0, high, tuple(shape), np.uint8)))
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


@pytest.mark.parametrize('stored', migrations.FORMER_NAMES)
def test_every_former_name_leads_somewhere(stored):
    present = migrations.present_name(f'metarl_tf.{stored}')
    assert pkgutil.resolve_name(present).__name__.endswith(present.rpartition(':')[2])


def test_a_stored_pickle_may_name_a_module_that_has_moved():
    function = b'cmetarl_tf.core.seeding\ngenerator\n.'
    module = b'ccloudpickle.cloudpickle\nsubimport\n(Vmetarl_tf.core.seeding\ntR.'
    assert (pickling.loads(function), pickling.loads(module)) == (seeding.generator, seeding)
    with pytest.raises(ModuleNotFoundError):
        pickle.loads(function)


@pytest.mark.parametrize('version', [1, 2])
def test_a_varied_env_of_an_earlier_format_still_varies(version):
    env = pickling.loads((STORED.parent / 'envs' / f'varied_{version}.pkl').read_bytes())
    env.set_task(task := env.sample_tasks(1)[0])
    env.reset(seed=0)
    assert 5 <= env.unwrapped.g == task['g'] <= 15
