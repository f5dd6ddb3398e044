"""What the runs in `pictures/` were trained on. The last release of format 2 stored them.

Their pickles name `Screen`, `Screens` and `normalized_stack`. Each run of `build` has what
`actions_of` returned then in `actions.txt`, its policy or its critic in `model.keras`, and what
`outputs_of` returned for that in `outputs.txt`. The runs of `build_with_env` have only the last.
"""

import functools

import gymnasium
import numpy as np

from metarl_tf.algos import PPO, RL2PPO, RL2SAC, TD3
from metarl_tf.algos.rl2 import PLAIN
from metarl_tf.baselines import LinearFeatureBaseline
from metarl_tf.envs import RL2Env, normalize
from metarl_tf.experiment import SetTaskSampler
from metarl_tf.policies import ContinuousMLPPolicy, MLPPolicy, RecurrentPolicy
from metarl_tf.q_functions import ContinuousMLPQFunction, RecurrentQFunction
from metarl_tf.replay_buffer import PathBuffer

SHAPES = {'grid': (16, 16, 1), 'stack': (2, 1, 5, 5), 'vector': (2,)}


class Screen(gymnasium.Env):
    """Random pixels, and a reward for an action that is near the task."""

    action_space, max_episode_length = gymnasium.spaces.Box(-1, 1, (1,)), 4

    def __init__(self, shape):
        self.observation_space, self.task = gymnasium.spaces.Box(0, 255, shape, np.uint8), 0.0

    def sample_tasks(self, n):
        return self.np_random.uniform(-1, 1, n).tolist()

    def set_task(self, task):
        self.task = task

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self._look(), {}

    def step(self, action):
        return self._look(), -abs(float(action[0]) - self.task), False, False, {}

    def _look(self):
        return self.np_random.integers(256, size=self.observation_space.shape, dtype=np.uint8)


class Screens(Screen):
    """A Dict of a stack, and of another part that is a picture or not."""

    def __init__(self, other_shape):
        super().__init__(SHAPES['stack'])
        other = gymnasium.spaces.Box(0, 255, other_shape, np.uint8)
        self.observation_space = gymnasium.spaces.Dict(a=self.observation_space, b=other)

    def _look(self):
        parts = self.observation_space.items()
        return {key: self.np_random.integers(256, size=x.shape, dtype=np.uint8) for key, x in parts}


def normalized_stack():
    return normalize(Screen(SHAPES['stack']), normalize_obs='vectors')


def build_with_env(name):
    """Return the algorithm of 'ppo-function', 'ppo-instance' or 'td3-bare', and its env."""
    small = {'hidden_sizes': (4,), 'output_w_init': 'glorot_uniform'}
    if name == 'td3-bare':
        env = Screens((2,))
        networks = ContinuousMLPPolicy(env, **small), ContinuousMLPQFunction(env, **small)
        settings = {'min_buffer_size': 1, 'steps_per_epoch': 1, 'n_train_steps': 2}
        settings |= {'buffer_batch_size': 2, 'num_evaluation_episodes': 1}
        settings |= {'replay_buffer': PathBuffer(100), 'eval_env': Screens((2,))}
        return TD3(env_spec=env, policy=networks[0], qf=networks[1], **settings), env
    if name == 'ppo-function':
        env, given = normalized_stack(), normalized_stack
    else:
        env = given = normalize(RL2Env(Screens((5, 5))), normalize_obs='vectors')
    steps = {'optimizer': 'sgd', 'max_optimization_epochs': 1, 'n_minibatches': 1}
    return PPO(
        env, MLPPolicy(env, **small), LinearFeatureBaseline(env), optimizer_args=steps
    ), given


def build(name, policy_args=None, **settings):
    """Return the algorithm of a run such as 'rl2_ppo-grid'."""
    kind, screen = name.split('-')
    make_env = functools.partial(Screen, SHAPES[screen])
    policy_args = {'output_w_init': 'glorot_uniform', **(policy_args or {})}
    policy_args |= {'memory': 'GRU(4)', 'encoder_sizes': (4,), 'head_sizes': (4,)}
    settings |= {'task_sampler': SetTaskSampler(make_env), 'meta_batch_size': 2}
    if kind == 'rl2_ppo':
        steps = {'optimizer': 'sgd', 'max_optimization_epochs': 1, 'n_minibatches': 1}
        # The changelog's upgrade step, for a run that had the defaults of format 2.
        steps |= {'learning_rate': 3e-3}
        policy_args |= {'readout': None}
        settings = {'discount': 0.97} | settings
        return RL2PPO(policy_args=policy_args, optimizer_args=steps, **PLAIN | settings)
    env = RL2Env(make_env())
    policy = RecurrentPolicy(env, squash=True, **policy_args)
    sizes = {'memory': 'GRU(4)', 'encoder_sizes': (4,), 'head_sizes': (4, 4)}
    qf = RecurrentQFunction(env, layer_normalization=True, **sizes)
    settings |= {'steps_per_epoch': 1, 'n_train_steps': 2, 'buffer_batch_size': 2}
    # That step again.
    settings |= dict.fromkeys(('policy_optimizer', 'qf_optimizer', 'memory_optimizer'), 'adam')
    settings |= {'task_loss_weight': 0, 'exploration_bonus': 0, 'join_values': True}
    settings |= {'policy_lr': 2e-3, 'memory_lr': 1e-3}
    return RL2SAC(policy=policy, qf=qf, normalize_args={}, min_buffer_size=1, **settings)


def actions_of(agent, env):
    observation, _ = env.reset(seed=0)
    actions = []
    for _ in range(4):
        actions.append(agent.act(observation))
        observation, *outcome = env.step(actions[-1])[:4]
        agent.observe(observation, *outcome)
    return np.ravel(actions)


def outputs_of(model):
    """Return a policy's means, or a critic's values, for some fixed inputs."""
    rng = np.random.default_rng(0)
    observations = rng.integers(256, size=(2, 3, model.env_spec.observation_space.flat_dim))
    if isinstance(model, RecurrentQFunction):
        clock, actions = rng.random((2, 3, 2), 'f'), rng.random((2, 3, 1), 'f')
        return np.ravel(model(observations.astype('f') / 99, clock, actions))
    if isinstance(model, ContinuousMLPPolicy):
        return np.ravel(model.get_actions(observations[0].astype('f') / 999)[0])
    return np.ravel(model(observations[0].astype('f'))[0]['mean'])
