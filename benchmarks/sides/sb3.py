"""The sides of Stable-Baselines3, sb3-contrib and SBX, which share one interface."""

import functools
import importlib

import numpy as np
import torch
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.noise import NormalActionNoise
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from stable_baselines3.common.vec_env import DummyVecEnv

from benchmarks.sides import stopwatch, tasks

LIBRARIES = {'sb3': 'stable_baselines3', 'sb3_contrib': 'sb3_contrib', 'sbx': 'sbx'}


def library(job):
    torch.set_num_threads(job.threads)
    return importlib.import_module(LIBRARIES[job.side])


def learn(model, watch, epoch_steps):
    model.learn(epoch_steps)
    # JAX returns before its last updates are done.
    while model.predict(model.observation_space.sample()) and not watch.lap(model.num_timesteps):
        model.learn(epoch_steps, reset_num_timesteps=False)


def td3(job, watch):
    env = tasks.make(job.env)
    zeros = np.zeros(env.action_space.shape)
    model = library(job).TD3(
        'MlpPolicy',
        env,
        policy_kwargs={'net_arch': job.sizes},
        learning_rate=1e-3,
        batch_size=100,
        learning_starts=job.warm_up - 1,  # It updates once it is past this.
        train_freq=job.cycle_steps,
        gradient_steps=job.updates,
        action_noise=NormalActionNoise(zeros, zeros + 0.1),
        seed=job.seed,
    )
    watch.new_agent = lambda n: lambda x: model.predict(x, deterministic=True)
    watch.notice_updates(model, 'train')
    learn(model, watch, job.cycles * job.cycle_steps)
    cycles = (model.num_timesteps - job.warm_up) // job.cycle_steps + 1
    assert model._n_updates == cycles * job.updates


def on_policy(job, watch):
    envs = make_vec_env(job.env, n_envs=job.n_envs, seed=job.seed)
    algorithm = getattr(library(job), job.algo.upper())
    model = algorithm('MlpPolicy', envs, n_steps=job.steps_per_env, seed=job.seed)
    assert model.batch_size == {'ppo': 64, 'trpo': 128}[job.algo]
    learn(model, watch, job.n_envs * job.steps_per_env)


class Encoder(BaseFeaturesExtractor):
    def __init__(self, space):
        super().__init__(space, 64)
        self.layer = torch.nn.Linear(space.shape[0], 64)

    def forward(self, observations):
        return self.layer(observations).relu()


def recurrent_agent(policy, n):
    states = (torch.zeros(1, n, 64),) * 2

    @torch.no_grad()
    def act(observations):
        nonlocal states
        found, states = policy.get_distribution(torch.tensor(observations), states, torch.zeros(n))
        return found.mode().numpy(), found.sample().numpy()

    return act


def recurrent_ppo(job, watch):
    """RL2, as `RecurrentPPO` on whole trials. Its one kind of memory is an LSTM."""
    envs = DummyVecEnv([functools.partial(tasks.Trial, job, i) for i in range(job.trials)])
    length = job.episodes * tasks.FAMILIES[job.env].limit
    shape = {'lstm_hidden_size': 64, 'log_std_init': np.log(0.6), 'activation_fn': torch.nn.ReLU}
    if job.bare:
        shape |= {'net_arch': [], 'enable_critic_lstm': False}
    else:
        shape |= {'net_arch': [64], 'features_extractor_class': Encoder}
    model = library(job).RecurrentPPO(
        'MlpLstmPolicy',
        envs,
        policy_kwargs=shape,
        n_steps=length,
        batch_size=job.trials * length // job.minibatches,
        n_epochs=job.passes,
        learning_rate=job.rate,
        gamma=job.discount,
        gae_lambda=job.gae_lambda,
        ent_coef=job.entropy,
        seed=job.seed,
    )
    watch.new_agent = functools.partial(recurrent_agent, model.policy)
    learn(model, watch, job.trials * length)


if __name__ == '__main__':
    stopwatch.main({'td3': td3, 'ppo': on_policy, 'trpo': on_policy, 'rl2_ppo': recurrent_ppo})
