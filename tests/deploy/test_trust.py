"""Someone else's agent is data."""

import hashlib
import json
import sys
from pathlib import Path

import keras
import numpy as np
import pytest

from metarl_tf import TFTrainer, embeddings, envs, load_agent, load_policy, policies
from metarl_tf.algos import PPO
from metarl_tf.envs import PointEnv
from metarl_tf.experiment import SnapshotError
from metarl_tf.saving import Saveable
from metarl_tf.saving.codec import Decoder, Encoder, UnavailableError
from metarl_tf.saving.names import public_name, resolve_class
from metarl_tf.saving.trust import DATA_CLASSES
from tests.cli.test_cli import cli  # noqa: F401
from tests.toys import python

MARK = "open('marked', 'w').close()"


def save(cls=policies.GaussianMLPPolicy):
    trainer = TFTrainer('run')
    trainer.setup(PPO(PointEnv(), cls(PointEnv(), hidden_sizes=(2,))), PointEnv())
    trainer.save()


def edit(change):
    (path,) = Path().glob('run/snapshots/*/manifest.json')
    manifest = json.loads(path.read_text())
    del manifest['checksum']
    change(manifest['entries'])
    manifest['checksum'] = hashlib.sha256(json.dumps(manifest).encode()).hexdigest()
    path.write_text(json.dumps(manifest))


def config(module, name, inner):
    return {'module': module, 'class_name': name, 'config': inner, 'registered_name': None}


@pytest.mark.parametrize('entry', ['agent', 'policy'])
def test_a_manifest_cannot_have_a_module_imported(entry, monkeypatch):
    save()
    Path('marker.py').write_text(MARK)
    monkeypatch.syspath_prepend('.')
    monkeypatch.delitem(sys.modules, 'marker', raising=False)
    cls = {'$': 'class', 'name': 'metarl_tf.envs:GymEnv'}
    node = {'$': 'object', 'class': cls, 'arguments': {'env': 'marker:Pendulum-v1'}}
    edit(lambda entries: entries.update({entry: node}))
    with pytest.raises(SnapshotError, match='GymEnv'):
        load_agent('run')
    assert not Path('marked').exists()
    Decoder({'x': node}, read_pickle=bytes)['x']  # As `restore` would.
    assert Path('marked').exists()


LOADS_A_MODEL = config('keras.layers', 'TFSMLayer', {'filepath': 'model'})


@pytest.mark.parametrize(
    ('named', 'name'),
    [
        (LOADS_A_MODEL, 'TFSMLayer'),
        (config('keras', 'Sequential', {'layers': [LOADS_A_MODEL]}), 'TFSMLayer'),
        (config('keras.layers', 'StringLookup', {'vocabulary': 'notes'}), 'StringLookup'),
        (config('keras_hub.marker', 'Dense', {}), 'Dense'),
        (config('keras.utils', 'function', 'get_file'), 'get_file'),
        (
            {'class_name': 'Lambda', 'config': {}, 'registered_name': 'metarl_tf>MLPEncoder'},
            'Lambda',
        ),
    ],
)
def test_a_keras_config_cannot_name_what_loads_a_file(named, name):
    with pytest.raises(UnavailableError, match=f'own Keras code \\({name}\\)') as caught:
        Decoder({'x': {'$': 'keras', 'config': named, 'custom': {}}})['x']
    assert caught.value.__cause__ is None  # Keras was never asked.


def test_nor_can_one_that_is_given_as_an_initializer():
    save()
    hidden = {'$': 'dict', 'items': list(LOADS_A_MODEL.items())}
    edit(lambda entries: entries['policy']['arguments'].update(hidden_w_init=hidden))
    with pytest.raises(SnapshotError, match=r'own Keras code \(TFSMLayer\)'):
        load_policy('run')


def test_a_lambda_is_refused_even_where_keras_is_told_to_allow_it():
    nodes = Encoder().entries({'x': keras.layers.Lambda(lambda x: x)})
    with keras.src.saving.serialization_lib.SafeModeScope(False):
        assert Decoder(nodes, read_pickle=bytes)['x'](np.ones(1)) == 1
        with pytest.raises(UnavailableError, match='__lambda__'):
            Decoder(nodes)['x']


def test_kerass_arithmetic_loads():
    layers, inputs = keras.layers, keras.Input((4, 4))
    x = layers.Conv1D(2, 2, kernel_regularizer='l2', kernel_constraint='non_neg')(inputs)
    x = layers.LSTM(3, activation=keras.ops.relu)(layers.Rescaling(2.0)(x))
    x = keras.Sequential([layers.BatchNormalization(), layers.Lambda(keras.ops.sin)])(x)
    model = keras.Model(inputs, keras.ops.concatenate([x[..., :2] * np.ones(2, 'f'), x], 1))
    model.compile('adam', keras.losses.Huber())
    loaded = Decoder(Encoder().entries({'x': model}))['x']
    loaded.set_weights(model.get_weights())
    np.testing.assert_array_equal(loaded(np.ones((1, 4, 4))), model(np.ones((1, 4, 4))))


def test_a_policy_class_that_the_program_has_registered_loads(monkeypatch):
    class Registered(policies.GaussianMLPPolicy):
        pass

    save(Registered)
    with pytest.raises(SnapshotError, match='your own Registered'):
        load_policy('run')
    monkeypatch.setitem(keras.saving.get_custom_objects(), 'Custom>Registered', Registered)
    assert type(load_policy('run')) is Registered


def test_the_list_has_every_part_of_an_agent_under_its_stored_name():
    exported = [
        getattr(home, name) for home in (policies, embeddings, envs) for name in home.__all__
    ]
    parts = {each for each in exported if isinstance(each, type) and issubclass(each, Saveable)}
    assert {public_name(part) for part in parts} <= DATA_CLASSES
    assert {public_name(resolve_class(name)) for name in DATA_CLASSES} == DATA_CLASSES


def test_commands_say_which_need_trust_and_the_others_import_nothing_from_here(cli):  # noqa: F811
    cli('report', '.', status=2)
    cli('export', '.', 'agent', status=2)
    cli('evaluate', '.', status=2)
    cli('render', '.', 'film.gif', status=2)
    assert str(Path.cwd()) not in sys.path
    assert 'a run that you trust' in ' '.join(cli('resume', '--help').split())


def test_what_holds_no_keras_object_is_read_without_tensorflow():
    code = """
import sys, metarl_tf.deploy
from metarl_tf.experiment.snapshotter import open_snapshot
print(len(open_snapshot(sys.argv[1]).entries(trusted=False)['agent']['transforms']))
print(*{'tensorflow', 'keras', 'dowel'} & sys.modules.keys())
"""
    folder = Path(__file__).parents[1] / 'stored_runs/format_1/rl2_ppo'
    assert python('-c', code, str(folder)).stdout.split() == ['2']
