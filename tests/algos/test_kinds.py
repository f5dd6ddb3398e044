"""RL2-PPO on tasks of several kinds, whose rewards differ in size."""

from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from metarl_tf import TFTrainer, set_seed
from metarl_tf.algos import RL2PPO
from metarl_tf.algos.shared.kinds import KindScales
from metarl_tf.experiment import MetaWorldTaskSampler, SetTaskSampler
from tests.toys import ToyEnv, progress, train

TINY = {'memory': 'GRU(4)', 'policy_args': {'encoder_sizes': (4,)}}


class LoudAndQuiet(ToyEnv):
    """One kind pays large rewards by chance. The other pays for a high action."""

    env_names = ('loud', 'quiet')

    def sample_tasks(self, n):
        return self.np_random.choice(self.env_names, n).tolist()

    def step(self, action):
        observation, _, terminated, truncated, _ = super().step(action)
        reward = 100 * self.np_random.normal() if self.task == 'loud' else float(action[0])
        return observation, reward, terminated, truncated, {'task_name': self.task}


def balanced(scales, rewards_by_kind):
    names = np.repeat(list(rewards_by_kind), [len(x) for x in rewards_by_kind.values()])
    batch = SimpleNamespace(env_infos={'task_name': names})
    scaled = scales.balanced(batch, np.concatenate(list(rewards_by_kind.values())))
    return {name: scaled[names == name] for name in rewards_by_kind}


@given(st.lists(st.floats(1, 20), min_size=1, max_size=6), st.floats(1e-6, 1e6))
def test_all_kinds_get_the_mean_of_their_mean_squares_and_keep_their_shape(sizes, unit):
    shape = np.array([1, -1, 0, 2]) / np.sqrt(1.5)
    rewards = {str(i): unit * size * np.tile(shape, i + 1) for i, size in enumerate(sizes)}
    for scaled in balanced(KindScales(), rewards).values():
        np.testing.assert_allclose(scaled[:4], unit * np.sqrt(np.mean(np.square(sizes))) * shape)


def test_a_kind_that_has_never_paid_is_scaled_up_within_a_limit():
    scales = KindScales()
    assert balanced(scales, {'a': [0.0], 'b': [0.0]}) == {'a': 0, 'b': 0}
    assert balanced(scales, {'a': [1.0], 'b': [1e-9]})['b'] == pytest.approx(30e-9)


def test_a_kind_keeps_its_scale_through_batches_that_lack_the_others():
    scales = KindScales()
    balanced(scales, {'a': [7.0], 'b': [1.0]})
    assert balanced(scales, {'b': [1.0]})['b'] == pytest.approx(5)


@pytest.mark.parametrize(
    ('benchmark', 'expected'), [('ML1', (False, 1600, 2, 2)), ('ML10', (True, 6400, 4, 4))]
)
@pytest.mark.usefixtures('few_goals')
def test_several_kinds_get_larger_updates(benchmark, expected):
    tasks = MetaWorldTaskSampler(benchmark, 'test', task='push-v3' if benchmark == 'ML1' else None)
    algo = RL2PPO(task_sampler=tasks)
    steps = algo.optimizer.passes, algo.optimizer.n_minibatches
    assert (algo.balance_kinds, algo.steps_per_update, *steps) == expected


@pytest.mark.usefixtures('eager')
def test_an_env_that_lists_kinds_but_names_no_steps_trains_as_one_kind():
    class Unnamed(LoudAndQuiet):
        def step(self, action):
            return *super().step(action)[:4], {}

    algo = RL2PPO(task_sampler=SetTaskSampler(Unnamed), meta_batch_size=2, **TINY)
    with pytest.warns(UserWarning, match=r"info\['task_name'\]"):
        train(algo, None, 1)
    assert (algo.optimizer.updates, algo.kind_scales.mean_squares) == (1, {})


@pytest.mark.parametrize(('settings', 'learns'), [({}, True), ({'balance_kinds': False}, False)])
@pytest.mark.usefixtures('no_xla')
def test_a_quiet_kind_is_learned_beside_a_loud_one(settings, learns):
    set_seed(0)
    steps = {'max_optimization_epochs': 4, 'n_minibatches': 4}
    sizes = TINY | {'meta_batch_size': 100, 'optimizer_args': steps}
    algo = RL2PPO(task_sampler=SetTaskSampler(LoudAndQuiet), **sizes | settings)
    train(algo, None, 20, folder='run')
    final = float(dict(progress('run')[-1])['quiet/AverageReturn'])
    assert final > 2.5 if learns else final < 1.5


@pytest.mark.usefixtures('eager')
def test_a_run_resumes_with_its_scales():
    steps = {'max_optimization_epochs': 1, 'n_minibatches': 1}
    sizes = TINY | {'meta_batch_size': 8, 'optimizer_args': steps}
    for folder, n_epochs in (('whole', 2), ('halves', 1)):
        set_seed(0)
        algo = RL2PPO(task_sampler=SetTaskSampler(LoudAndQuiet), **sizes)
        train(algo, None, n_epochs, folder=folder)
    with TFTrainer('halves', show_progress=False) as trainer:
        trainer.restore('halves')
        trainer.resume(2)
    assert trainer.algo.kind_scales.mean_squares.keys() == {'loud', 'quiet'}
    assert progress('halves') == progress('whole')
