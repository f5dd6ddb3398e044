"""Latents are the memory, and a limit for evaluation holds."""

import keras
import numpy as np
import pytest

from metarl_tf import load_agent
from metarl_tf.algos import RL2PPO
from metarl_tf.experiment import MetaEvaluator, SetTaskSampler
from tests.deploy.test_as_evaluated import play, point, save, trials
from tests.toys import small_algo, train


@pytest.mark.parametrize('own_cell', [False, True])
def test_latents_are_the_memory_without_the_last_inputs(own_cell):
    tasks = SetTaskSampler(point)
    memory = {'cell': keras.layers.GRUCell(4)} if own_cell else {'hidden_dim': 4}
    save(algo := RL2PPO(task_sampler=tasks, policy_args=memory))
    result = MetaEvaluator(test_task_sampler=tasks, n_test_tasks=2).evaluate(algo)
    agent, (env, seeds, noise_seed, _) = load_agent('run'), next(trials(result))
    agent.new_task(seed=noise_seed)
    play(agent, env, seeds[:1])
    assert agent.state.shape == (7 + 4,)
    np.testing.assert_array_equal(agent.latent, agent.state[7:])
    np.testing.assert_allclose(result.latents[0], agent.latent, atol=1e-6)


def test_a_limit_for_evaluation_that_the_env_would_cut_short_is_refused():
    with pytest.raises(ValueError, match=r'is 4, but .* after 3 steps'):
        train(*small_algo('sac', point, max_episode_length_eval=4))
