import json
import pickletools
import tempfile
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from metarl_tf.core import spaces
from metarl_tf.envs import GymEnv, HalfCheetahVelEnv, PointEnv, RL2Env, normalize
from metarl_tf.experiment import SetTaskSampler
from metarl_tf.experiment.snapshot import Contents, Snapshot
from metarl_tf.saving import pickling
from metarl_tf.saving.codec import Decoder
from tests.test_data import SPACES

dtypes = st.sampled_from(['?', 'u1', 'i8', 'f4', 'f8'])
data = st.recursive(
    st.one_of(
        st.none(),
        st.booleans(),
        st.integers(),
        st.floats(),
        st.text(),
        arrays.arrays(dtypes, arrays.array_shapes(min_dims=0, min_side=0, max_side=3)),
    ),
    lambda parts: st.one_of(
        st.lists(parts, max_size=3),
        st.lists(parts, max_size=3).map(tuple),
        st.dictionaries(
            st.sampled_from(['$', '0', 0, 'a/0', 'a', 'a\0', '\\', (1, 2)]), parts, max_size=3
        ),
    ),
    max_leaves=10,
)


def stored(value):
    with tempfile.TemporaryDirectory() as folder:
        Contents({'value': value}).write(Path(folder, 'one'))
        json.loads(Path(folder, 'one/manifest.json').read_text(), parse_constant=pytest.fail)
        return Snapshot(Path(folder, 'one')).entries(trusted=False)['value']


@given(data)
def test_plain_data_comes_back_whole_with_no_pickle(value):
    assert repr(stored(value)) == repr(value)


@pytest.mark.parametrize('space', [spaces.to_akro(space) for space, _ in SPACES])
def test_spaces_come_back_whole(space):
    assert repr(stored(space)) == repr(space)


@pytest.mark.parametrize(
    'name', ['os:system', 'pathlib:Path', 'metarl_tf.trainer:Path', 'metarl_tf.saving:build']
)
def test_a_manifest_can_name_only_the_librarys_classes(name):
    node = {'$': 'object', 'class': {'$': 'class', 'name': name}, 'arguments': {}}
    with pytest.raises(ValueError, match='not a class of this version'):
        Decoder({'x': node})['x']


def test_pickles_know_our_classes_by_their_public_names_only():
    tasks = SetTaskSampler(lambda: RL2Env(GymEnv(HalfCheetahVelEnv(), max_episode_length=5)))
    env = normalize(RL2Env(PointEnv()), normalize_obs=True)
    env.reset()
    data = pickling.dumps([env, tasks, tasks.split(2, 2)])
    names = {arg for _, arg, _ in pickletools.genops(data) if str(arg).startswith('metarl_tf')}
    parts = ('', '.core.spaces', '.envs', '.saving', '.tasks', '.transforms')
    public = {f'metarl_tf{part}' for part in parts}
    assert {name.partition(':')[0] for name in names} == public
    assert np.isfinite(pickling.loads(data)[0].step(np.zeros(2))[0]).all()
