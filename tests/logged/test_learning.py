"""RL2BC and RL2SAC learn from logs what an agent would have seen, and resume without an env."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
from ai_edge_litert.interpreter import Interpreter
from gymnasium import spaces

from benchmarks.tank import PIController
from metarl_tf import TFTrainer, load_agent, load_trials, record_trials, set_seed
from metarl_tf.algos import RL2BC, RL2PPO, RL2SAC
from metarl_tf.algos.shared.closeness import with_bounded_slopes
from metarl_tf.envs import TankEnv
from metarl_tf.experiment import (
    Budget,
    MetaEvaluator,
    SetTaskSampler,
    SnapshotConfig,
    SnapshotError,
)
from tests.cli.test_cli import cli  # noqa: F401
from tests.toys import ToyEnv, progress, small_policy, train, weights

SMALL = {
    RL2BC: {'n_train_steps': 2, 'buffer_batch_size': 2},
    RL2SAC: {'n_train_steps': 1, 'buffer_batch_size': 2, 'steps_per_epoch': 1},
}


def tanks():
    return SetTaskSampler(lambda: TankEnv(max_episode_length=4))


@pytest.fixture
def trials():
    return record_trials(PIController, tanks(), 'logs', 6, 2, noise=0.1)


def set_up(algo, folder=None):
    trainer = TFTrainer(folder, show_progress=False)
    trainer.setup(algo)
    return trainer


def test_a_learner_sees_each_step_as_the_agent_would_and_no_action_before_its_time(trials):
    algo = RL2BC(trials=trials)
    set_up(algo, 'run').save()
    rows = algo.sequences(np.array([1]), np.random.default_rng(0))
    logged, agent, seen = trials.columns, load_agent('run'), []
    for step in range(8, 16):
        agent.act(logged.observations[step])
        seen.append(agent._now.inputs[0])
        taken = agent._steps.take(agent._now, logged.actions[step, None] / 5000 - 1)
        agent._now = taken
        agent.observe(None, logged.rewards[step], False, step % 4 == 3)
    np.testing.assert_allclose(rows['observations'][0], seen, atol=1e-5)
    np.testing.assert_allclose(rows['actions'][0], logged.actions[8:16] / 5000 - 1, atol=1e-6)

    logged.actions[13:16], logged.rewards[13:16] = 0, 0
    changed = algo.sequences(np.array([1]), np.random.default_rng(0))['observations'][0]
    assert (changed != rows['observations'][0]).any(axis=1).tolist() == [False] * 6 + [True] * 2


def test_the_replay_of_logs_is_the_replay_of_the_same_trials_sampled():
    sampled = RL2SAC(task_sampler=tanks(), meta_batch_size=1, steps_per_epoch=1)
    batch = set_up(sampled).obtain_episodes(0)
    sampled.replay.add(batch)
    own = batch.raw_observations[:, :2], batch.raw_last_observations[:, :2]
    table = pd.DataFrame(own[0], columns=['t', 's']).assign(reward=batch.raw_rewards)
    table = table.assign(w=(batch.actions[:, 0] + 1) * 5000, episode=np.arange(8) // 4)
    lasts = pd.DataFrame(own[1], columns=['t', 's']).assign(episode=[0, 1])
    table = pd.concat([table, lasts]).sort_values('episode', kind='stable')
    table.assign(trial=0).to_csv('log.csv', index=False)
    env = TankEnv(max_episode_length=4)
    logs = load_trials('log.csv', env, observation=['t', 's'], action='w', trial='trial')
    offline = RL2SAC(trials=logs)
    set_up(offline)
    rng = np.random.default_rng(0)
    expected, found = sampled.replay.sample(1, rng), offline._logged.sample(1, rng)
    assert found.keys() == expected.keys()
    for name in found:
        np.testing.assert_allclose(found[name], expected[name], atol=1e-4, err_msg=name)


class Doors(ToyEnv):
    """One of three doors pays."""

    def __init__(self):
        actions = spaces.Discrete(3)
        super().__init__(spaces.Discrete(1), actions, 1, lambda env, door: float(door == env.task))

    def sample_tasks(self, n):
        return self.np_random.integers(3, size=n).tolist()


class Searcher:
    """Tries the next door after every second miss, so its histories improve slowly."""

    def new_task(self):
        self.misses = 0

    def act(self, observation):
        return self.misses // 2

    def observe(self, observation, reward, *ends):
        self.misses += not reward


@pytest.mark.usefixtures('no_xla')
def test_histories_teach_it_to_adapt_faster_than_its_teacher_and_shuffled_ones_do_not():
    def returns(trials):
        algo = RL2BC(trials=trials, episodes_per_trial=3, buffer_batch_size=32)
        train(algo, None, 1)
        return MetaEvaluator(test_task_sampler=SetTaskSampler(Doors)).evaluate(algo).returns.mean(0)

    trials = record_trials(Searcher(), SetTaskSampler(Doors), 'logs', 60, 6)
    assert trials.returns.reshape(60, 6)[:, 2].mean() < 0.8
    first, _, last = returns(trials)
    assert (first < 0.5, last) == (True, 1)
    # Each place in a trial keeps its episodes, which are dealt to other trials.
    order = np.random.default_rng(0).permuted(np.arange(360).reshape(60, 6), axis=0).ravel()
    for column in (trials.columns.actions, trials.columns.rewards):
        column[:] = column[order]
    assert returns(trials)[-1] < 0.8


class Dial(ToyEnv):
    """The best action is 0.5."""

    def __init__(self):
        super().__init__(reward=lambda env, action: -abs(float(action[0]) - 0.5))


class Timid:
    def act(self, observation):
        return 0.0


@pytest.mark.usefixtures('no_xla')
def test_offline_sac_improves_on_its_logs_unless_it_is_held_to_them():
    def action(**settings):
        algo = RL2SAC(trials=trials, buffer_batch_size=16, steps_per_epoch=3, **settings)
        train(algo, None, 1)
        return MetaEvaluator(test_task_sampler=tasks).evaluate(algo).traces.actions.mean()

    tasks = SetTaskSampler(Dial)
    trials = record_trials(Timid, tasks, 'logs', 100, noise=0.15)
    assert 0.15 < action() < 0.65
    assert abs(action(closeness=100)) < 0.05


def test_sac_looks_further_ahead_with_logs_alone(trials):
    assert RL2SAC(trials=trials).discount == 0.98
    assert RL2SAC(trials=trials, task_sampler=tanks()).discount == 0.95


def test_with_logs_alone_its_values_stop_at_a_trials_end(trials):
    short = {'trials': trials, 'window': 1, 'burn_in': 0}
    assert RL2SAC(**short).join_values
    assert not RL2SAC(**short, task_sampler=tanks()).join_values


@pytest.mark.usefixtures('eager')
@pytest.mark.parametrize(
    ('logged', 'share'),
    [({}, 1), ({'tasks': None}, 8 / (8 + 48)), ({'tasks': [{'load': 1}] * 6}, 8 / (8 + 48))],
)
def test_online_the_loss_on_the_task_counts_for_the_share_of_steps_that_have_one(
    logged, share, trials
):
    trials.columns = trials.columns._replace(**logged)
    online = {'task_sampler': tanks(), 'offline_updates': 1, 'meta_batch_size': 1}
    algo = RL2SAC(trials=trials, **SMALL[RL2SAC] | online)
    train(algo, None, 1)
    rows = {name: x[0] for name, x in algo._minibatches(1, np.random.default_rng(0)).items()}
    critics, _ = algo.losses(rows)
    del rows['task_targets']
    added = critics['Loss'] - algo.losses(rows)[0]['Loss']
    assert float(added) == pytest.approx(0.5 * share * float(critics['TaskLoss']), rel=1e-3)


def test_tasks_that_are_only_names_have_no_estimate(trials):
    trials.columns = trials.columns._replace(tasks=['left', 'right'] * 3)
    assert set_up(RL2BC(trials=trials)).algo.task_estimator() is None


def test_the_critics_draw_each_logged_step_with_a_bounded_force_and_others_freely():
    head = small_policy(Dial(), 'GRU(2)', squash=True).head
    actions, slopes = tf.zeros((1, 4, 1)), tf.constant([0.5, -30, 30, 30])[None, :, None]
    with tf.GradientTape() as tape:
        tape.watch(actions)
        pull = tf.constant([[1, 1, 0.5, 0]])
        value = tf.reduce_mean(slopes * with_bounded_slopes(actions, head, pull, tf.ones((1, 4))))
    np.testing.assert_allclose(4 * np.ravel(tape.gradient(value, actions)), [0.5, -1, 2, 30])


@pytest.mark.usefixtures('eager')
def test_with_logs_rates_fall_by_themselves_and_with_a_budget_but_online_only_so_far(
    trials, monkeypatch
):
    def last_share(length, **settings):
        algo = RL2SAC(trials=trials, **SMALL[RL2SAC] | settings)
        train(algo, None, length)
        return algo.policy_descent.rate / algo.policy_lr

    monkeypatch.setattr('metarl_tf.algos.rl2_sac._HALVING_UPDATES', 1)
    assert last_share(4) == pytest.approx(1 / 4)
    online = {'task_sampler': tanks(), 'offline_updates': 3, 'meta_batch_size': 1}
    assert last_share(4, **online) == pytest.approx(1 / 5)
    assert last_share(Budget(steps=16), **online) == pytest.approx(1 / 5 / 2)


@pytest.mark.usefixtures('eager')
def test_a_clone_acts_alike_in_its_export(trials):
    train(RL2BC(trials=trials, observe_reward=False, **SMALL[RL2BC]), None, 1, folder='run')
    agent = load_agent('run', deterministic=True)
    agent.export('agent.tflite')
    step = Interpreter('agent.tflite').get_signature_runner()
    state, done = np.zeros(step.get_input_details()['state']['shape'], 'f'), np.zeros((), 'f')
    for observation in trials.columns.observations[:3]:
        outputs = step(observation=observation, done=done, state=state)
        np.testing.assert_allclose(outputs['action'], agent.act(observation), rtol=1e-4)
        agent.observe(None, None, False, False)
        state = outputs['next_state']


@pytest.mark.usefixtures('eager')
@pytest.mark.parametrize(('cls', 'online'), [(RL2BC, False), (RL2SAC, False), (RL2SAC, True)])
def test_it_resumes_exactly_from_a_snapshot_that_only_names_its_data(cls, online, trials):
    def run(folder, n_epochs):
        set_seed(2)
        more = (
            {'task_sampler': tanks(), 'offline_updates': 1, 'meta_batch_size': 1} if online else {}
        )
        algo = cls(trials=trials, **SMALL[cls] | more)
        train(algo, None, n_epochs, folder=SnapshotConfig(folder, resume=True))
        return algo

    whole = run('whole', 2)
    run('halves', 1)
    shutil.copytree('halves', 'in_place')
    assert ('HeldOut/ActionLoss' in dict(progress('whole')[0])) != online
    np.testing.assert_array_equal(weights(run('in_place', 2).policy), weights(whole.policy))

    Path('logs').rename('moved')
    assert load_agent('halves').estimator.names == ['gain', 'inlet', 'lag', 'tau']
    trainer = TFTrainer(show_progress=False)
    with pytest.raises(SnapshotError, match='pass them again'):
        trainer.restore('halves')
    with pytest.raises(SnapshotError, match='other data'):
        trainer.restore('halves', trials=record_trials(PIController, tanks(), 'other', 2, 2))
    trainer.restore('halves', trials=load_trials('moved'))
    trainer.resume(2)
    assert progress('halves') == progress('whole')
    np.testing.assert_array_equal(weights(trainer.algo.policy), weights(whole.policy))


@pytest.mark.parametrize('cls', SMALL)
def test_a_snapshot_does_not_grow_with_the_data(cls, trials):
    def size(trials, folder):
        set_up(cls(trials=trials), folder).save()
        return sum(x.stat().st_size for x in Path(folder, 'snapshots').rglob('*') if x.is_file())

    more = record_trials(PIController, tanks(), 'more', 100, 2, noise=0.1)
    assert abs(size(more, 'large') - size(trials, 'small')) < 4000


@pytest.mark.usefixtures('eager')
@pytest.mark.filterwarnings('ignore:The run in')
@pytest.mark.parametrize(
    ('cls', 'settings', 'then'),
    [(RL2BC, {}, RL2PPO), (RL2BC, {'policy_args': {'squash': True}}, RL2SAC), (RL2SAC, {}, RL2SAC)],
)
def test_a_run_on_logs_is_a_warm_start(cls, settings, then, trials):
    first = cls(trials=trials, **SMALL[cls] | settings)
    train(first, None, 1, folder='first')
    second = then(task_sampler=tanks())
    TFTrainer(show_progress=False).setup(second, warm_start='first')
    np.testing.assert_array_equal(weights(second.policy.body), weights(first.policy.body))


def test_what_cannot_work_is_refused(trials):
    class Strong(TankEnv):
        max_power = 20_000.0

    algo = RL2BC(trials=trials)
    trainer, strong = set_up(algo), SetTaskSampler(Strong)
    for call, message in (
        (lambda: trainer.train(Budget(steps=10)), 'takes no env steps'),
        (lambda: MetaEvaluator(test_task_sampler=strong).evaluate(algo), 'action_space of the tri'),
        (lambda: set_up(RL2SAC(trials=trials, task_sampler=strong)), 'action_space of the trials'),
        (lambda: RL2BC(trials='logs'), 'what load_trials returns'),
        (lambda: RL2BC(trials=trials, task_sampler=tanks()), 'from trials alone'),
        (lambda: RL2BC(trials=trials, episodes_per_trial=3), 'episodes_per_trial'),
        (lambda: RL2SAC(trials=trials, episodes_per_trial=3), 'episodes_per_trial'),
        (lambda: RL2SAC(trials=trials, cost_limit=1), 'a task_sampler'),
        (lambda: RL2SAC(task_sampler=tanks(), closeness=1), 'closeness needs trials'),
    ):
        with pytest.raises((TypeError, ValueError), match=message):
            call()


@pytest.mark.usefixtures('eager')
def test_from_a_csv_file_to_an_agent_and_its_own_logs_by_the_command(cli, trials):  # noqa: F811
    logged = trials.columns
    table = pd.DataFrame(logged.observations, columns=['t', 's']).assign(w=logged.actions[:, 0])
    table.assign(reward=logged.rewards, episode=np.arange(48) // 4).to_csv('log.csv', index=False)
    small = ['--set', 'n_train_steps=1', '--set', 'buffer_batch_size=2', '--epochs', 1]
    columns = ['--set', 'trials.observation=t,s', '--set', 'trials.action=w']
    bounds = ['--set', 'trials.action_bounds=0,10000']
    printed = cli('train', 'rl2-bc', '--trials', 'log.csv', *columns, *bounds, *small, '--out', 'r')
    assert '12 trials' in printed
    assert 'held out' in printed
    Path('log.csv').rename('moved.csv')
    assert 'resume --trials' in cli('resume', 'r', '--epochs', 2, status=2)
    cli('resume', 'r', '--epochs', 2, '--trials', 'moved.csv')
    assert 'Mean of 2' in cli('evaluate', 'r', '--env', 'TankEnv', '--tasks', 2)

    short = ['--set', 'env.max_episode_length=4']
    assert 'Mean of 50' in cli('train', 'rl2-bc', 'TankEnv', '--trials', 'logs', *short, *small)
    assert '3 trials' in cli('record', 'runs/rl2-bc_TankEnv', 'again', '--tasks', 3)
    longer = ['--set', 'env.max_episode_length=9']
    assert 'at most the 4 steps' in cli('record', 'runs/rl2-bc_TankEnv', 'x', *longer, status=2)
    controller = ['benchmarks.tank:PIController', 'pi', '--env', 'TankEnv', *short, '--tasks', 2]
    assert '2 episodes, 8 steps' in cli('record', *controller)
    assert '--trials PATH' in cli('train', 'rl2-bc', 'TankEnv', status=2)
    assert 'rl2-bc or rl2-sac' in cli('train', 'ppo', '--trials', 'logs', status=2)
    assert 'Name an ENV' in cli('train', 'rl2-ppo', status=2)


@pytest.mark.usefixtures('eager')
def test_a_runs_snapshots_share_the_trials_or_take_turns_in_each():
    tasks = SetTaskSampler(Dial)
    algo = RL2PPO(task_sampler=tasks, policy_args={'init_std': 1e-4})
    trainer = set_up(algo, 'run')
    for epoch, action in enumerate((-0.5, 0.5)):
        algo.policy.head.mean_layer.biases[0].assign([action])
        trainer._run.progress.epoch = epoch
        trainer._recorder._snapshotter.write(trainer._recorder._contents(), epoch, 'epoch')
    for mode, expected in (('mixed', [-5, -5, 0, 0]), ('history', [-5, 0, -5, 0])):
        found = record_trials('run', tasks, mode, 2, snapshots=mode).returns
        np.testing.assert_allclose(found, expected, atol=0.5)
