"""What MTSAC adds to SAC: a temperature for each task, and an equal share of each minibatch."""

import copy

import numpy as np
import pytest

from metarl_tf import TFTrainer, load_agent, set_seed
from metarl_tf.algos import MTSAC, SAC
from metarl_tf.envs import MultiEnvWrapper, round_robin_strategy
from metarl_tf.policies import TanhGaussianMLPPolicy
from metarl_tf.sampler import LocalSampler
from tests.toys import ToyEnv, progress, small_algo, train


def aiming(target, weight, limit=5):
    return ToyEnv(
        reward=lambda env, action: -weight * (action[0] - target) ** 2,
        observation=lambda env: np.zeros(2, 'f'),
        limit=limit,
    )


def test_a_task_with_small_rewards_is_learned_only_with_a_temperature_of_its_own():
    tasks = [aiming(0.5, 10), aiming(-0.5, 0.3)]
    env, spreads = MultiEnvWrapper(tasks, round_robin_strategy, env_names=['loud', 'faint']), {}
    for cls in (SAC, MTSAC):
        set_seed(0)
        settings = {'policy_lr': 1e-2, 'qf_lr': 1e-2, 'discount': 0.0, 'target_entropy': -0.3}
        settings |= {'steps_per_epoch': 5, 'n_train_steps': 200, 'start_steps': 400}
        policy = TanhGaussianMLPPolicy(env, hidden_sizes=(32, 32))
        train(cls(env, policy, min_buffer_size=1, **settings), env, 3, 200, folder='run')
        actions = LocalSampler(policy, env, n_envs=2).obtain_samples(0, 2000).actions
        spreads[cls] = actions.reshape(2, -1).std(axis=1)
    assert spreads[SAC][1] > 3 * spreads[SAC][0]
    assert spreads[MTSAC][1] == pytest.approx(spreads[MTSAC][0], rel=0.4)

    row = {key: float(value) for key, value in progress('run')[-1]}
    assert row['Policy/loud/Alpha'] > 10 * row['Policy/faint/Alpha']
    assert row['Policy/faint/Entropy'] == pytest.approx(-0.3, abs=0.1)
    agent = load_agent('run')
    for task, target in enumerate((0.5, -0.5)):
        agent.new_task(task)
        assert agent.act(np.zeros(2)) == pytest.approx(target, abs=0.1)


@pytest.mark.usefixtures('eager')
def test_a_rare_task_has_its_share_and_one_not_yet_seen_keeps_its_temperature():
    tasks = [aiming(0, 1, limit=2), aiming(0, 1, limit=38), aiming(0, 1)]
    env, seen = MultiEnvWrapper(tasks, round_robin_strategy), []

    class Watched(MTSAC):
        def qf_loss(self, rows, next_values):
            seen.append(np.bincount(np.argmax(rows['observations'][:, 2:], 1)).tolist())
            return super().qf_loss(rows, next_values)

    sizes = {'steps_per_epoch': 1, 'n_train_steps': 2, 'buffer_batch_size': 8, 'n_envs': 1}
    algo = Watched(env, min_buffer_size=1, num_evaluation_episodes=0, **sizes)
    train(algo, env, 1, 40)
    assert seen == [[4, 4]] * 2
    assert (algo.log_alpha.numpy() == 0).tolist() == [False, False, True]


def test_a_subclass_that_leaves_the_tasks_to_be_counted_is_built_again_with_their_number():
    class Mine(MTSAC):
        def __init__(self, spec):
            super().__init__(spec)

    pair = MultiEnvWrapper([ToyEnv(), ToyEnv()])
    TFTrainer().setup(algo := Mine(pair.spec), pair)
    assert copy.deepcopy(algo).log_alpha.shape == (2,)


def test_what_cannot_work_is_refused():
    for algo, env, message in [
        (MTSAC(ToyEnv()), ToyEnv(), 'needs a MultiEnvWrapper'),
        (*small_algo('mtsac', ToyEnv, num_tasks=3), 'num_tasks is 3, but the env has 2'),
    ]:
        with pytest.raises((TypeError, ValueError), match=message):
            TFTrainer().setup(algo, env)
