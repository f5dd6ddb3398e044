"""Old call forms mean what they used to."""

import json
import os
import pickle
import re
import warnings
from pathlib import Path

import akro
import numpy as np
import pytest
import tensorflow as tf
from dowel import tabular

import metarl_tf
from metarl_tf import algos, compat, load_agent
from metarl_tf.compat import notices
from metarl_tf.compat.translation import RENAMED
from tests.toys import ROOT, progress, sample

pytestmark = [
    pytest.mark.filterwarnings('ignore:.*(is ignored|is gone)'),
    pytest.mark.usefixtures('no_xla'),
]


@pytest.fixture(autouse=True)
def _warn_anew():
    notices._given.clear()


def pytorchs(module, name):
    return type(name, (), {'__module__': module})


class Drift(compat.gym.Env):
    """An env of the old gym. It ends by itself on a negative task, and else runs out of time."""

    observation_space, action_space = akro.Box(-9, 9, (1,)), akro.Box(-2, 2, (1,))
    task = 1.0

    def seed(self, seed):
        self.rng = np.random.RandomState(seed)

    def sample_tasks(self, n):
        return list(self.rng.uniform(0, 1, n))

    def set_task(self, task):
        self.task = task

    def reset(self):
        self.t = 0
        return self.rng.randn(1)

    def step(self, action):
        self.t += 1
        info = {'TimeLimit.truncated': self.task > 0} if self.t == 4 else {}
        return self.rng.randn(1), self.task * action[0], self.t == 4, info


class Garages(compat.Environment):
    observation_space, action_space = Drift.observation_space, Drift.action_space
    spec = compat.EnvSpec(observation_space, action_space, max_episode_length=3)

    def reset(self):
        self.t = 0
        return np.zeros(1), {}

    def step(self, action):
        self.t += 1
        kind = compat.StepType.get_step_type(self.t, 3, False)
        return compat.EnvStep(self.spec, action, 2.0, np.full(1, self.t), {'x': 1}, kind)


def test_old_envs_are_seeded_and_tell_a_time_limit_from_a_termination():
    old = Drift()
    env = compat.TfEnv(old)
    assert compat.GymEnv(old).unwrapped is env.unwrapped
    first, second = (sample(env, max_episode_length=9, n_envs=2) for _ in range(2))
    np.testing.assert_array_equal(first.observations, second.observations)
    assert first.observations[0] != first.observations[4]
    assert first.step_types[first.ends].tolist() == [compat.StepType.TIMEOUT] * 2
    env.set_task(-1.0)
    assert sample(env, max_episode_length=9).terminals.tolist() == [False] * 3 + [True]
    batch = sample(compat.normalize(Garages()))
    assert (batch.rewards.tolist(), batch.terminals.any()) == ([2] * 3, False)
    assert (batch.last_observations.tolist(), batch.env_infos['x'].sum()) == ([[3]], 3)


def test_ids_that_are_gone_become_todays_with_a_warning():
    with pytest.warns(UserWarning, match='Hopper-v2 is gone, so this is Hopper-v5. Scores differ'):
        old = compat.gym.make('Hopper-v2')
    assert (old.reset().shape, len(old.step(np.zeros(3)))) == ((11,), 4)
    assert compat.TfEnv(old).spec.max_episode_length == 1000
    assert compat.GarageEnv(env_name='Pendulum-v0').spec.max_episode_length == 200
    assert compat.GymEnv('CartPole-v1', max_path_length=1e1).spec.max_episode_length == 10


@pytest.mark.usefixtures('few_goals')
def test_both_old_forms_of_meta_world_give_envs_that_can_be_stepped_at_once():
    with pytest.warns(UserWarning, match='push-v1 is gone'):
        benchmark = compat.metaworld.ML1('push-v1')
    for tasks in (
        compat.MetaWorldTaskSampler(benchmark, 'train'),
        compat.task_sampler.SetTaskSampler(lambda: compat.ML1.get_test_tasks('push-v1')),
    ):
        steps = [task().step(np.ones(4)) for task in tasks.sample(2)]
        assert steps[0][4]['task_name'] == 'push-v3'
        assert steps[0][1] != steps[1][1]
    assert compat.SetTaskSampler(compat.ML10.get_test_tasks).n_tasks == 5


def old_td3():
    env = compat.normalize(compat.PointEnv(goal=(0.2, 0.2)))
    relu = pytorchs('torch.nn.modules.activation', 'ReLU')
    ones = pytorchs('torch.nn.init', 'ones_')
    policy = compat.DeterministicMLPPolicy(env.spec, hidden_sizes=[4], hidden_nonlinearity=relu)
    algo = compat.TD3(
        env.spec,
        policy=policy,
        qf1=compat.ContinuousMLPQFunction(env.spec, 'q', [3], hidden_w_init=ones),
        replay_buffer=compat.SimpleReplayBuffer(env.spec, size_in_transitions=1e3, time_horizon=9),
        exploration_policy=compat.AddGaussianNoise(env.spec, policy, decay_period=1e2),
        policy_optimizer=pytorchs('torch.optim.adam', 'Adam'),
        qf_optimizer=tf.compat.v1.train.AdamOptimizer,
        grad_steps_per_env_step=2,
        min_buffer_size=1e1,
        steps_per_epoch=2,
        smooth_return=False,
    )
    assert (algo.to().n_train_steps, algo.replay_buffer.capacity) == (2, 1000)
    assert algo.qf.after.kernels[0].numpy().min() == 1
    assert type(pickle.loads(pickle.dumps(algo))) is compat.TD3
    return algo, env, {}


def old_rl2():
    tasks = compat.SetTaskSampler(lambda: compat.RL2Env(Drift(), random_init=False))
    spec = tasks.sample(1)[0]().spec
    policy = compat.GaussianGRUPolicy(name='p', hidden_dim=4, env_spec=spec)
    inner = compat.RL2PPO(
        env_spec=spec,
        policy=policy,
        baseline=compat.LinearFeatureBaseline(env_spec=spec),
        max_path_length=12,
        optimizer_args={'batch_size': 32, 'max_epochs': 2},
    )
    algo = compat.RL2(
        policy=policy, inner_algo=inner, max_path_length=4, meta_batch_size=2, task_sampler=tasks
    )
    assert (algo.episodes_per_trial, algo.max_episode_length, algo.optimizer.passes) == (3, 4, 2)
    setup = {'worker_class': compat.RL2Worker, 'worker_args': {'n_paths_per_trial': 3}}
    return algo, tasks.sample(2), setup | {'sampler_cls': compat.LocalSampler, 'n_workers': 2}


@pytest.mark.parametrize(('build', 'name'), [(old_td3, 'TD3'), (old_rl2, 'RL2PPO')])
@pytest.mark.usefixtures('no_xla')
def test_an_old_launchers_run_resumes_and_loads_without_the_old_names(build, name):
    @compat.wrap_experiment(snapshot_mode='all', archive_launch_repo=False)
    def launcher(ctxt=None):
        with compat.LocalTFRunner(snapshot_config=ctxt) as runner:
            algo, env, setup = build()
            runner.setup(algo, env, **setup)
            assert isinstance(runner.train(n_epochs=2, batch_size=2e1, plot=False), float)
            runner.save(1)

    launcher({'log_dir': 'old'})
    manifest = sorted(Path('old').rglob('manifest.json'))[-1].read_text()
    assert json.dumps(f'metarl_tf.algos:{name}') in manifest
    assert 'compat' not in manifest
    trainer = metarl_tf.TFTrainer('new', show_progress=False)
    trainer.restore('old', 1)
    trainer.resume()
    assert type(trainer.algo) is getattr(algos, name)
    assert progress('new') == progress('old')
    assert name != 'TD3' or trainer.sampler.env_spec.max_episode_length == 100
    agent = load_agent('old')
    space = agent.env_spec.observation_space
    assert agent.env_spec.action_space.contains(agent.act(np.zeros(space.shape)))


def test_old_parallel_samplers_keep_to_the_cores_and_do_without_ray(monkeypatch):
    env = compat.PointEnv()
    policy = compat.GaussianMLPPolicy(env.spec)
    assert type(compat.RaySampler(policy, env)) is compat.RaySampler
    monkeypatch.setattr('importlib.util.find_spec', lambda name: None)
    with pytest.warns(UserWarning, match='Ray is not installed'):
        sampler = compat.RaySampler(policy, env, n_workers=4000, is_tf_worker=True)
    assert type(sampler) is compat.MultiprocessingSampler
    assert sampler.n_workers <= os.cpu_count()


def test_a_scripts_time_limit_beats_the_fallback():
    env = compat.PointEnv()
    algo = compat.TRPO(env.spec, compat.GaussianMLPPolicy(env.spec), max_path_length=250)
    trainer = compat.Trainer(None)
    trainer.setup(algo, env)
    assert [len(path['rewards']) for path in trainer.obtain_samples(0, 1)] == [250]


def test_old_task_embedding_is_built_from_its_old_parts():
    env = compat.MultiEnvWrapper([compat.TfEnv(compat.PointEnv()) for _ in range(2)])
    latents = akro.Box(0, 1, (3,))
    windows = akro.Box(-1, 1, (5, 4))
    encoder, inference = (
        compat.GaussianMLPEmbedding(compat.EmbeddingSpec(space, latents), 'e', max_std=0.2)
        for space in (env.task_space, windows)
    )
    policy = compat.GaussianMLPMultitaskPolicy(
        env_spec=env.spec, task_space=env.task_space, embedding=encoder, hidden_sizes=(4,)
    )
    baseline = compat.MultiTaskLinearFeatureBaseline(env_spec=env.spec)
    algo = compat.PPOTaskEmbedding(
        env.spec,
        policy,
        baseline,
        inference=inference,
        embedding_ent_coeff=0.5,
        inference_optimizer_args={'max_epochs': 3},
    )
    assert (algo.window, algo.encoder_ent_coeff, algo.inference_optimizer.passes) == (5, 0.5, 3)
    assert 'tasks' in baseline.inputs
    assert compat.concat_spaces(env.task_space, windows).shape == (22,)


def test_pearl_takes_its_evaluator_late_and_its_worker_by_hand():
    tasks = compat.SetTaskSampler(compat.PointEnv)
    algo = compat.PEARL(env=tasks.sample(2), num_test_tasks=1, max_path_length=5)
    algo.evaluator = compat.MetaEvaluator(
        test_task_sampler=tasks,
        n_test_tasks=1,
        worker_class=compat.PEARLWorker,
        worker_args={'deterministic': True},
    )
    twin = pickle.loads(pickle.dumps(algo))
    assert twin.meta_evaluator.deterministic_exploration
    worker = compat.PEARLWorker(seed=1, max_path_length=7, worker_number=1, accum_context=True)
    worker.update_agent(twin.policy)
    worker.update_env(compat.PointEnv())
    assert worker.rollout().rewards.shape == (7,)
    assert twin.policy.context.shape == (1, 7, 5)


def test_old_batches_log_the_old_columns():
    batch = compat.TrajectoryBatch(
        Garages.spec,
        observations=np.zeros((5, 1)),
        last_observations=np.zeros((2, 1)),
        actions=np.zeros((5, 1)),
        rewards=np.arange(5.0),
        terminals=np.array([0, 1, 0, 0, 0], bool),
        env_infos={'task_id': np.array([1, 1, 2, 2, 2])},
        agent_infos={},
        lengths=np.array([2, 3]),
    )
    assert compat.log_performance(0, batch, 1.0) == [1, 9]
    compat.log_multitask_performance(0, batch, 1.0, {1: 'one', 3: 'none'})
    columns = ('Evaluation/NumTrajs', 'Evaluation/CompletionRate', 'one/CompletionRate')
    assert [tabular.as_dict[name] for name in (*columns, 'none/NumTrajs')] == [2, 0.5, 1, 0]


def test_an_old_time_step_has_the_old_messages():
    good = {'observation': [0], 'next_observation': [0], 'action': [0], 'reward': 1.0}
    assert compat.TimeStep(env_spec=Garages.spec, terminal=True, **good).terminal is True
    for name in ('observation', 'action'):
        message = f'{name} must conform to {name}_space.*{name} should have the same dimensionality'
        with pytest.raises(ValueError, match=message):
            compat.TimeStep(env_spec=Garages.spec, terminal=False, **good | {name: [0, 0]})


def test_noise_is_added_to_any_object_that_acts():
    class Constant:
        def get_action(self, observation):
            return np.ones(1), {}

    noisy = compat.AddGaussianNoise(Drift(), Constant(), decay_period=1, min_sigma=0)
    assert [noisy.get_action(None)[0] == 1 for _ in range(2)] == [False, True]


def test_a_meaningless_keyword_warns_once_and_a_wrong_one_is_refused():
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter('always')
        for _ in range(2):
            compat.normalize(Garages(), obs_alpha=0.1)
    assert [(str(w.message)[:27], w.filename) for w in caught] == [
        ('obs_alpha is ignored: the s', __file__)
    ]
    with pytest.raises(TypeError, match='colour'):
        compat.normalize(Garages(), colour=1)
    with pytest.raises(ValueError, match='given twice'):
        compat.DefaultWorker(max_path_length=2, max_episode_length=3)
    with pytest.raises(TypeError, match='integer'):
        compat.PathBuffer(1.5)
    with pytest.raises(ValueError, match="PyTorch's Mish"):
        compat.MLPEncoder(1, 1, hidden_nonlinearity=pytorchs('torch.nn', 'Mish'))
    with pytest.raises(ImportError, match='nearest thing is TD3'):
        from metarl_tf.compat import DDPG  # noqa: F401


def table(heading):
    section = (ROOT / 'docs/migrating.md').read_text().partition(f'## {heading}\n')[2]
    rows = re.findall(r'^\| (`.*) \| (.*) \|$', section.partition('\n## ')[0], re.MULTILINE)
    cells = ([re.findall(r'`(\w+)`', cell) for cell in row] for row in rows)
    return {name: new for old, new in cells for name in old}


def test_the_manuals_tables_are_the_codes():
    names, core = table('Names'), compat.core_names()
    for old, new in names.items():
        value = getattr(compat, old)
        assert set(new) <= core.keys()
        assert not hasattr(value, 'saved_as') or value.saved_as is core[new[0]]
    assert set(compat.__all__) - core.keys() - names.keys() == {
        'gym',
        'metaworld',
        *compat.INTERNAL,
    }
    keywords = table('Keywords')
    assert {old: keywords[old][0] for old in RENAMED} == RENAMED
    assert keywords.keys() - RENAMED.keys() == {'rl2_max_path_length', 'terminal', 'terminals'}
