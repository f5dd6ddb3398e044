"""Each mechanism on a small task, beside a control that fails without it."""

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

from metarl_tf import load_agent, set_seed
from metarl_tf.algos import PPO, RL2PPO, RL2TRPO, TRPO
from metarl_tf.baselines import ContinuousMLPBaseline, LinearFeatureBaseline, RecurrentBaseline
from metarl_tf.envs import BanditEnv, GymEnv, PointEnv, RL2Env, normalize
from metarl_tf.experiment import MetaEvaluator, SetTaskSampler, SnapshotConfig
from metarl_tf.optimizers import FiniteDifferenceHVP
from metarl_tf.policies import CategoricalGRUPolicy, CategoricalMLPPolicy, GaussianMLPPolicy
from metarl_tf.sampler import FragmentWorker
from tests.left_right import LeftRightEnv
from tests.toys import ToyEnv, progress, sample, small_policy, train


def last(column, folder='run'):
    return float(dict(progress(folder)[-1])[column])


def logs_only():
    """Return a run folder that takes no snapshots, which would cost as much as these updates."""
    return SnapshotConfig('run', 'none')


def greedy(policy, env):
    return sample(env, policy, n_envs=50, worker_args={'deterministic': True})


def meta_train(cls, family, episodes, trials, n_epochs, exploration, **kwargs):
    tasks = SetTaskSampler(lambda: RL2Env(family()))
    env = tasks.sample(1)[0]()
    algo = cls(
        env_spec=env,
        policy=CategoricalGRUPolicy(env),
        task_sampler=tasks,
        meta_batch_size=trials,
        episodes_per_trial=episodes,
        **kwargs,
    )
    train(algo, env, n_epochs)
    evaluator = MetaEvaluator(
        test_task_sampler=tasks, n_test_tasks=1000, n_exploration_eps=exploration
    )
    return evaluator.evaluate(algo)


@pytest.mark.parametrize(
    ('cls', 'kwargs'),
    [
        (RL2PPO, {}),
        (RL2TRPO, {}),
        (RL2TRPO, {'optimizer_args': {'hvp_approach': FiniteDifferenceHVP()}}),
    ],
)
def test_rl2_learns_a_goal_that_only_the_last_reward_tells(cls, kwargs):
    result = meta_train(cls, LeftRightEnv, 2, 100, 50, exploration=1, **kwargs)
    assert result.test_successes.mean() >= 0.95
    assert result.exploration_successes.mean() == pytest.approx(0.5, abs=0.06)


@pytest.mark.usefixtures('no_xla')
def test_the_linear_baseline_stays_in_range_where_episodes_drift_outward():
    env = PointEnv(goal=(3, 0), never_done=True)
    still = {'learning_rate': 1e-9, 'max_optimization_epochs': 1, 'n_minibatches': 1}
    algo = PPO(env, small_policy(env), LinearFeatureBaseline(env), optimizer_args=still)
    train(algo, env, n_epochs=15, batch_size=1000, folder=logs_only())
    assert last('Baseline/AverageValue') == pytest.approx(-310, rel=0.2)


def test_with_its_memory_cleared_at_each_episode_it_gets_half():
    result = meta_train(RL2PPO, LeftRightEnv, 1, 200, 50, exploration=1)
    assert result.test_successes.mean() == pytest.approx(0.5, abs=0.06)


def test_rl2_learns_a_bandit_from_its_defaults():
    result = meta_train(RL2PPO, lambda: BanditEnv(3), 6, 150, 120, exploration=5)
    assert result.returns[:, 0].mean() < 0.55
    # Seeds give 0.62 to 0.65. An agent that does not adapt gets 0.5, with a standard error of 0.01.
    assert result.returns[:, 3:].mean() > 0.6


@pytest.mark.parametrize(('cls', 'worker'), [(PPO, None), (PPO, FragmentWorker), (TRPO, None)])
def test_the_defaults_balance_a_pole(cls, worker):
    env = GymEnv('CartPole-v1', max_episode_length=100)
    algo = cls(env, CategoricalMLPPolicy(env))
    assert greedy(algo.policy, env).lengths.mean() < 60
    train(algo, env, 20, 1000, worker_class=worker)
    assert greedy(algo.policy, env).lengths.mean() > 95


@pytest.mark.parametrize('terminates', [False, True])
@pytest.mark.parametrize(
    'baseline', [LinearFeatureBaseline, ContinuousMLPBaseline, RecurrentBaseline]
)
def test_values_bootstrap_from_a_time_limit_and_not_from_a_termination(baseline, terminates):
    env = ToyEnv(terminates=lambda env: terminates and env.t == 5)
    policy = small_policy(env, memory=baseline is RecurrentBaseline)
    train(PPO(env, policy, baseline(env), discount=0.9), env, 80, 100, folder=logs_only())
    expected = np.mean([10 * (1 - 0.9**n) for n in range(1, 6)]) if terminates else 10
    assert last('Baseline/AverageValue') == pytest.approx(expected, abs=0.3)


@pytest.mark.parametrize('wrap', [GymEnv, normalize, lambda env: normalize(normalize(env))])
@pytest.mark.parametrize('cls', [PPO, TRPO])
def test_a_best_action_in_a_lopsided_box_is_learned(cls, wrap):
    best, width = np.array([8, 0.05]), np.array([10, 0.2])
    box = spaces.Box(np.array([0, -0.1], 'f'), np.array([10, 0.1], 'f'))
    toy = ToyEnv(action_space=box, limit=1, reward=lambda env, a: -np.abs((a - best) / width).sum())
    env = wrap(toy)
    train(cls(env, GaussianMLPPolicy(env), discount=0), env, 40, 200, folder=logs_only()).save()
    np.testing.assert_array_less(np.abs(load_agent('run').act(np.zeros(2)) - best), 0.04 * width)


@pytest.mark.parametrize('normalize_obs', [False, True])
@pytest.mark.usefixtures('no_xla')
def test_observations_near_1000_are_learned_from_once_normalized(normalize_obs):
    def observe(env):
        env.sign = env.np_random.choice([-1, 1])
        return np.array([1000 + 0.01 * env.sign])

    space = spaces.Box(999, 1001, (1,), np.float64)
    toy = ToyEnv(
        space, spaces.Discrete(2), observation=observe, reward=lambda e, a: a == (e.sign > 0)
    )
    env = normalize(toy, normalize_obs=normalize_obs, scale_reward=100)
    algo = PPO(env, CategoricalMLPPolicy(env), discount=0)
    train(algo, env, 12, 300, folder='run')
    statistics = algo.policy.statistics.moments
    assert greedy(algo.policy, env).raw_rewards.mean() == pytest.approx(
        1 if normalize_obs else 0.5, abs=0.1
    )
    assert last('Evaluation/MaxReturn') <= 5
    np.testing.assert_equal(algo.policy.statistics.moments, statistics)
    if normalize_obs:
        assert statistics['observation']['count'] == last('TotalEnvSteps')
        np.testing.assert_equal(load_agent('run').policy.statistics.moments, statistics)
        assert [load_agent('run').act([x]) for x in (999.99, 1000.01)] == [0, 1]


@pytest.mark.parametrize(
    ('settings', 'stays_wide'),
    [
        ({}, False),
        ({'entropy_method': 'regularized', 'policy_ent_coeff': 2.0}, True),
        ({'entropy_method': 'max', 'policy_ent_coeff': 2.0}, True),
    ],
)
@pytest.mark.usefixtures('no_xla')
def test_an_entropy_bonus_keeps_the_policy_wide(settings, stays_wide):
    env = ToyEnv(action_space=spaces.Discrete(2), reward=lambda e, a: a, terminates=lambda e: True)
    train(PPO(env, CategoricalMLPPolicy(env), **settings), env, 15, 200, folder=logs_only())
    assert last('Policy/Entropy') > 0.5 if stays_wide else last('Policy/Entropy') < 0.1


@pytest.mark.parametrize('cls', [PPO, TRPO])
@pytest.mark.usefixtures('no_xla')
def test_a_deviation_that_was_pushed_to_its_bound_can_come_back(cls):
    env, deviations = ToyEnv(), []
    algo = cls(env, GaussianMLPPolicy(env, init_std=0.3, max_std=0.3), discount=0)
    for sign in (1, -1):
        env.reward = lambda env, action, sign=sign: sign * abs(action[0])
        train(algo, env, 2, 300)
        deviations.append(np.exp(algo.policy.get_action(np.zeros(2))[1]['log_std'][0]))
    assert deviations[1] < deviations[0] <= 0.3 + 1e-6
    assert algo.policy.head.log_std.numpy() <= np.log(0.3) + 1e-6


class StayOrLeave(gymnasium.Env):
    """Pays nothing. A positive action ends the episode, and with it any entropy to come."""

    max_episode_length = 10
    observation_space, action_space = spaces.Box(0, 1, (1,)), spaces.Box(-1, 1, (1,))

    def reset(self, *, seed=None, options=None):
        return np.zeros(1, 'f'), {}

    def step(self, action):
        return np.zeros(1, 'f'), 0.0, action[0] > 0, False, {}


@pytest.mark.parametrize(
    ('method', 'softplus', 'low', 'high'),
    [('max', False, 1, 1.1), ('max', True, 8, 10), ('regularized', False, 1.5, 2.5)],
)
@pytest.mark.usefixtures('no_xla')
def test_only_max_entropy_values_the_future_and_softplus_makes_it_positive(
    method, softplus, low, high
):
    set_seed(1)
    env = StayOrLeave()
    policy = GaussianMLPPolicy(env, init_std=0.05, learn_std=False)  # Its entropy is negative.
    algo = PPO(
        env,
        policy,
        LinearFeatureBaseline(env),
        entropy_method=method,
        policy_ent_coeff=1.0,
        stop_entropy_gradient=method == 'max',
        use_softplus_entropy=softplus,
    )
    train(algo, env, 15, 300, folder=logs_only())
    assert low <= last('Evaluation/AverageLength') <= high


@pytest.mark.parametrize('clip_range', [0.1, 1000])
@pytest.mark.usefixtures('no_xla')
def test_clipping_bounds_how_far_ppo_moves(clip_range):
    env = ToyEnv(action_space=spaces.Discrete(2), reward=lambda e, a: a, terminates=lambda e: True)
    settings = {'max_optimization_epochs': 30}
    algo = PPO(env, CategoricalMLPPolicy(env), lr_clip_range=clip_range, optimizer_args=settings)
    train(algo, env, 1, 500)
    chance = float(algo.policy.distribution(np.zeros((1, 2), 'f')).prob(1)[0])
    assert 0.54 < chance < 0.7 if clip_range < 1 else chance > 0.95


@pytest.mark.parametrize('limit', [0.001, 0.05])
@pytest.mark.usefixtures('no_xla')
def test_trpo_steps_up_to_its_limit_and_no_further(limit):
    env = ToyEnv(reward=lambda env, action: action[0])
    train(TRPO(env, GaussianMLPPolicy(env), max_kl_step=limit), env, 4, 300, folder='run')
    assert all(0.4 * limit < float(dict(row)['Policy/KL']) <= limit for row in progress('run'))
