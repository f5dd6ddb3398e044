"""Small envs, and short ways to build and run algorithms."""

import csv
import os
import re
import shutil
import subprocess
import sys
import threading
from pathlib import Path

import gymnasium
import keras
import numpy as np
import tensorflow as tf
from gymnasium import spaces

from metarl_tf import TFTrainer, algos, set_seed
from metarl_tf.algos import (
    DIAYN,
    PEARL,
    RL2SAC,
    TEPPO,
    MirrorSymmetry,
    NoveltyPPO,
    VariBAD,
)
from metarl_tf.baselines import LinearFeatureBaseline, LinearMultiFeatureBaseline
from metarl_tf.core.checks import parameters
from metarl_tf.core.pictures import pictures_in
from metarl_tf.core.specs import as_env_spec
from metarl_tf.embeddings import GaussianMLPEmbedding, TrajectoryAutoencoder
from metarl_tf.envs import MultiEnvWrapper, PointEnv, RL2Env, normalize
from metarl_tf.experiment import MetaEvaluator, SetTaskSampler
from metarl_tf.memories import Memory
from metarl_tf.policies import (
    CategoricalGRUPolicy,
    CategoricalMLPPolicy,
    ContinuousMLPPolicy,
    GaussianGRUPolicy,
    GaussianMLPPolicy,
    GaussianMLPTaskEmbeddingPolicy,
    MLPPolicy,
    RecurrentPolicy,
    TanhGaussianMLPPolicy,
    VariBADPolicy,
)
from metarl_tf.replay_buffer import PathBuffer
from metarl_tf.sampler import FragmentWorker, LocalSampler
from metarl_tf.saving import get_state

ROOT = Path(__file__).parents[1]
ON_POLICY = ('ppo', 'trpo', 'rl2_ppo', 'rl2_trpo')
OFF_POLICY = ('td3', 'sac')
CLASSES = {
    re.sub(r'^(rl2|maml|te|novelty)', r'\1_', name.lower()): cls
    for name, cls in sorted(vars(algos).items())
    if isinstance(cls, type) and algos.Algorithm in cls.__mro__[1:] and cls is not algos.RL2BC
}
"""Every algorithm that samples an env, by a name such as 'rl2_ppo'. `tests/logged` has the rest."""

ALGORITHMS = tuple(CLASSES)
MAML = tuple(name for name in ALGORITHMS if name.startswith('maml'))
META_LEARNERS = tuple(name for name in ALGORITHMS if 'task_sampler' in parameters(CLASSES[name]))
PAPERS_PEARL = {
    'normalize_args': False,
    'use_next_obs_in_context': False,
    'use_reward_change_in_context': False,
    'scale_context': False,
    'discount': 0.95,
    'reward_scale': 10.0,
    'soft_target_tau': 0.01,
    'n_epochs_per_eval': 1,
    **dict.fromkeys(('policy_lr', 'qf_lr', 'vf_lr', 'context_lr'), 1e-3),
}
"""PEARL as in its paper, to which tests add one mechanism at a time. The stored runs have these."""

MIXED = spaces.Dict(
    z=spaces.Discrete(3),
    a=spaces.Box(-1, 1, (4,), np.float64),
    m=spaces.MultiDiscrete([2, 5]),
    t=spaces.Tuple([spaces.MultiBinary(2), spaces.Box(0, 3, (2, 2), np.uint8)]),
)


class ToyEnv(gymnasium.Env):
    """Random observations and a constant reward, unless a test gives it other functions."""

    def __init__(
        self,
        observation_space=None,
        action_space=None,
        limit=5,
        reward=lambda env, action: 1.0,
        terminates=lambda env: False,
        info=lambda env: {},
        observation=None,
    ):
        self.observation_space = observation_space or spaces.Box(-1, 1, (2,))
        self.action_space = action_space or spaces.Box(-1, 1, (1,))
        self.max_episode_length = limit
        self.reward, self.terminates, self.info = reward, terminates, info
        self.observation, self.task, self.closed = observation, 0.0, False

    def sample_tasks(self, n):
        return self.np_random.uniform(size=n).tolist()

    def set_task(self, task):
        self.task = task

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        if self.observation is None:
            self.observation_space.seed(seed)
        self.t = 0
        return self.observe(), {}

    def observe(self):
        return self.observation(self) if self.observation else self.observation_space.sample()

    def step(self, action):
        assert self.action_space.contains(action), action
        self.t += 1
        reward = self.reward(self, action)
        return self.observe(), reward, self.terminates(self), False, self.info(self)

    def close(self):
        self.closed = True


class Robot(PointEnv):
    """Can be neither pickled nor copied."""

    def __init__(self):
        super().__init__(max_episode_length=6)
        self.lock = threading.Lock()

    def step(self, action):
        with self.lock:
            return super().step(action)


@keras.saving.register_keras_serializable('tests')
class RunningPeak(Memory):
    """A user's memory, whose state has parts of two types and is not zero when it is blank."""

    def __init__(self, units, **kwargs):
        super().__init__(**kwargs)
        self.output_size, self.dense = units, keras.layers.Dense(units, 'tanh')

    def build(self, inputs_shape):
        self.dense.build(inputs_shape)

    def initial_state(self, n):
        return {'peak': tf.fill((n, self.output_size), -np.inf), 'steps': tf.zeros(n, tf.int32)}

    def call(self, inputs, state):
        peak, steps, outputs = state['peak'], state['steps'], []
        for value in tf.unstack(self.dense(inputs), axis=1):
            peak, steps = tf.maximum(peak, value), steps + 1
            outputs.append(peak / tf.cast(steps[:, None], tf.float32))
        return tf.stack(outputs, 1), {'peak': peak, 'steps': steps}


def counter(env):
    return np.full(2, env.t / 100, np.float32)


def ragged(env):
    return bool(env.np_random.random() < 0.2)


def small_policy(env, memory=False, **kwargs):
    discrete = isinstance(env.action_space, spaces.Discrete)
    sizes = {'encoder_sizes': (8,), 'head_sizes': (8,)}
    if not isinstance(memory, bool):
        return RecurrentPolicy(env, memory=memory, **sizes | kwargs)
    if not (discrete or isinstance(env.action_space, spaces.Box)):
        return small_policy(env, 'GRU(8)') if memory else MLPPolicy(env, hidden_sizes=(8,))
    if memory:
        sizes |= {} if 'cell' in kwargs else {'hidden_dim': 8}
        return (CategoricalGRUPolicy if discrete else GaussianGRUPolicy)(env, **sizes | kwargs)
    cls = CategoricalMLPPolicy if discrete else GaussianMLPPolicy
    return cls(env, **{'hidden_sizes': (8,)} | kwargs)


def known_autoencoder(env, center=0.0, **kwargs):
    """Return one that answers every window with a constant, as if it had been fitted to that."""
    autoencoder = TrajectoryAutoencoder(env, hidden_sizes=(2,), **kwargs)
    autoencoder.output_layer.kernels[0].assign(0 * autoencoder.output_layer.kernels[0])
    autoencoder.center.assign(autoencoder.center + center)
    autoencoder.spread.assign(1.0)
    return autoencoder


def small_algo(name, make_env, **kwargs):
    """Return an algorithm with a tiny policy, and the env to set it up with."""
    cls = CLASSES[name]
    if name == 'pearl':
        env = make_env()
        sizes = {'env': SetTaskSampler(make_env).sample(4), 'latent_dim': 2, 'num_tasks_sample': 2}
        sizes |= dict.fromkeys(('num_initial_steps', 'num_steps_prior', 'num_steps_posterior'), 5)
        sizes |= {'num_extra_rl_steps_posterior': 5, 'num_steps_per_epoch': 3, 'batch_size': 4}
        sizes |= {'meta_batch_size': 3, 'embedding_batch_size': 6, 'encoder_hidden_sizes': (8,)}
        spec = PEARL.augment_env_spec(env, 2)
        inner = TanhGaussianMLPPolicy(spec, hidden_sizes=(8,), latent_dim=2)
        return PEARL(**sizes | {'inner_policy': inner} | kwargs), env
    if name in (*OFF_POLICY, 'mtsac', 'diayn'):
        env = MultiEnvWrapper([make_env(), make_env()]) if name == 'mtsac' else make_env()
        sizes = {'steps_per_epoch': 2, 'n_train_steps': 3, 'buffer_batch_size': 8}
        sizes |= {'min_buffer_size': 1, 'num_evaluation_episodes': 2}
        if name == 'diayn':
            inner = TanhGaussianMLPPolicy(DIAYN.augment_env_spec(env, 3), hidden_sizes=(16,))
            return DIAYN(env, 3, inner, discriminator_hidden_sizes=(8,), **sizes | kwargs), env
        kind = ContinuousMLPPolicy if name == 'td3' else TanhGaussianMLPPolicy
        policy = kwargs.pop('policy', None) or kind(env, hidden_sizes=(8,))
        return cls(env, policy, **sizes | {'start_steps': 10} | kwargs), env
    if name == 'te_ppo':
        env = MultiEnvWrapper([make_env() for _ in range(3)], mode='vanilla')
        encoder = GaussianMLPEmbedding(TEPPO.get_encoder_spec(env.task_space, 2), hidden_sizes=(4,))
        parts = {
            'policy': GaussianMLPTaskEmbeddingPolicy(env, encoder, hidden_sizes=(8,)),
            'baseline': LinearMultiFeatureBaseline(env, ['observations', 'tasks', 'latents']),
            'inference': GaussianMLPEmbedding(TEPPO.get_infer_spec(env, 2, 3), hidden_sizes=(4,)),
        }
        return TEPPO(env, **parts | kwargs), env
    if name == 'novelty_ppo':
        env = make_env()
        spec = as_env_spec(env)
        widths = (spec.observation_space.flat_dim, spec.action_space.flat_dim)
        parts = {
            'baseline': LinearFeatureBaseline(env),
            'novelty_baseline': LinearFeatureBaseline(env),
            'autoencoders': [known_autoencoder(env)],
            'mirror': MirrorSymmetry(*(range(width)[::-1] for width in widths)),
        }
        return NoveltyPPO(env, small_policy(env), **parts | kwargs), env
    if name in ('ppo', 'trpo'):
        env = make_env()
        kwargs.setdefault('baseline', LinearFeatureBaseline(env))
        policy = kwargs.pop('policy', None) or small_policy(env)
        return cls(env, policy, **kwargs), env
    if name in MAML:
        env = make_env()
        sizes = {'task_sampler': SetTaskSampler(make_env), 'meta_batch_size': 2}
        parts = {'policy': MLPPolicy(env, hidden_sizes=(8,), trunk=None), 'episodes_per_step': 2}
        return cls(**sizes | parts | kwargs), env
    tasks = SetTaskSampler(lambda: RL2Env(make_env()))
    env = tasks.sample(1)[0]()
    kwargs = {'meta_batch_size': 4, 'episodes_per_trial': 2} | kwargs
    if name == 'varibad':
        shape = {'encoder_sizes': (8,), 'hidden_sizes': (8,), 'readout': 'product'}
        policy = VariBADPolicy(env, memory='GRU(8)', **shape)
        sizes = dict.fromkeys(('n_train_steps', 'buffer_batch_size', 'n_beliefs', 'n_decoded'), 2)
        parts = {'task_sampler': tasks, 'policy': policy, 'decoder_sizes': (8,)}
        return VariBAD(
            **parts | sizes | {'baseline': LinearFeatureBaseline(policy.inner.env_spec)} | kwargs
        ), env
    if name == 'rl2_sac':
        squash = isinstance(env.action_space, spaces.Box)
        shape = {'squash': squash, 'std_share_network': squash, 'embed_apart': True}
        shape['use_changes'] = not pictures_in(as_env_spec(env).observation_space)
        sizes = {'steps_per_epoch': 2, 'n_train_steps': 3, 'buffer_batch_size': 8}
        parts = {'task_sampler': tasks, 'policy': small_policy(env, 'GRU(8)', **shape)}
        return RL2SAC(**parts | sizes | {'min_buffer_size': 1} | kwargs), env
    policy = kwargs.pop('policy', None) or small_policy(env, memory=True)
    return cls(env_spec=env, policy=policy, **{'task_sampler': tasks} | kwargs), env


def batch_size_of(algo, steps=40):
    return None if algo.task_sampler else steps


def train(algo, env, n_epochs=2, batch_size=40, folder=None, callbacks=(), **setup):
    with TFTrainer(folder, show_progress=False) as trainer:
        trainer.setup(algo, env, **setup)
        trainer.train(n_epochs, batch_size_of(algo, batch_size), callbacks=callbacks)
    return trainer


def begin(algo, env, n_epochs=2, **kwargs):
    """Do the first epochs of a long run, which may end before its first update."""
    return train(algo, env, 1000, callbacks=[lambda t, _: t.epochs_done == n_epochs], **kwargs)


def stateful_run(name, folder, **setup):
    """Return a trainer, set up with every kind of state that the algorithm can have."""

    def make_env():
        env = PointEnv(goal=(0.2, 0.2), goal_range=(-0.3, 0.3), max_episode_length=7)
        return normalize(env, normalize_obs=True, normalize_reward=True)

    kwargs = {'baseline': None} if name in ('ppo', 'rl2_ppo', 'rl2_trpo') else {}
    if name in (*OFF_POLICY, 'mtsac'):
        kwargs = {'n_envs': 3, 'start_steps': 250, 'replay_buffer': PathBuffer(200)}
    if name.endswith('ppo'):
        kwargs['optimizer_args'] = {'decay_epochs': 100, 'max_optimization_epochs': 2}
    if name == 'pearl':
        kwargs = {'replay_buffer_size': 30}
    if name == 'rl2_sac':
        kwargs = {'replay_buffer': PathBuffer(200), 'window': 4, 'burn_in': 2}
    if name == 'varibad':
        kwargs = {'replay_buffer': PathBuffer(200), 'decode_state': True}
    if name in META_LEARNERS:
        is_bare = name in ('pearl', *MAML)
        tests = SetTaskSampler(make_env if is_bare else lambda: RL2Env(make_env()))
        evaluator = MetaEvaluator(test_task_sampler=tests, n_test_tasks=3)
        kwargs |= {'meta_evaluator': evaluator, 'n_epochs_per_eval': 2}
    trainer = TFTrainer(folder, show_progress=False)
    trainer.setup(
        *small_algo(name, make_env, **kwargs),
        worker_class=FragmentWorker if name == 'ppo' else None,
        **setup,
    )
    return trainer


def train_stateful_run(name, folder, n_epochs, callbacks=(), seed=7):
    set_seed(seed)
    trainer = stateful_run(name, folder)
    trainer.train(n_epochs, batch_size_of(trainer.algo), callbacks=callbacks)
    return trainer


def train_in_two_halves(name, halfway, whole):
    """Train a `stateful_run` for six epochs in `whole`, and copy it to `halfway` after three."""

    def copy(trainer, metrics):
        if trainer.epochs_done == 3:
            shutil.copytree(whole, halfway)

    train_stateful_run(name, whole, 6, [copy])


def sample(env, policy=None, steps=None, **kwargs):
    return LocalSampler(policy or small_policy(env), env, **kwargs).obtain_samples(0, steps)


def leaves(state):
    if isinstance(state, dict):
        return [leaf for part in state.values() for leaf in leaves(part)]
    return [np.asarray(state)] if isinstance(state, np.ndarray | float | int) else []


def weights(model):
    return np.concatenate([leaf.ravel() for leaf in leaves(get_state(model))])


def randomize(model, scale=0.5):
    rng = np.random.default_rng(0)
    for variable in model.trainable_variables:
        variable.assign(rng.normal(0, scale, variable.shape))
    return model


def progress(folder):
    """Return the rows of progress.csv, apart from the clock's columns."""
    with (Path(folder) / 'progress.csv').open(newline='', encoding='utf-8') as file:
        return [[(k, v) for k, v in row.items() if 'Time' not in k] for row in csv.DictReader(file)]


def python(*args, wait=True):
    """Run a new Python process that can import the tests."""
    command = [sys.executable, *map(str, args)]
    options = {'env': os.environ | {'PYTHONPATH': str(ROOT)}, 'text': True}
    if not wait:
        return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, **options)
    result = subprocess.run(command, capture_output=True, timeout=400, **options)
    assert result.returncode == 0, result.stderr
    return result
