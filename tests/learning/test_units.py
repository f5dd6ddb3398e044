"""`normalize` does not matter to the result: not its units, nor when its statistics move."""

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from hypothesis import given
from hypothesis import strategies as st

from metarl_tf import TFTrainer, load_agent, set_seed
from metarl_tf.algos import PPO
from metarl_tf.core.moments import Moments, Statistics
from metarl_tf.envs import RL2Env, TaskOnehotWrapper, normalize
from metarl_tf.experiment import Budget
from metarl_tf.experiment.pacing import Rates
from metarl_tf.saving import trainable_variables
from tests.toys import ToyEnv, small_algo, small_policy, train, weights

SCALED = {'normalize_obs': 'vectors', 'normalize_reward': True}
TINY, HUGE = 2.0**-27, 2.0**27  # About 1e-8 and 1e8. Powers of two leave rounding the same.


def reaching(observed=1.0, paid=1.0):
    """Its observation drifts with the task, and its reward depends on both."""

    def observe(env):
        env.place = env.np_random.normal(3 + env.task * env.t, size=2)
        return np.float32(observed * env.place)

    def reward(env, action):
        return -paid * abs(env.place[0] - 3 - env.task - action[0])

    return ToyEnv(spaces.Box(-np.inf, np.inf, (2,)), observation=observe, reward=reward)


def trained_weights(algo):
    return np.concatenate([v.numpy().ravel() for v in trainable_variables(algo.policy)])


ONE_STEP = {'optimizer_args': {'max_optimization_epochs': 1, 'n_minibatches': 1}}
FEW_STEPS = {
    'ppo': ONE_STEP,
    'trpo': {},
    'rl2_ppo': ONE_STEP,
    'rl2_sac': {'n_train_steps': 1},
    'varibad': ONE_STEP,
    'pearl': {'num_steps_per_epoch': 2},
    'maml_ppo': ONE_STEP,
    'sac': {'n_train_steps': 1},
}


@pytest.mark.parametrize('name', FEW_STEPS)
@pytest.mark.usefixtures('eager')
def test_the_same_problem_is_learned_alike_in_any_units(name):
    def learned(observed, paid, n_epochs=2):
        set_seed(0)
        algo, env = small_algo(
            name, lambda: normalize(reaching(observed, paid), **SCALED), **FEW_STEPS[name]
        )
        before = trained_weights(algo)
        train(algo, env, n_epochs)
        return trained_weights(algo) - before

    small_and_large, large_and_small = learned(TINY, HUGE), learned(HUGE, TINY)
    assert np.abs(small_and_large).max() > 1e-4
    np.testing.assert_allclose(small_and_large, large_and_small, atol=1e-6)


@pytest.mark.usefixtures('eager')
def test_ppo_needs_no_normalize_for_the_units_of_rewards():
    def learned(paid):
        set_seed(0)
        steps = {'max_optimization_epochs': 1, 'n_minibatches': 1}
        env = reaching(paid=paid)
        algo = PPO(env, small_policy(env, memory=True), optimizer_args=steps)
        train(algo, env, 3)
        return trained_weights(algo)

    np.testing.assert_allclose(learned(TINY), learned(HUGE), atol=1e-6)


SCENE = spaces.Dict(eye=spaces.Box(0, 255, (6, 6), np.uint8), arm=spaces.Box(50, 90, (2,)))


@pytest.mark.parametrize('space', [spaces.Box(50, 90, (2,)), SCENE])
@pytest.mark.parametrize(
    ('wrap', 'last_ones_count'),
    [
        (lambda env: normalize(env, **SCALED), False),
        (lambda env: normalize(RL2Env(env), **SCALED), True),  # The end flag moves only in those.
        (lambda env: TaskOnehotWrapper(RL2Env(normalize(env, **SCALED)), 1, 3), False),
    ],
)
def test_the_first_batch_comes_standardised(space, wrap, last_ones_count):
    env = wrap(ToyEnv(space, reward=lambda env, action: 1e6))
    trainer = TFTrainer()
    trainer.setup(PPO(env, small_policy(env)), env)
    batch = trainer.obtain_episodes(0, 200)
    seen = env.spec.observation_space.flatten_n(batch.observations)
    last = env.spec.observation_space.flatten_n(batch.last_observations)
    seen = np.concatenate([seen, last]) if last_ones_count else seen
    np.testing.assert_allclose([seen[:, :2].mean(0), seen[:, :2].std(0) - 1], 0, atol=1e-4)
    np.testing.assert_allclose(batch.rewards, 1)
    assert np.abs(last[:, :2]).max() < 3
    assert (seen.max() > 200) == (space is SCENE)  # Pictures are left as they are.


def test_the_first_reward_is_scaled_however_late_it_comes():
    paid = []
    env = normalize(ToyEnv(reward=lambda env, action: sum(paid)), normalize_reward=True)
    trainer = TFTrainer()
    trainer.setup(PPO(env, small_policy(env), n_envs=1), lambda: env)
    assert not trainer.obtain_episodes(0, 15).rewards.any()
    paid.append(1e-8)
    np.testing.assert_allclose(trainer.obtain_episodes(1, 5).rewards, 2)


def test_a_users_change_outside_normalize_is_never_overwritten():
    inner = normalize(reaching(), **SCALED)
    env = gymnasium.wrappers.TransformReward(inner, lambda reward: -reward)
    trainer = TFTrainer()
    trainer.setup(PPO(env, small_policy(env)), env)
    for epoch in range(2):
        batch = trainer.obtain_episodes(epoch, 10)
        assert (batch.rewards >= 0).all()
    assert (batch.rewards > 0).all()


@given(st.floats(-1e8, 1e8), st.integers(1, 2000), st.sampled_from([np.float32, np.float64]))
def test_an_entry_that_never_moved_is_not_amplified(value, n, dtype):
    moments = Moments()
    for _ in range(3):
        moments.update(np.column_stack([np.full(n + 1, value), np.arange(n + 1)]).astype(dtype))
    assert moments.inverse_std[0] == 0 < moments.inverse_std[1]


def test_nor_is_one_that_differs_in_its_last_bit():
    moments = Moments()
    moments.update(np.float32([[24], [np.nextafter(np.float32(24), 25)]]))
    assert moments.inverse_std == 0


def test_statistics_of_earlier_files_scale_as_they_did():
    statistics = Statistics()
    statistics.moments = {'observation': {'count': 9, 'mean': [0, 5], 'variance': [3e-8, 0]}}
    statistics.moments = statistics.moments
    np.testing.assert_allclose(statistics['observation'].inverse_std, [5000, 0])


def test_a_weight_counts_as_repeats():
    weighted, repeated, values = Moments(), Moments(), np.arange(5.0)
    weighted.update(values), weighted.update(values**2, 0.5)
    repeated.update(np.concatenate([values, values, values**2]))
    np.testing.assert_allclose(
        [weighted.mean, weighted.variance], [repeated.mean, repeated.variance]
    )


STILL = {
    'rl2_ppo': {'optimizer_args': {'learning_rate': 0, 'max_optimization_epochs': 1}},
    'maml_ppo': {'optimizer_args': {'learning_rate': 0, 'max_optimization_epochs': 1}},
    'ppo': {'optimizer_args': {'decay_epochs': 1, 'max_optimization_epochs': 1}},
    'td3': {'policy_lr': 0, 'n_train_steps': 1},
    'rl2_sac': {'policy_lr': 0, 'memory_lr': 0, 'n_train_steps': 1},
    'pearl': {'policy_lr': 0, 'context_lr': 0},
}


@pytest.mark.parametrize('name', STILL)
@pytest.mark.usefixtures('eager')
def test_at_a_learning_rate_of_zero_the_agent_does_not_change(name):
    algo, env = small_algo(name, lambda: normalize(reaching(), **SCALED), **STILL[name])
    agents = []
    train(algo, env, 2, 20, callbacks=[lambda *_: agents.append(weights(algo.policy))])
    assert algo.policy.statistics['observation'].count
    np.testing.assert_array_equal(*agents)


@pytest.mark.usefixtures('no_xla')
def test_the_statistics_slow_down_with_the_learning_rate():
    algo, env = small_algo('ppo', lambda: normalize(reaching(), **SCALED))
    train(algo, env, Budget(steps=160), 40, folder='run')
    counted = load_agent('run').policy.statistics['observation'].count
    assert counted == pytest.approx(40 * (1 + 3 / 4 + 2 / 4 + 1 / 4))


@pytest.mark.parametrize(
    ('name', 'settings', 'pace'),
    [
        ('ppo', {}, 1),
        ('trpo', {}, 1),
        ('ppo', {'optimizer_args': {'learning_rate': 5e-7}}, 1e-3),
        ('varibad', {'optimizer_args': {'learning_rate': 0}}, 0),
    ],
)
def test_they_keep_to_the_pace_of_the_policys_slowest_part(name, settings, pace):
    assert Rates(small_algo(name, reaching, **settings)[0]).pace() == pytest.approx(pace)


def test_the_statistics_of_a_precise_policy_move_far_less_than_those_of_a_noisy_one():
    def shift(init_std):
        level = []
        toy = ToyEnv(observation=lambda env: np.full(2, sum(level) + 0.1 * env.t, 'f'))
        env, trainer = normalize(toy, normalize_obs=True), TFTrainer()
        trainer.setup(PPO(env, policy := small_policy(env, init_std=init_std)), env)
        trainer.obtain_episodes(0, 50)
        before = policy.statistics['observation'].mean[0]
        level.append(1.0)
        trainer.obtain_episodes(1, 50)
        return policy.statistics['observation'].mean[0] - before

    assert shift(0.5) == pytest.approx(0.5)
    assert shift(0.03) == pytest.approx(0.01 / 1.01, rel=1e-3)
