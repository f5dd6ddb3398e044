"""Agents that were trained with `observe_reward=False`."""

import numpy as np
import pytest
from ai_edge_litert.interpreter import Interpreter

from metarl_tf import TFTrainer, load_agent
from metarl_tf.algos import MAMLPPO, PEARL, RL2PPO
from metarl_tf.envs import GymEnv, PointEnv, RL2Env
from metarl_tf.experiment import EnvPoolSampler, MetaEvaluator, SetTaskSampler
from tests.toys import CLASSES, MAML, META_LEARNERS, randomize, small_algo


def point():
    return PointEnv(max_episode_length=3, never_done=True)


def saved(algo):
    randomize(algo.policy, 0.1)
    trainer = TFTrainer('run')
    trainer.setup(algo)
    trainer.save()
    return load_agent('run')


def play(agent, told):
    """Return the steps of two episodes, in which the agent is given `told(reward)`."""
    env, steps = point(), []
    agent.new_task(seed=0)
    for t in range(6):
        observation = env.reset()[0] if t % 3 == 0 else steps[-1][2]
        action = agent.act(observation)
        following, reward, *ends = env.step(action)[:4]
        agent.observe(following, told(reward), *ends)
        steps.append((observation, action, following))
    return np.array(steps)


@pytest.mark.parametrize('cls', [CLASSES[name] for name in META_LEARNERS if name not in MAML])
def test_the_actions_are_the_same_whatever_the_rewards(cls):
    tasks = SetTaskSampler(point)
    agent = saved(algo := cls(task_sampler=tasks, observe_reward=False))
    steps = play(agent, lambda reward: None)
    assert not agent.needs_reward
    quiet = play(load_agent('run', deterministic=True), lambda reward: None)
    assert (quiet[0, 1] != quiet[3, 1]).all()  # It does remember the first episode.
    for told in (lambda reward: reward, lambda reward: np.nan):
        np.testing.assert_array_equal(play(agent, told), steps)

    # Nor do they matter in sampling: these tasks differ in their rewards alone.
    settings = {'n_test_tasks': 2, 'deterministic_exploration': True}
    result = MetaEvaluator(test_task_sampler=tasks, **settings).evaluate(algo)
    np.testing.assert_array_equal(*np.split(result.episodes.actions, 2))
    assert np.ptp(result.returns[:, 0])

    control = saved(cls(task_sampler=tasks))
    assert (play(control, lambda reward: reward) != play(control, lambda reward: 0)).any()
    with pytest.raises(ValueError, match='observe_reward=False'):
        play(control, lambda reward: None)


@pytest.mark.parametrize('cls', [RL2PPO, PEARL])
def test_the_export_takes_no_reward(cls):
    agent = saved(cls(task_sampler=SetTaskSampler(point), observe_reward=False))
    agent.new_task(seed=0)
    agent.export('agent.tflite')
    step = Interpreter('agent.tflite').get_signature_runner()
    inputs = step.get_input_details()
    assert inputs.keys() - {'next_observation'} == {'observation', 'done', 'state'}
    state, last = np.zeros(inputs['state']['shape'], 'f'), np.zeros(2, 'f')
    state[-1] = 1  # The start of that seed's noise.
    for t, (observation, action, following) in enumerate(play(agent, lambda r: None).astype('f')):
        given = {'observation': observation, 'next_observation': last, 'state': state}
        given['done'] = np.array(t == 3, 'f')
        result = step(**{name: given[name] for name in inputs})
        np.testing.assert_allclose(result['action'], action, atol=1e-6)
        state, last = result['next_state'], following


def test_it_holds_for_tasks_that_the_user_wrapped_and_leaves_those_as_they_were():
    env = GymEnv(RL2Env(point()))
    algo, _ = small_algo('rl2_ppo', point, task_sampler=EnvPoolSampler([env]), observe_reward=False)
    assert not saved(algo).needs_reward
    env.reset()
    assert env.step(np.zeros(2))[0][-2] < 0


def test_what_needs_the_reward_is_refused_and_a_plain_agent_needs_none():
    tasks = {'task_sampler': SetTaskSampler(point), 'observe_reward': False}
    with pytest.raises(ValueError, match='gradient of the reward'):
        MAMLPPO(**tasks)
    with pytest.raises(ValueError, match='needs use_zero_rewards_in_context=True'):
        PEARL(**tasks, use_zero_rewards_in_context=False)
    with pytest.raises(TypeError, match='True or False'):
        RL2PPO(**tasks | {'observe_reward': 'no'})
    trainer = TFTrainer('plain')
    trainer.setup(*small_algo('ppo', point))
    trainer.save()
    assert play(load_agent('plain'), lambda reward: None).shape == (6, 3, 2)
