"""PEARL adapts through its latent, and through each thing that its context can be shown."""

import numpy as np
import pytest
from gymnasium import spaces

from metarl_tf import set_seed
from metarl_tf.algos import PEARL
from metarl_tf.experiment import MetaEvaluator, SetTaskSampler
from metarl_tf.policies import TanhGaussianMLPPolicy
from tests.toys import ToyEnv, train


def side(env):
    return np.sign(env.task - 0.5)


def rewarding():
    """One side pays, and the other costs."""
    return ToyEnv(reward=lambda env, a: side(env) * a[0], observation=lambda env: np.zeros(2, 'f'))


def telling():
    """The reward is all but drowned in noise, and the observation after the end shows the side."""
    return ToyEnv(
        reward=lambda env, a: side(env) * a[0] + env.np_random.normal(0, 2),
        observation=lambda env: np.full(2, env.t * side(env), 'f'),
        terminates=lambda env: True,
    )


def rightness(make, explored, **settings):
    """Train, and return how far toward the right side it acts, after some numbers of episodes."""
    set_seed(0)
    tasks = SetTaskSampler(make)
    inner = TanhGaussianMLPPolicy(PEARL.augment_env_spec(make(), 1), hidden_sizes=(16,))
    sizes = {'latent_dim': 1, 'encoder_hidden_sizes': (16,), 'batch_size': 8, 'discount': 0.0}
    sizes |= {'num_steps_prior': 30, 'num_extra_rl_steps_posterior': 0, 'num_initial_steps': 50}
    sizes |= {'num_steps_per_epoch': 500}
    rates = dict.fromkeys(('policy_lr', 'qf_lr', 'context_lr'), 5e-3)
    algo = PEARL(tasks.sample(20), inner, embedding_batch_size=2, **sizes | rates | settings)
    train(algo, None, n_epochs=2)
    for episodes in explored:
        result = MetaEvaluator(
            test_task_sampler=tasks, n_test_tasks=300, n_exploration_eps=episodes
        ).evaluate(algo)
        last = result.episodes.actions[result.episodes.ends[episodes :: episodes + 1], 0]
        yield np.mean(np.sign(np.array(result.tasks) - 0.5) * last)


def test_exploring_unseen_tasks_beats_the_prior():
    adapted, prior = rightness(rewarding, explored=(1, 0))
    assert adapted > 0.8
    assert prior == pytest.approx(0, abs=0.2)


def test_what_only_the_next_observation_shows_is_learned_only_if_it_is_in_the_context():
    (shown,), (hidden,) = (
        rightness(telling, explored=(1,), use_next_obs_in_context=flag) for flag in (True, False)
    )
    assert shown > 0.8 > 0.5 > hidden


@pytest.mark.parametrize('settings', [{}, {'task_loss_weight': 0}], ids=['default', 'control'])
def test_the_latent_learns_a_task_that_the_critics_have_no_use_for(settings):
    def showing():
        return ToyEnv(
            spaces.Box(0, 1, (6,)),
            reward=lambda env, a: a[0],
            observation=lambda env: np.float32([env.t * env.task, *env.np_random.random(5)]),
            terminates=lambda env: True,
        )

    set_seed(0)
    tasks = SetTaskSampler(showing)
    sizes = {'num_train_tasks': 20, 'num_initial_steps': 50, 'num_steps_prior': 50}
    sizes |= {'embedding_batch_size': 1, 'num_steps_per_epoch': 1000, 'latent_dim': 1}
    shape = {'hidden_sizes': (8,)}
    algo = PEARL(task_sampler=tasks, policy_args=shape, **sizes | settings)
    train(algo, None, n_epochs=1)
    evaluator = MetaEvaluator(test_task_sampler=tasks, n_test_tasks=50, n_exploration_eps=1)
    result = evaluator.evaluate(algo)
    likeness = abs(np.corrcoef(result.tasks, result.latents[:, 0])[0, 1])
    assert likeness < 0.5 if settings else likeness > 0.8
