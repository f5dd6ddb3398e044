"""A meta-learner is built from its tasks alone."""

import copy

import gymnasium
import numpy as np
import pytest

from metarl_tf import TFTrainer, load_agent
from metarl_tf.algos import MAMLPPO, MAMLTRPO, PEARL, PPO, RL2PPO, RL2SAC, RL2TRPO, TRPO, VariBAD
from metarl_tf.describing import as_json
from metarl_tf.envs import BanditEnv, PointEnv, RL2Env, normalize
from metarl_tf.experiment import EnvPoolSampler, MetaEvaluator, SetTaskSampler
from metarl_tf.policies import RecurrentPolicy
from metarl_tf.recipes.building import Builder
from metarl_tf.recipes.problem import EnvRecipe
from metarl_tf.tasks.wrapping import TaskWrapper
from tests.toys import CLASSES, META_LEARNERS, progress, train

pytestmark = pytest.mark.usefixtures('no_xla')
SMALL = {
    RL2PPO: {'policy_args': {'hidden_dim': 4}, 'meta_batch_size': 4}
    | {'optimizer_args': {'max_optimization_epochs': 1, 'n_minibatches': 1}},
    RL2SAC: {'policy_args': {'hidden_dim': 4, 'head_sizes': (4,)}, 'meta_batch_size': 4}
    | dict.fromkeys(('steps_per_epoch', 'n_train_steps', 'min_buffer_size'), 1),
    VariBAD: {'memory': 'GRU(4)', 'meta_batch_size': 4, 'n_train_steps': 1}
    | {'optimizer_args': {'max_optimization_epochs': 1, 'n_minibatches': 1}},
    MAMLPPO: {'policy_args': {'hidden_sizes': (4,)}, 'meta_batch_size': 2, 'episodes_per_trial': 2},
    MAMLTRPO: {'policy_args': {'hidden_sizes': (4,)}, 'meta_batch_size': 2}
    | {'episodes_per_trial': 2, 'optimizer_args': {'cg_iters': 1}},
    RL2TRPO: {'policy_args': {'hidden_dim': 4}, 'meta_batch_size': 4}
    | {'optimizer_args': {'cg_iters': 1}},
    PEARL: {'policy_args': {'hidden_sizes': (4,)}, 'num_train_tasks': 3, 'num_tasks_sample': 2}
    | dict.fromkeys(('num_initial_steps', 'num_steps_prior', 'num_extra_rl_steps_posterior'), 3)
    | {'num_steps_per_epoch': 1},
}


def point():
    return PointEnv(max_episode_length=3)


@pytest.mark.usefixtures('eager')
@pytest.mark.parametrize('cls', [CLASSES[name] for name in META_LEARNERS])
def test_it_trains_evaluates_deploys_and_resumes_on_bare_tasks(cls):
    evaluator = MetaEvaluator(test_task_sampler=SetTaskSampler(point), n_test_tasks=2)
    algo = cls(
        task_sampler=SetTaskSampler(point),
        meta_evaluator=evaluator,
        n_epochs_per_eval=1,
        **SMALL[cls],
    )
    trainer = train(algo, None, 1, folder='run')
    assert 'normalize_obs=True normalize_reward=True' in algo.wrappers
    assert ('RL2' in algo.wrappers) == (cls not in (PEARL, MAMLPPO, MAMLTRPO))
    trainer.save()
    trainer.resume(2)
    trainer = TFTrainer('fork', show_progress=False)
    trainer.restore('run', 1, task_sampler=SetTaskSampler(point))
    trainer.resume(2)
    assert progress('fork') == progress('run')
    assert 'MetaTest/AverageReturn' in dict(progress('run')[-1])

    settings = {'test_task_sampler': SetTaskSampler(point), 'n_exploration_eps': 0}
    assert MetaEvaluator(test_task_sampler=SetTaskSampler(point)).evaluate(algo).returns.shape == (
        50,
        3 if cls is PEARL else 2,
    )
    first = MetaEvaluator(**settings, n_test_tasks=1).evaluate(algo).episodes.actions[0]
    agent = load_agent('run', deterministic=True)
    np.testing.assert_allclose(agent.act(point().reset()[0]), 0.1 * first, atol=1e-6)


@pytest.mark.parametrize(('cls', 'parent'), [(RL2PPO, PPO), (RL2TRPO, TRPO)])
def test_rl2_has_one_parent_and_fits_its_policy_and_batch_to_the_family(cls, parent):
    algo = cls(task_sampler=SetTaskSampler(BanditEnv), episodes_per_trial=20)
    (base,) = cls.__bases__
    assert issubclass(base, parent)
    assert isinstance(algo.policy, RecurrentPolicy)
    assert (algo.meta_batch_size, algo.discount) == (640, 0.97)
    TFTrainer().setup(copy.deepcopy(algo), BanditEnv())


@pytest.mark.parametrize(
    ('family', 'given', 'replay', 'changes'),
    [
        (PointEnv, {}, (12, 4), True),
        (PointEnv, {'burn_in': 0}, (12, 0), True),
        (PointEnv, {'window': 30}, (30, 4), True),
        (PointEnv, {'window': 'trial'}, ('trial', 0), True),
        (PointEnv, {'max_episode_length': 9}, (12, 4), True),
        (PointEnv, {'max_episode_length': 8}, ('trial', 0), True),
        (BanditEnv, {'episodes_per_trial': 200}, ('trial', 0), False),
    ],
)
def test_long_trials_of_a_body_are_replayed_in_windows(family, given, replay, changes):
    algo = RL2SAC(task_sampler=SetTaskSampler(family), **given)
    for each in (algo, copy.deepcopy(algo)):
        assert (each.window, each.burn_in) == replay
    rl2 = RL2TRPO(task_sampler=SetTaskSampler(family))
    assert algo.policy.body.use_changes == rl2.policy.body.use_changes == changes


@pytest.mark.parametrize(('family', 'rate'), [(PointEnv, 0.15), (BanditEnv, 3)])
def test_mamls_step_is_longer_for_discrete_actions(family, rate):
    algo = MAMLPPO(task_sampler=SetTaskSampler(family))
    assert algo.policy.rate(0) == algo.arguments['inner_lr'] == rate


@pytest.mark.parametrize(('limit', 'discount'), [(3, 0.8), (200, 0.94), (None, 0.99)])
def test_pearls_default_horizon_grows_with_the_episode(limit, discount):
    tasks = SetTaskSampler(lambda: PointEnv(max_episode_length=limit))
    algo = PEARL(task_sampler=tasks, **SMALL[PEARL])
    assert algo.discount == algo.arguments['discount'] == pytest.approx(discount)


def test_mamls_outer_updates_grow_cheaper_and_larger_smoothly_with_the_episode():
    def defaults(limit):
        tasks = SetTaskSampler(lambda: PointEnv(max_episode_length=limit))
        algo = copy.deepcopy(MAMLPPO(task_sampler=tasks))
        return algo.meta_batch_size, algo.settings['optimizer_args']['learning_rate']

    assert defaults(10) == defaults(100) == (20, 1e-3)
    assert defaults(101) == pytest.approx(defaults(100), rel=0.02)
    assert defaults(141) == pytest.approx((10, 1.73e-3), rel=0.01)
    assert defaults(200) == defaults(900) == (5, 3e-3)


@pytest.mark.parametrize(
    ('name', 'cls'), [('rl2-trpo', RL2TRPO), ('rl2-sac', RL2SAC), ('pearl', PEARL)]
)
def test_the_commands_presets_are_these_defaults(name, cls):
    built = Builder(name, EnvRecipe('PointEnv'), {}, 5).algo()
    ours, theirs = (as_json(x) for x in (cls(task_sampler=SetTaskSampler(PointEnv)), built))
    differ = {key for key in ours if ours[key] != theirs[key] and not key.endswith('_lr')}
    assert differ == {'task_sampler', 'meta_evaluator'}
    assert name != 'pearl' or len(built.replay_buffers) == 100


@pytest.mark.parametrize(
    'tasks',
    [
        lambda: SetTaskSampler(point),
        lambda: SetTaskSampler(point, wrapper=lambda env, task: gymnasium.Wrapper(env)),
        lambda: SetTaskSampler(lambda: normalize(RL2Env(point()), 1.0, True, True)),
        lambda: EnvPoolSampler([point()]),
    ],
)
def test_wrapped_tasks_still_share_their_source_and_wrapper_and_are_wrapped_once(tasks):
    wrap, tasks = TaskWrapper({}, rl2=True), tasks()
    first, second = wrap(tasks.sample(2))
    for other in (second, wrap(tasks.sample(1)[0])):
        assert (other.source, other.wrapper) == (first.source, first.wrapper)
    assert (str(first()).count('RL2Env'), str(first()).count('NormalizedEnv')) == (1, 1)


@pytest.mark.parametrize(
    ('build', 'words'),
    [
        (lambda tasks: PEARL(), 'task_sampler'),
        (lambda tasks: PEARL(tasks), 'task_sampler='),
        (lambda tasks: PEARL(task_sampler=tasks, policy_args={'width': 1}), 'policy_args has'),
        (lambda tasks: RL2PPO(task_sampler=tasks, normalize_args={'x': 1}), 'normalize_args has'),
        (lambda tasks: RL2PPO(task_sampler=tasks, policy=1, policy_args={'x': 1}), 'leave out'),
    ],
)
def test_arguments_that_cannot_work_are_refused(build, words):
    with pytest.raises((TypeError, ValueError), match=words):
        build(SetTaskSampler(point))
