"""Settings are declared in one place, checked, resolved once, and stored as they were in force."""

import copy
import dataclasses
import functools
import inspect
import json

import pytest

from metarl_tf import TFTrainer, compat, set_seed
from metarl_tf.algos import DIAYN, MAMLPPO, PEARL, PPO, RL2PPO, RL2SAC, RL2TRPO, SAC, VariBAD
from metarl_tf.core import checks
from metarl_tf.envs import BanditEnv, GridGoalEnv, MotorsEnv, MultiEnvWrapper, PointEnv, RL2Env
from metarl_tf.experiment import SetTaskSampler
from metarl_tf.policies import MLPPolicy, RecurrentPolicy
from metarl_tf.saving import build, migrations
from metarl_tf.saving.codec import Decoder, Encoder
from metarl_tf.saving.names import INHERITED
from tests.toys import ALGORITHMS, CLASSES, META_LEARNERS, Robot, train

pytestmark = pytest.mark.usefixtures('eager')
TASKS = SetTaskSampler(PointEnv)


def problem(name):
    """Return the fewest arguments that build an algorithm."""
    if name in META_LEARNERS:
        return {'task_sampler': TASKS}
    if name in ('te_ppo', 'mtsac'):
        return {'env_spec': MultiEnvWrapper([PointEnv(), PointEnv()], mode='vanilla')}
    return {'env_spec': PointEnv()}


@pytest.mark.parametrize('name', ALGORITHMS)
def test_giving_an_algorithm_its_own_default_policy_changes_nothing(name):
    cls = CLASSES[name]
    default = cls(**problem(name))
    key = 'policy' if 'policy' in checks.parameters(cls) else 'inner_policy'
    given = cls(**problem(name), **{key: default.arguments[key]})
    assert given.settings == default.settings == copy.deepcopy(default).settings
    assert [*default.settings] == [*inspect.signature(cls).parameters]
    assert json.loads(json.dumps(default.settings, allow_nan=False)) == default.settings
    if name in META_LEARNERS:
        task = TASKS.sample(1)[0]
        assert str(given.wrap_tasks(task)()) == str(default.wrap_tasks(task)()) != str(task())


@pytest.mark.parametrize(
    ('cls', 'policy', 'tasks'),
    [
        (RL2PPO, lambda: RecurrentPolicy(RL2Env(PointEnv())), lambda: RL2Env(PointEnv())),
        (MAMLPPO, lambda: MLPPolicy(PointEnv()), PointEnv),
    ],
)
def test_a_policy_that_was_built_for_the_tasks_as_they_are_only_keeps_them_so(cls, policy, tasks):
    tasks = SetTaskSampler(tasks)
    algo = cls(task_sampler=tasks, policy=policy())
    assert algo.settings == cls(task_sampler=tasks, normalize_args=False).settings | {
        'policy': algo.settings['policy']
    }
    TFTrainer().setup(algo)
    assert 'Normalize' not in algo.wrappers


def test_pearl_has_one_set_of_defaults():
    tasks = TASKS.fixed([{'goal': (0, 1)}, {'goal': (1, 0)}])
    listed, family = PEARL(tasks).settings, PEARL(task_sampler=tasks).settings
    assert {key for key in family if family[key] != listed[key]} == {'env', 'task_sampler'}
    assert (listed['kl_lambda'], listed['scale_context']) == (0.005, True)


def test_pearl_refuses_a_curriculum():
    class Growing(SetTaskSampler):
        def end_epoch(self, metrics):
            self.level = metrics

    with pytest.raises(ValueError, match='draws its tasks once'):
        PEARL(task_sampler=Growing(PointEnv))


def test_naming_a_default_changes_no_other():
    bandits = SetTaskSampler(BanditEnv)
    for cls, arguments, named in (
        (VariBAD, {'task_sampler': bandits}, {'entropy_method': 'regularized'}),
        (RL2SAC, {'task_sampler': TASKS}, {'window': 12}),
    ):
        assert cls(**arguments, **named).settings == cls(**arguments).settings


def test_garages_calls_get_garages_defaults():
    rl2_tasks = SetTaskSampler(lambda: RL2Env(PointEnv()))
    rl2 = compat.RL2PPO(task_sampler=rl2_tasks, policy=RecurrentPolicy(RL2Env(PointEnv())))
    maml = compat.MAMLPPO(task_sampler=TASKS, policy=MLPPolicy(PointEnv()))
    pearl = compat.PEARL([PointEnv()])
    assert (rl2.discount, rl2.optimizer.n_minibatches) == (0.99, 2)
    assert (maml.discount, maml.inner_lr) == (0.99, 0.1)
    assert (pearl.discount, pearl.kl_lambda, pearl.policy.context_encoder.input_dim) == (
        0.95,
        0.1,
        5,
    )
    assert rl2.normalize_args is maml.normalize_args is pearl.normalize_args is False


class Weighted(PPO):
    class Settings(PPO.Settings):
        weight: checks.Fraction = 0.5
        discount: checks.Fraction = 0.8
        horizon: int | None = None

        def resolve(self):
            super().resolve()
            self.horizon = self.horizon or self.time_limit


def test_a_subclass_declares_a_setting_in_one_line():
    algo = Weighted(PointEnv(max_episode_length=9), gae_lambda=0.7)
    expected = {'weight': 0.5, 'discount': 0.8, 'horizon': 9, 'gae_lambda': 0.7}
    for each in (algo, copy.deepcopy(algo)):
        assert {name: each.settings[name] for name in expected} == expected
        assert {name: getattr(each, name) for name in expected} == expected
    assert inspect.signature(Weighted).parameters['weight'].default == 0.5


@pytest.mark.parametrize(
    ('build', 'words'),
    [
        (lambda: Weighted(PointEnv(), weight=2), r'weight must be finite and in \[0, 1\]'),
        (lambda: Weighted(PointEnv(), horizon=1.5), 'horizon must be an integer'),
        (lambda: Weighted(PointEnv(), wieght=1), "Did you mean 'weight'"),
        (lambda: PPO(), "missing a required argument: 'env_spec'"),
        (lambda: PPO(PointEnv(), mirror=1), 'mirror must be a MirrorSymmetry'),
        (lambda: RL2SAC(task_sampler=TASKS, window='all'), 'window must be an integer'),
        (lambda: DIAYN(PointEnv(), policy=MLPPolicy(PointEnv())), 'inner_policy'),
    ],
)
def test_a_value_that_the_declaration_rules_out_is_refused(build, words):
    with pytest.raises((TypeError, ValueError), match=words):
        build()


class Halved(SAC):
    def __init__(self, discount=0.8, **kwargs):
        super().__init__(discount=discount / 2, **kwargs)


def test_a_class_with_its_own_constructor_resumes_with_its_own_settings(monkeypatch):
    sizes = {'steps_per_epoch': 1, 'n_train_steps': 1, 'min_buffer_size': 1, 'start_steps': 0}
    sizes |= {'num_evaluation_episodes': 0, 'policy_args': {'hidden_sizes': (4,)}}
    set_seed(0)
    first = train(
        Halved(env_spec=(env := Robot()), **sizes), PointEnv(max_episode_length=6), 1, 6, 'run'
    )
    first.resume(2)
    first.save()

    @dataclasses.dataclass(kw_only=True)
    class Later(SAC.Settings):
        qf_lr: float = 0.5

    monkeypatch.setattr(SAC, 'Settings', Later)
    assert Halved(env_spec=env).qf_lr == 0.5
    trainer = TFTrainer('fork', show_progress=False)
    trainer.restore('run')
    assert (trainer.algo.qf_lr, trainer.algo.discount) == (1e-3, 0.4)
    assert trainer.algo.settings == first.algo.settings
    assert len(trainer.algo.replay_buffer) == len(first.algo.replay_buffer) == 12


def test_a_stored_run_keeps_what_its_arguments_stood_for():
    stored = {'inner_policy': {'$': 'entry'}, 'n_epochs_per_eval': 1, 'embedding_batch_size': 6}
    stored |= {'normalize_args': None, 'use_next_obs_in_context': 'no'}
    algo = {'$': 'object', 'class': {'name': 'metarl_tf.algos:PEARL'}, 'arguments': stored}
    migrations.migrate({'algo': algo}, None, version=2)
    names = 'normalize_args', 'scale_context', 'use_next_obs_in_context'
    assert [stored[name] for name in names] == [False, False, True]


class Mine(RL2PPO):
    def __init__(self, **kwargs):
        super().__init__(gae_lambda=0.5, **kwargs)


@pytest.mark.parametrize(('version', 'expected'), [(2, (0.99, 0.5, 2)), (3, (0.97, 0.5, 2))])
def test_a_stored_subclass_that_was_given_its_policy_keeps_the_defaults_of_its_time(
    version, expected
):
    tasks, policy = SetTaskSampler(lambda: RL2Env(PointEnv())), RecurrentPolicy(RL2Env(PointEnv()))
    encoder = Encoder()
    parts = {'policy': policy, 'task_sampler': tasks}
    entries = encoder.entries(parts | {'algo': Mine(**parts)})
    del entries['algo']['arguments'][INHERITED]  # As format 2 stored it.
    migrations.migrate(entries, None, version)
    del entries['algo']['state']  # It is of today's optimiser.
    algo = Decoder(entries, encoder.arrays, encoder.pickles.__getitem__)['algo']
    assert (algo.discount, algo.gae_lambda, algo.optimizer.n_minibatches) == expected


class OwnPolicy(RL2PPO):
    def __init__(self, tasks):
        policy = RecurrentPolicy(RL2Env(PointEnv()))
        super().__init__(task_sampler=tasks, policy=policy, optimizer_args={'decay_epochs': 9})


class Believer(VariBAD):
    def __init__(self, tasks):
        super().__init__(task_sampler=tasks)
        self.settings, self.task_size = 'mine', 7


def from_format_2(algo):
    encoder = Encoder()
    entries = encoder.entries(
        {'policy': algo.policy, 'task_sampler': algo.task_sampler, 'algo': algo}
    )
    del entries['algo']['arguments'][INHERITED]
    entries['agent'] = {'max_episode_length': algo.max_episode_length}
    migrations.migrate(entries, None, 2)
    del entries['algo']['state']
    return Decoder(entries, encoder.arrays, encoder.pickles.__getitem__)['algo']


def test_so_does_one_that_built_its_own_policy():
    algo = from_format_2(OwnPolicy(SetTaskSampler(lambda: RL2Env(PointEnv()))))
    assert (algo.discount, algo.optimizer.n_minibatches) == (0.99, 2)
    assert algo.optimizer.arguments['decay_epochs'] == 9


def test_a_stored_batch_size_of_none_leaves_the_minibatches():
    steps = {'max_optimization_epochs': 1, 'batch_size': None, 'n_minibatches': 4}
    given = {'task_sampler': 'tasks', 'optimizer_args': steps}
    former = {'task_sampler': {'optimizer_args': {'n_minibatches': 4}}}
    assert migrations.with_former_defaults(given, former)['optimizer_args'] == steps


def test_so_does_one_with_the_default_policy_even_once_it_is_stored_again():
    algo = from_format_2(Mine(task_sampler=SetTaskSampler(PointEnv)))
    for each in (algo, copy.deepcopy(algo)):
        assert (each.policy.body.readout, each.policy.arguments['head_sizes']) == (None, (64,))
        assert (each.steps_per_update, each.braking_kl, each.task_predictor) == (
            'epoch',
            None,
            None,
        )
        assert each.optimizer.arguments['optimizer'] == 'adam'
        assert (each.optimizer.first_rate, each.optimizer.passes) == (pytest.approx(3e-3), 4)


class Replayer(RL2SAC):
    def __init__(self, tasks, n):
        super().__init__(task_sampler=tasks, episodes_per_trial=n)


@pytest.mark.parametrize(('episodes', 'window'), [(2, 'trial'), (3, 12)])
def test_so_does_a_subclass_of_rl2_sac(episodes, window):
    tasks = SetTaskSampler(lambda: PointEnv(max_episode_length=50))
    algo = from_format_2(Replayer(tasks, episodes))
    assert (algo.window, algo.discount, algo.memory_lr) == (window, 0.95, 1e-3)
    assert (algo.qf_optimizer, algo.task_predictors) == ('adam', None)
    assert (algo.policy.body.readout, algo.qf.heads[0].n_slopes) == (None, 0)


def test_a_stored_subclass_of_varibad_decodes_no_states_and_keeps_its_own_attributes():
    algo = from_format_2(Believer(SetTaskSampler(PointEnv)))
    assert (algo.decode_state, algo.settings, algo.task_size) == (False, 'mine', 7)


@pytest.mark.parametrize(('family', 'bonus'), [(MotorsEnv, 0), (GridGoalEnv, 0.1)])
def test_it_keeps_its_networks_and_its_entropy_bonus_too(family, bonus):
    algo = from_format_2(Believer(SetTaskSampler(family)))
    assert (algo.policy.latent_dim, algo.policy.inner.arguments['latent_dim']) == (8, 0)
    assert (algo.policy_ent_coeff, algo.early_entropy) == (bonus, 0)
    assert (algo.learner.task_predictor, algo.rare_rewards, algo.luck) == (None, None, None)
    assert algo.optimizer.arguments['optimizer'] == algo.encoder_optimizer == 'adam'
    assert (algo.steps_per_update, algo.discount) == ('epoch', 0.95)


class Careful(RL2TRPO):
    def __init__(self, tasks):
        super().__init__(task_sampler=tasks)


def test_so_does_a_subclass_of_rl2_trpo():
    algo = from_format_2(Careful(SetTaskSampler(PointEnv)))
    assert (algo.steps_per_update, algo.policy.body.readout) == ('epoch', None)


class Inferrer(PEARL):
    def __init__(self, tasks):
        super().__init__(task_sampler=tasks, num_train_tasks=3)


def test_so_does_a_subclass_of_pearl():
    algo = from_format_2(Inferrer(SetTaskSampler(MotorsEnv)))
    assert (algo.latent_dim, algo.policy.inner.arguments['latent_dim']) == (5, 0)
    assert (algo.learner.task_predictor, algo.qf.slopes) == (None, None)


@pytest.mark.parametrize(('n_motors', 'widths'), [(2, [8, 5]), (3, [9, 9]), (5, [16, 16])])
def test_a_latent_has_room_for_its_tasks_numbers(n_motors, widths):
    tasks = SetTaskSampler(lambda: MotorsEnv(n_motors=n_motors))
    assert [cls(task_sampler=tasks).policy.latent_dim for cls in (VariBAD, PEARL)] == widths


def test_a_class_that_was_pickled_with_another_releases_wrapper_can_be_stored_again():
    class Scripted(RL2PPO):
        def __init__(self, tasks):
            super().__init__(task_sampler=tasks)

    def recording_init(self, *args):
        raise AssertionError('This is the code of the other release.')

    Scripted.__init__ = functools.wraps(Scripted.__init__.__wrapped__)(recording_init)
    algo = build(Scripted, {'*': [SetTaskSampler(PointEnv)]})
    assert algo.arguments.keys() == {'*', INHERITED}
