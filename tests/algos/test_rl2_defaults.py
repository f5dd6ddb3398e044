"""The parts of RL2-PPO's defaults, each alone. `tests/learning` shows that they pay."""

import keras
import numpy as np
import pytest
from gymnasium import spaces
from hypothesis import given
from hypothesis import strategies as st

from metarl_tf import TFTrainer, set_seed
from metarl_tf.algos import PPO, RL2PPO, RL2SAC, VariBAD
from metarl_tf.algos.shared import task_prediction
from metarl_tf.algos.shared.rare_rewards import RareRewards, novelty
from metarl_tf.algos.shared.start_luck import StartLuck
from metarl_tf.envs import (
    BanditEnv,
    KeyDoorEnv,
    MotorsEnv,
    PointEnv,
    RevealTask,
    RL2Env,
    SparsePointEnv,
    WindEnv,
)
from metarl_tf.experiment import Budget, ConstructEnvsSampler, SetTaskSampler
from metarl_tf.optimizers import MuonAdam
from metarl_tf.sampler import LocalSampler, RL2Worker
from tests.toys import ToyEnv, begin, progress, ragged, small_algo, small_policy, train

TINY = {'memory': 'GRU(4)', 'policy_args': {'encoder_sizes': (4,)}, 'meta_batch_size': 4}
THROTTLE = spaces.Box(-1, 1, (1,))


@given(st.sampled_from([1, 5, 32, 33, 3000]), st.floats(0.01, 1))
def test_the_targets_keep_the_tasks_distances_and_have_a_bounded_variance(size, share_varying):
    n_varying = max(int(share_varying * size), 1)
    tasks = np.zeros((200, size))
    tasks[:, :n_varying] = np.random.default_rng(0).normal(size=(200, n_varying))
    targets = task_prediction.targets_of(tasks, n_varying)
    assert targets.shape == (200, task_prediction.WIDTH)
    assert targets.var(axis=0).sum() == pytest.approx(min(n_varying, 16), rel=0.35)


@pytest.mark.parametrize(
    ('task', 'predicts'),
    [
        (lambda x: np.full(3000, x), True),
        (lambda x: [7, int(9 * x)], True),
        (str, True),
        (lambda x: frozenset([x]), False),
    ],
    ids=['thousands', 'a constant and an index', 'names', 'other objects'],
)
@pytest.mark.parametrize(
    ('cls', 'sizes'),
    [(RL2PPO, {}), (RL2SAC, {'steps_per_epoch': 1, 'n_train_steps': 1, 'min_buffer_size': 1})],
)
@pytest.mark.usefixtures('eager')
def test_any_tasks_train_and_the_run_can_go_on_with_others(task, predicts, cls, sizes):
    class Family(ToyEnv):
        def sample_tasks(self, n):
            return [task(x) for x in super().sample_tasks(n)]

    train(cls(task_sampler=SetTaskSampler(Family), **TINY | sizes), None, 1, folder='run')
    assert 0 < float(dict(progress('run')[0]).get('Policy/TaskLoss', 'inf')) < 25 or not predicts
    assert ('Policy/TaskLoss' in dict(progress('run')[0])) == predicts
    with TFTrainer('robot', show_progress=False) as trainer:
        trainer.restore('run', task_sampler=ConstructEnvsSampler([ToyEnv]))
        assert np.isfinite(trainer.resume(2))


@given(st.lists(st.text(), min_size=2, max_size=6, unique=True))
def test_any_two_names_have_targets_that_are_far_apart(names):
    targets = task_prediction.targets_of(np.zeros((2 * len(names), 0)), 0, [2 * names])
    np.testing.assert_array_equal(*np.split(targets, 2))
    squares = ((targets[:, None] - targets) ** 2).sum(axis=-1)[: len(names), : len(names)]
    assert (squares + np.eye(len(names)) > 0.9).all()


def luck_after(surprise, n_entries=3):
    """Return what is predicted of new starts, whose last entry is 0 in any trial's first."""
    rng, luck = np.random.default_rng(0), StartLuck()
    for _ in range(20):
        firsts, starts = rng.uniform(300, 302, (2, 16, n_entries))
        firsts[:, -1] = 0
        luck.note(firsts, starts, surprise(starts - 301) + 0.1 * rng.normal(size=16) + 5)
    starts = rng.uniform(300, 302, (1000, n_entries))
    return luck.predict(starts), starts - 301


def test_the_luck_of_a_start_is_found_and_has_no_mean():
    predicted, starts = luck_after(lambda x: x[:, 0] - x[:, 1] ** 2)
    np.testing.assert_allclose(predicted, starts[:, 0] - starts[:, 1] ** 2 + 1 / 3, atol=0.12)


@pytest.mark.parametrize('n_entries', [3, 500])
def test_neither_noise_nor_what_an_earlier_episode_left_counts_as_luck(n_entries):
    predicted, starts = luck_after(lambda x: x[:, -1], n_entries)
    assert predicted.var() < 0.1 * starts[:, -1].var()


@pytest.mark.parametrize(('remove_luck', 'low', 'high'), [(True, 0, 0.25), (False, 0.8, 1)])
@pytest.mark.usefixtures('no_xla')
def test_an_episode_gets_no_credit_for_where_the_next_one_starts(remove_luck, low, high):
    def look(env):
        env.luck = env.np_random.uniform(-1, 1) if env.t == 0 else env.luck
        return np.full(2, env.luck, 'f')

    class Watched(RL2PPO):
        def _advantages(self, episodes, path, sequences):
            found = super()._advantages(episodes, path, sequences)
            shares.append(np.corrcoef(found.advantages[::2], episodes.rewards[1::2])[0, 1] ** 2)
            return found

    tasks = SetTaskSampler(lambda: ToyEnv(limit=1, observation=look, reward=lambda e, a: e.luck))
    shares, sizes = [], TINY | {'meta_batch_size': 200}
    train(Watched(task_sampler=tasks, remove_luck=remove_luck, **sizes), None, 30)
    assert low <= np.mean(shares[-5:]) <= high


@pytest.mark.usefixtures('no_xla')
def test_values_stay_right_where_a_start_shows_the_task():
    set_seed(0)
    tasks = SetTaskSampler(lambda: RevealTask(BanditEnv()))
    sizes = TINY | {'meta_batch_size': 100, 'episodes_per_trial': 10}
    train(RL2PPO(task_sampler=tasks, **sizes), None, 15, folder='run')
    values = [float(dict(row)['Baseline/AverageValue']) for row in progress('run')]
    assert 0 <= min(values) < max(values) < 10  # Ten rewards, which are scaled to about 1 at most.


@pytest.mark.parametrize(('penalty', 'low', 'high'), [(0.1, 1, 1.7), (0, 1.9, 9)])
@pytest.mark.usefixtures('no_xla')
def test_a_mean_that_is_past_its_bound_is_drawn_back(penalty, low, high):
    shape = {'encoder_sizes': (4,), 'output_b_init': keras.initializers.Constant(2)}
    settings = TINY | {'policy_args': shape, 'bound_penalty': penalty}
    tasks = SetTaskSampler(lambda: ToyEnv(reward=lambda env, action: 0))
    algo = RL2PPO(task_sampler=tasks, **settings)
    train(algo, None, 10)
    inputs = np.zeros((1, 1, algo.env_spec.observation_space.flat_dim), 'f')
    assert low < np.mean(algo.policy(inputs)[0]['mean']) < high


def test_only_entries_with_bounds_can_overshoot_them():
    box = spaces.Box(np.array([0, -np.inf], 'f'), np.array([10, np.inf], 'f'))
    head = small_policy(ToyEnv(action_space=box)).head
    means = np.array([[5, 99], [20, 0], [-5, 0]], 'f')
    np.testing.assert_allclose(head.overshoot({'mean': means}), [0, 4, 1])


def test_muon_takes_the_wide_kernels_and_adam_the_rest():
    shapes = {'wide': (20, 32), 'narrow': (32, 3), 'bias': (32,)}
    variables = [keras.Variable(np.zeros(x, 'f'), name=name) for name, x in shapes.items()]
    rng = np.random.default_rng(0)
    MuonAdam(0.1).apply([rng.normal(size=x).astype('f') for x in shapes.values()], variables)
    wide, *others = (variable.numpy() for variable in variables)
    singular_values = np.linalg.svd(wide, compute_uv=False) / (0.1 * 0.5 * 32**0.5)
    np.testing.assert_allclose(singular_values, 0.95, atol=0.3)
    for step in others:
        np.testing.assert_allclose(np.abs(step), 0.1, rtol=0.02)


def rates_of(algo, env, length):
    rates = []
    train(algo, env, length, callbacks=[lambda _, row: rates.append(row['Policy/LearningRate'])])
    return np.array(rates)


def paying():
    return ToyEnv(reward=lambda env, action: action[0])


@pytest.mark.usefixtures('eager')
def test_the_rate_falls_by_itself_unless_a_budget_lowers_it():
    def rates(length):
        steps = {'learning_rate': 1e-4, 'max_optimization_epochs': 1, 'n_minibatches': 1}
        return rates_of(
            *small_algo('rl2_ppo', paying, halving_updates=3, optimizer_args=steps), length
        )

    np.testing.assert_allclose(rates(4), 1e-4 / np.sqrt([1, 2, 3, 4]), rtol=1e-5)
    np.testing.assert_allclose(rates(Budget(steps=160)), [1e-4, 7.5e-5, 5e-5, 2.5e-5], rtol=1e-5)


@pytest.mark.parametrize('rate', [0.1, keras.optimizers.schedules.CosineDecay(0.1, 10**6)])
@pytest.mark.usefixtures('no_xla')
def test_braking_kl_lowers_a_rate_that_moves_the_policy_too_far(rate):
    def last_rate(braking_kl):
        set_seed(0)
        steps = {'learning_rate': rate, 'max_optimization_epochs': 2, 'n_minibatches': 1}
        algo, env = small_algo('ppo', paying, optimizer_args=steps, braking_kl=braking_kl)
        assert isinstance(algo, PPO)
        return rates_of(algo, env, 6)[-1]

    assert last_rate(1e-6) == pytest.approx(0.1 / 3**0.5, rel=1e-3)
    assert last_rate(1e6) == pytest.approx(0.1, rel=1e-3)


@pytest.mark.usefixtures('no_xla')
def test_a_warm_start_keeps_what_was_learned(monkeypatch):
    def train_motors(folder, length, **setup):
        set_seed(0)
        tasks = SetTaskSampler(lambda: MotorsEnv(2, max_episode_length=15))
        train(RL2PPO(task_sampler=tasks, meta_batch_size=200), None, length, folder=folder, **setup)
        return {name: float(value) for name, value in progress(folder)[-1]}

    train_motors('old', Budget(steps=90_000))
    gentle = train_motors('gentle', 1, warm_start='old')
    monkeypatch.setattr('metarl_tf.experiment.pacing.warm_up', lambda run: None)
    abrupt = train_motors('abrupt', 1, warm_start='old')
    assert gentle['Policy/KL'] < 0.01 < abrupt['Policy/KL']
    assert gentle['Evaluation/AverageReturn'] > abrupt['Evaluation/AverageReturn']


@pytest.mark.usefixtures('eager')
def test_a_loss_that_reports_no_kl_keeps_its_rate(monkeypatch):
    loss = PPO.loss
    monkeypatch.setattr(PPO, 'loss', lambda self, rows: (loss(self, rows)[0], {}))
    steps = {'learning_rate': 1e-4, 'max_optimization_epochs': 1, 'n_minibatches': 1}
    train(*small_algo('ppo', paying, optimizer_args=steps, braking_kl=1e-9), 3, folder='run')
    rates = [float(dict(row)['Policy/LearningRate']) for row in progress('run')]
    assert rates == pytest.approx([1e-4] * 3)


@pytest.mark.parametrize(
    ('limit', 'episodes', 'discount'),
    [(5, 2, 0.95), (5, 3, 0.97), (100, 2, 0.97), (150, 3, 0.98), (999, 2, 0.99)],
)
@pytest.mark.parametrize('cls', [RL2PPO, VariBAD])
def test_the_discount_follows_the_time_limit(cls, limit, episodes, discount):
    tasks = SetTaskSampler(lambda: ToyEnv(limit=limit))
    algo = cls(task_sampler=tasks, episodes_per_trial=episodes, **TINY)
    assert algo.settings['discount'] == discount


@pytest.mark.parametrize(
    ('cls', 'actions'),
    [(RL2PPO, THROTTLE), (VariBAD, THROTTLE), (RL2PPO, spaces.Dict(throttle=THROTTLE))],
)
@pytest.mark.usefixtures('no_xla')
def test_with_no_reward_the_early_entropy_raises_the_noise_only_to_the_bounds(cls, actions):
    set_seed(0)
    tasks = SetTaskSampler(lambda: ToyEnv(action_space=actions, reward=lambda *_: 0.0))
    steps = {'optimizer_args': {'learning_rate': 0.01}, 'braking_kl': None}
    train(cls(task_sampler=tasks, **TINY | steps), None, 60, folder='run')
    entropies = [float(dict(row)['Policy/Entropy']) for row in progress('run')]
    deviation = np.exp(max(entropies)) / np.sqrt(2 * np.pi * np.e)
    assert 0.95 < deviation < 1.3


@pytest.mark.parametrize(('memory', 'rate'), [('GRU(4)', 6e-3), ('Transformer(4, 1, 1)', 3e-3)])
def test_a_transformer_gets_a_lower_rate(memory, rate):
    algo = RL2PPO(task_sampler=SetTaskSampler(PointEnv), memory=memory)
    assert algo.settings['optimizer_args']['learning_rate'] == rate


def test_novelty_counts_visits_since_the_last_good_step():
    path = np.array([[0.0], [9], [0], [9], [0], [9]])
    is_good = np.array([False, False, True, False, False])
    found = novelty(path[:-1], path[1:], np.array([5]), is_good)
    np.testing.assert_allclose(found, [1, 1 / 2, 1 / 2, 1, 1 / 2])


def bonus_on(make, seeks_novelty=False):
    """Return the weight and the advantages of 200 random trials, and those."""
    tasks = SetTaskSampler(lambda: RL2Env(make())).sample(200)
    policy = small_policy(tasks[0](), memory=True)
    batch = LocalSampler(policy, tasks, worker_class=RL2Worker).obtain_trials(tasks)
    lengths = batch.lengths.reshape(-1, 2).sum(axis=1)
    features = np.zeros((len(batch.rewards), 1))
    return *RareRewards(seeks_novelty, size=2).advantages(batch, lengths, features), batch


def test_a_goal_that_all_tasks_share_attracts():
    weight, advantages, batch = bonus_on(lambda: WindEnv(goal_radius=0.1))
    distances = np.linalg.norm(batch.next_observations[:, :2] - (0, 1), axis=1)
    assert weight > 0.9
    assert np.corrcoef(advantages, distances)[0, 1] < -0.5


@pytest.mark.parametrize(('settings', 'is_led'), [({}, True), ({'exploration_bonus': 0}, False)])
def test_rl2_sac_replays_more_reward_nearer_to_such_a_goal(settings, is_led):
    tasks = SetTaskSampler(lambda: WindEnv(goal_radius=0.1))
    sizes = {'meta_batch_size': 200, 'steps_per_epoch': 1, 'min_buffer_size': 10**5}
    algo = RL2SAC(task_sampler=tasks, normalize_args={'normalize_obs': False}, **sizes | settings)
    begin(algo, None, 1)
    rows = algo._minibatches(20, np.random.default_rng(0))
    distances = np.linalg.norm(rows['observations'][..., 1:, :2] - (0, 1), axis=-1)
    far, farther = (rows['rewards'][(x < distances) & (distances < 2 * x)] for x in (0.5, 2))
    assert (far.mean() > farther.mean() + 0.5) == is_led
    assert farther.any() == is_led


def test_a_task_that_is_shown_is_no_part_of_where_the_goal_is():
    tasks = SetTaskSampler(lambda: RL2Env(RevealTask(WindEnv(goal_radius=0.1)))).sample(200)
    policy = small_policy(tasks[0](), memory=True)
    batch = LocalSampler(policy, tasks, worker_class=RL2Worker).obtain_trials(tasks)
    trials = batch.lengths.reshape(-1, 2).sum(axis=1)
    first_paid = np.flatnonzero(np.add.reduceat(batch.rewards, trials.cumsum() - trials))[0]
    one_trial = batch.select(np.arange(400) // 2 == first_paid)
    guide = RareRewards(False, size=4).note(one_trial, trials[[first_paid]])
    assert np.isnan(guide.goal).tolist() == [False, False, True, True]


def test_goals_that_differ_ask_for_novelty_or_nothing():
    assert bonus_on(SparsePointEnv)[0] == 0
    weight, advantages, batch = bonus_on(KeyDoorEnv, seeks_novelty=True)
    stays = (batch.next_observations == batch.observations)[:, :81].all(axis=1)
    assert weight > 0.7
    assert advantages[stays].mean() < advantages[~stays].mean() - 0.1


@pytest.mark.parametrize(
    'make',
    [
        PointEnv,
        lambda: ToyEnv(action_space=spaces.Discrete(2), limit=50, terminates=ragged),
        ToyEnv,
    ],
    ids=['dense rewards', 'falls', 'nothing happens'],
)
def test_there_is_no_bonus_where_there_is_nothing_to_search_for(make):
    assert bonus_on(make, seeks_novelty=True)[0] == 0
