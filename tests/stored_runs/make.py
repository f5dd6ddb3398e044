"""Store one tiny run for each algorithm that has none yet in the present snapshot format.

    python -m tests.stored_runs.make

A stored run is never made again: it stands for what users have on their disks. Its pickles hold no
functions, whose bytecode would tie it to one version of Python.
"""

import copy
import functools
import shutil
import tempfile
from pathlib import Path

import numpy as np

from metarl_tf import TFTrainer, algos, configure, load_agent, load_trials, set_seed
from metarl_tf.algos.novel_policies import save_autoencoder
from metarl_tf.baselines import LinearFeatureBaseline
from metarl_tf.envs import GymEnv, PointEnv, RL2Env, normalize
from metarl_tf.experiment import EnvPoolSampler, MetaEvaluator, SetTaskSampler
from metarl_tf.experiment.snapshot import FORMAT_VERSION
from metarl_tf.policies import MAMLPolicy, SkillPolicy, TanhGaussianMLPPolicy, VariBADPolicy
from metarl_tf.replay_buffer import PathBuffer
from metarl_tf.sampler import FragmentWorker
from tests.toys import (
    ALGORITHMS,
    MAML,
    OFF_POLICY,
    PAPERS_PEARL,
    batch_size_of,
    small_algo,
    small_policy,
)

FROM_LOGS = ('rl2_bc', 'offline_rl2_sac')
LOG = Path(__file__).with_name('point_log.csv')
"""Six trials of random actions on `PointEnv`. A run looks for it in the working folder."""


def logged_trials():
    columns = {'observation': ['x', 'y'], 'action': ['dx', 'dy'], 'task': ['goal_x', 'goal_y']}
    trials = load_trials(LOG, GymEnv(PointEnv(), max_episode_length=7), trial='trial', **columns)
    trials.record(path=LOG.name)
    return trials


def wrapped(env):
    return normalize(GymEnv(env, max_episode_length=7), normalize_obs=True, normalize_reward=True)


def build(name):
    """Return an algorithm, and the arguments of its setup."""
    env = wrapped(PointEnv())
    if name in FROM_LOGS:
        cls = algos.RL2BC if name == 'rl2_bc' else algos.RL2SAC
        sizes = {'memory': 'GRU(8)', 'n_train_steps': 2, 'buffer_batch_size': 2}
        sizes['policy_args'] = {'encoder_sizes': (8,), 'readout': None, 'head_sizes': (8,)}
        return cls(trials=logged_trials(), **sizes), {}
    if name == 'ppo':
        algo = algos.PPO(env, small_policy(env), n_envs=2, optimizer_args={'decay_epochs': 9})
        return algo, {'env': env, 'worker_class': FragmentWorker}
    if name == 'trpo':
        return algos.TRPO(env, small_policy(env), LinearFeatureBaseline(env)), {'env': env}
    if name in ('te_ppo', 'novelty_ppo'):
        algo, tasks = small_algo(name, lambda: wrapped(PointEnv()))
        return algo, {'env': tasks}
    if name == 'pearl':
        tasks = SetTaskSampler(functools.partial(normalize, env))
        settings = {'test_env_sampler': tasks, 'num_test_tasks': 2, 'use_next_obs_in_context': True}
        spec = algos.PEARL.augment_env_spec(env, 2)
        settings['inner_policy'] = TanhGaussianMLPPolicy(spec, hidden_sizes=(8,))
        return small_algo(name, lambda: env, env=tasks.sample(3), **PAPERS_PEARL | settings)[0], {}
    if name in (*OFF_POLICY, 'mtsac', 'diayn'):
        sizes = {'n_envs': 2, 'replay_buffer': PathBuffer(100)}
        algo, env = small_algo(name, lambda: wrapped(PointEnv()), **sizes)
        return algo, {'env': env}
    tasks = SetTaskSampler(functools.partial(RL2Env, env))
    if name in ('varibad', *MAML):
        own = tasks if name == 'varibad' else SetTaskSampler(functools.partial(copy.deepcopy, env))
        # More iterations, on so few steps, make the next epoch hang on float32's rounding.
        settings = {'optimizer_args': {'cg_iters': 2}} if name == 'maml_trpo' else {}
        if name == 'varibad':
            sizes = {'encoder_sizes': (8,), 'hidden_sizes': (8,)}
            settings['policy'] = VariBADPolicy(RL2Env(env), memory='GRU(8)', **sizes)
        return small_algo(name, lambda: env, task_sampler=own, **settings)[0], {}
    if name == 'rl2_sac':
        return small_algo(name, lambda: env, task_sampler=tasks, window=4, burn_in=2)[0], {}
    tests = EnvPoolSampler([RL2Env(wrapped(PointEnv(goal))) for goal in [(1, 0), (0, 1)]])
    algo = (algos.RL2PPO if name == 'rl2_ppo' else algos.RL2TRPO)(
        env_spec=RL2Env(env),
        policy=small_policy(RL2Env(env), memory=True),
        task_sampler=tasks if name == 'rl2_ppo' else tasks.split(4, 1)[0],
        meta_batch_size=3,
        episodes_per_trial=2,
        meta_evaluator=MetaEvaluator(test_task_sampler=tests),
        n_epochs_per_eval=1,
    )
    return algo, {}


def actions_of(folder):
    agent, env, actions = load_agent(folder), PointEnv(), []
    agent.deterministic = not isinstance(agent.policy, MAMLPolicy)
    agent.new_task(1 if agent.num_tasks and not isinstance(agent.policy, SkillPolicy) else None)
    observation, _ = env.reset(seed=0)
    for _ in range(5):
        actions.append(agent.act(observation))
        observation, *outcome = env.step(actions[-1])[:4]
        agent.observe(observation, *outcome)
    return np.array(actions)


def store(name, target):
    """Keep the run after two epochs, its agent's actions, and the row of a third epoch."""
    set_seed(0)
    algo, setup = build(name)
    with tempfile.TemporaryDirectory() as scratch:
        trainer = TFTrainer(scratch, show_progress=False)
        trainer.setup(algo, **setup)
        trainer.train(2, batch_size_of(algo))
        spare = shutil.ignore_patterns('.lock', 'debug.log', 'events.*', 'last_000001', 'meta_test')
        shutil.copytree(scratch, target, ignore=spare)
        if name == 'novelty_ppo':
            save_autoencoder(algo.autoencoders[0], target)
        np.savetxt(target / 'actions.txt', actions_of(target))
        trainer.resume(3)
        (target / 'continued').mkdir()
        shutil.copy(Path(scratch, 'progress.csv'), target / 'continued')


if __name__ == '__main__':
    configure(threads=1)
    for algorithm in (*ALGORITHMS, *FROM_LOGS):
        folder = Path(__file__).parent / f'format_{FORMAT_VERSION}' / algorithm
        if not folder.exists():
            store(algorithm, folder)
