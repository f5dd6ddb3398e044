"""Time garage's RL2 on one workload. Runs in garage's own environment, on Python 3.8.

Usage: garage_rl2.py {ppo,trpo} {cheetah,point} EPOCHS [MODEL_XML]
The last line of output is a JSON list of the seconds that each epoch took.
"""

import json
import sys
import tempfile
import time

import gym
import mujoco
import numpy as np
from garage.envs import GymEnv, PointEnv
from garage.experiment import SnapshotConfig, task_sampler
from garage.experiment.deterministic import set_seed
from garage.np.baselines import LinearFeatureBaseline
from garage.sampler import LocalSampler
from garage.tf.algos import RL2PPO, RL2TRPO
from garage.tf.algos.rl2 import RL2Env, RL2Worker
from garage.tf.optimizers import FiniteDifferenceHVP
from garage.tf.policies import GaussianGRUPolicy
from garage.trainer import TFTrainer

TASKS, EPISODES, STEPS = 10, 4, 100


class CheetahVel(gym.Env):
    """HalfCheetahVel on today's MuJoCo bindings, since garage's own needs mujoco-py."""

    def __init__(self):
        self.model = mujoco.MjModel.from_xml_path(sys.argv[4])
        self.data = mujoco.MjData(self.model)
        self.observation_space = gym.spaces.Box(-np.inf, np.inf, (17,))
        self.action_space = gym.spaces.Box(-1.0, 1.0, (6,))
        self.target = 0.0

    def sample_tasks(self, n):
        return [{'velocity': v} for v in np.random.uniform(0, 2, n)]

    def set_task(self, task):
        self.target = task['velocity']

    def observe(self):
        return np.concatenate([self.data.qpos[1:], self.data.qvel])

    def reset(self):
        mujoco.mj_resetData(self.model, self.data)
        self.data.qpos += np.random.uniform(-0.1, 0.1, 9)
        self.data.qvel += np.random.normal(0, 0.1, 9)
        mujoco.mj_forward(self.model, self.data)
        return self.observe()

    def step(self, action):
        before = self.data.qpos[0]
        self.data.ctrl[:] = action
        mujoco.mj_step(self.model, self.data, 5)
        velocity = (self.data.qpos[0] - before) / 0.05
        return self.observe(), -abs(velocity - self.target) - 0.05 * action @ action, False, {}


class EndlessPoint(PointEnv):
    def __init__(self):
        super().__init__(never_done=True, max_episode_length=STEPS)


class Timed:
    """Times the epochs of whichever trainer follows it among a class's bases."""

    def step_epochs(self):
        self.seconds = []
        for epoch in super().step_epochs():
            start = time.perf_counter()
            yield epoch
            self.seconds.append(time.perf_counter() - start)

    def save(self, epoch):
        """Neither side of the comparison writes snapshots."""


class TimedTrainer(Timed, TFTrainer):
    pass


def main(algorithm, family, n_epochs):
    set_seed(1)
    if family == 'cheetah':
        tasks = task_sampler.SetTaskSampler(
            CheetahVel, wrapper=lambda env, _: RL2Env(GymEnv(env, max_episode_length=STEPS))
        )
    else:
        tasks = task_sampler.SetTaskSampler(EndlessPoint, wrapper=lambda env, _: RL2Env(env))
    folder = tempfile.TemporaryDirectory()
    with folder, TimedTrainer(SnapshotConfig(folder.name, 'none', 1)) as trainer:
        envs = tasks.sample(TASKS)
        spec = envs[0]().spec
        policy = GaussianGRUPolicy(env_spec=spec, hidden_dim=64, state_include_action=False)
        sampler = LocalSampler(
            agents=policy,
            envs=envs,
            max_episode_length=STEPS,
            is_tf_worker=True,
            n_workers=TASKS,
            worker_class=RL2Worker,
            worker_args={'n_episodes_per_trial': EPISODES},
        )
        shared = {
            'meta_batch_size': TASKS,
            'task_sampler': tasks,
            'env_spec': spec,
            'policy': policy,
            'baseline': LinearFeatureBaseline(env_spec=spec),
            'sampler': sampler,
            'episodes_per_trial': EPISODES,
        }
        if algorithm == 'ppo':
            passes = {'batch_size': None, 'max_optimization_epochs': 10, 'tolerance': 0}
            algo = RL2PPO(lr_clip_range=0.2, optimizer_args=passes, **shared)
        else:
            # Its exact Hessian product fails on a recurrent policy.
            hessian = {'hvp_approach': FiniteDifferenceHVP(base_eps=1e-5)}
            algo = RL2TRPO(max_kl_step=0.01, optimizer_args=hessian, **shared)
        trainer.setup(algo, envs)
        trainer.train(n_epochs=n_epochs, batch_size=TASKS * EPISODES * STEPS)
        assert trainer.total_env_steps == n_epochs * TASKS * EPISODES * STEPS
    print(json.dumps(trainer.seconds))


if __name__ == '__main__':
    main(sys.argv[1], sys.argv[2], int(sys.argv[3]))
