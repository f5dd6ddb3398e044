"""DIAYN, and the tasks that are made from its skills."""

import math
import pickle

import numpy as np
import pytest
import scipy.special

from metarl_tf import TFTrainer, load_agent, load_policy, seeding, set_seed
from metarl_tf.algos import DIAYN
from metarl_tf.envs import DiaynEnvWrapper, PointEnv, ReachGoal, RL2Env, normalize
from metarl_tf.experiment import EnvPoolSampler
from metarl_tf.sampler import LocalSampler
from tests.toys import ToyEnv, begin, progress, randomize, sample, small_algo, train, weights


def point():
    return PointEnv(never_done=True, max_episode_length=10)


def test_skills_part_ways_along_the_chosen_axis_and_not_without_the_discriminator():
    spreads, accuracies = [], []
    for rate in (1e-2, 0):
        set_seed(0)
        settings = {'observation_indices': [1], 'discriminator_lr': rate, 'discount': 0.8}
        settings |= {
            'n_train_steps': 200,
            'buffer_batch_size': 64,
            'policy_lr': 5e-3,
            'qf_lr': 5e-3,
        }
        algo, env = small_algo('diayn', point, num_evaluation_episodes=3, **settings)
        algo.policy.discriminator.output_layer.kernels[0].assign(np.zeros((8, 3)))
        train(algo, env, n_epochs=5, batch_size=200, folder='run')
        accuracies.append(float(dict(progress('run')[-1])['Evaluation/DiscriminatorAccuracy']))
        agent, ends = load_agent('run'), []
        for skill in range(3):
            agent.new_task(skill)
            observation, _ = env.reset()
            for _ in range(10):
                observation, *outcome = env.step(agent.act(observation))[:4]
                agent.observe(observation, *outcome)
            assert agent.state.argmax() == skill
            ends.append(observation)
        spreads.append(np.ptp(ends, axis=0))
    assert accuracies == [1, pytest.approx(1 / 3)]
    assert spreads[0][1] > 0.6 > 2 * max(spreads[0][0], *spreads[1])
    with pytest.raises(ValueError, match='at most 2'):
        agent.new_task(3)


@pytest.mark.usefixtures('no_xla')
def test_each_episode_keeps_one_skill_drawn_uniformly_and_the_envs_reward_is_not_used():
    results = []
    for reward in (0.0, 100.0):
        set_seed(0)
        algo, env = small_algo('diayn', lambda r=reward: ToyEnv(reward=lambda env, action: r))
        train(algo, env, n_epochs=1, batch_size=7)
        results.append(weights(algo.policy))
    np.testing.assert_array_equal(*results)
    assert len(set(algo.replay_buffer.sample_path()['skills'])) == 1
    skills = sample(env, algo.policy, 3000).agent_infos['skill'].reshape(-1, 5)
    assert (skills == skills[:, :1]).all()
    np.testing.assert_allclose(np.bincount(skills[:, 0]) / 600, 1 / 3, atol=0.06)


def test_a_skills_task_pays_the_discriminators_reward_on_raw_observations():
    standardized = lambda: normalize(point(), normalize_obs=True)  # noqa: E731
    algo, env = small_algo('diayn', standardized, min_buffer_size=999)
    randomize(algo.policy)
    begin(algo, env, n_epochs=1, folder='run')
    batch = LocalSampler(algo.policy, env).obtain_samples()
    logits = algo.policy.logits(batch.next_observations)
    expected = scipy.special.log_softmax(logits, 1)[:, 2] + math.log(3)
    assert expected.std() > 0.01
    np.testing.assert_array_equal(
        weights(pickle.loads(pickle.dumps(algo)).policy), weights(algo.policy)
    )
    for proposer, make in [(algo, standardized), (load_policy('run'), lambda: normalize(point()))]:
        task = pickle.loads(pickle.dumps(DiaynEnvWrapper(proposer, 3, 2, make())))
        task.reset()
        steps = [task.step(action) for action in batch.actions]
        np.testing.assert_allclose([step[1] for step in steps], expected, atol=1e-5)
        assert 'success' not in steps[0][4]


@pytest.mark.parametrize('name', ['pearl', 'rl2_ppo'])
@pytest.mark.usefixtures('no_xla')
def test_skills_feed_a_meta_learner_whose_agent_runs_on_the_real_env(name):
    proposer, _ = small_algo('diayn', point)
    wrap = RL2Env if name == 'rl2_ppo' else lambda env: env
    tasks = EnvPoolSampler([wrap(DiaynEnvWrapper(proposer, 3, i, point())) for i in range(3)])
    algo, _ = small_algo(name, point, **{'env' if name == 'pearl' else 'task_sampler': tasks})
    train(algo, None, n_epochs=1, folder='run')
    assert abs(float(dict(progress('run')[0])['Evaluation/AverageReturn'])) < 3  # Really, -14.
    assert point().action_space.contains(load_agent('run').act(np.zeros(2)))
    trainer = TFTrainer()
    trainer.restore('run')
    assert trainer.algo.task_sampler.updates[2]().get_wrapper_attr('skill') == 2


def test_a_skills_goal_is_where_it_ends_up_in_raw_units_and_its_task_pays_for_nearness():
    algo, env = small_algo(
        'diayn',
        lambda: normalize(PointEnv(never_done=True, max_episode_length=8), normalize_obs=True),
        observation_indices=[1],
        min_buffer_size=999,
    )
    with pytest.raises(RuntimeError, match='Set up'):
        algo.skill_goals()
    randomize(algo.policy, 2)
    begin(algo, env, n_epochs=1, folder='run')
    steps, seed = algo.training_sampler.total_env_steps, algo.training_sampler.seed
    sampler = LocalSampler(algo.policy, env, n_envs=6, seed=seeding.derive(seed, 'skill goals'))
    batch = sampler.obtain_samples(states=np.eye(3, dtype='f'))
    heights = (0.1 * batch.actions[:, 1]).reshape(6, 8).cumsum(axis=1)
    goals = algo.skill_goals(6)
    assert np.ptp(goals) > 0.3
    np.testing.assert_allclose(goals[:, 0], heights[:, -2:].mean(axis=1), atol=1e-5)
    mirrored = algo.skill_goals(6, reflect=True)[:, 0]
    np.testing.assert_allclose(mirrored, goals[:, 0] * [1, 1, 1, -1, -1, -1], atol=1e-6)
    assert algo.training_sampler.total_env_steps == steps

    trainer = TFTrainer()
    trainer.restore('run')
    for real_goal in [(0.1, 0.1), (-2, 1)]:
        tasks = trainer.algo.skill_tasks(PointEnv(real_goal, never_done=True), 6)
        task = pickle.loads(pickle.dumps(tasks)).updates[4]()
        task.reset()
        _, reward, _, _, info = task.step([0.1, 0.1])
        assert (reward, info) == (pytest.approx(-abs(0.1 - goals[4, 0])), {})


def test_what_cannot_work_is_refused():
    algo = DIAYN(point(), 3, target_entropy=-1.0)
    assert (algo.fixed_alpha, DIAYN(point(), 3).fixed_alpha) == (None, 0.1)
    for make, message in [
        (lambda: DIAYN(point(), 1), 'at least 2'),
        (lambda: DIAYN(point(), 4, algo.policy.inner), 'take 6 inputs .* takes 5'),
        (lambda: DIAYN(point(), 3, observation_indices=[2]), 'at most 1'),
        (lambda: DIAYN(point(), 3, start_steps=9), 'needs a skill'),
        (lambda: DiaynEnvWrapper(algo, 4, 0, point()), 'has 3 skills'),
        (lambda: DiaynEnvWrapper(algo, 3, 3, point()), 'at most 2'),
        (lambda: DiaynEnvWrapper(None, 3, 0, point()), 'task_proposer'),
        (lambda: DiaynEnvWrapper(algo, 3, 0, RL2Env(point())), 'RL2Env goes outside'),
        (lambda: DiaynEnvWrapper(algo, 3, 0, normalize(point(), 2)), 'normalize outside'),
        (lambda: ReachGoal(normalize(point()), [(0, 0)]), 'inside normalize'),
        (lambda: ReachGoal(point(), [(0, 0)], [1]), 'shape'),
        (lambda: ReachGoal(point(), []), 'number of goals'),
    ]:
        with pytest.raises((ValueError, TypeError), match=message):
            make()
