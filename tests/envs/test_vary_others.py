"""Varying envs that were not written for it, rewiring motors, and widening the ranges."""

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

from metarl_tf import TFTrainer, check_env, set_seed
from metarl_tf.algos import RL2PPO
from metarl_tf.envs import (
    GymEnv,
    MotorsEnv,
    RandomTasks,
    RevealTask,
    RobotGaps,
    TankEnv,
    VaryArguments,
    VaryAttributes,
)
from metarl_tf.envs.wrapper import sample_tasks
from metarl_tf.experiment import SetTaskSampler, WideningTaskSampler
from metarl_tf.recipes.problem import EnvRecipe
from metarl_tf.sampler import LocalSampler
from tests.cli.test_cli import cli  # noqa: F401
from tests.toys import ToyEnv, progress, small_policy


class Spring(gymnasium.Env):
    """Its step reads only what `update` works out."""

    observation_space = action_space = spaces.Box(-1, 1, (1,))
    max_episode_length = 3

    def __init__(self, mass=1.0, parts=None):
        self.mass, self.stiffness = mass, (parts or {}).get('stiffness', 1.0)
        self.update()

    def update(self):
        self.rate = self.stiffness / self.mass

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return np.zeros(1, np.float32), {}

    def step(self, action):
        return (
            np.float32(action),
            self.rate * (2 + float(action[0])),
            False,
            False,
            {'rate': self.rate},
        )


def rates(tasks):
    """Return some tasks, and the rate that a sampler meets on each."""
    updates = SetTaskSampler(tasks).sample(4)
    batch = LocalSampler(small_policy(tasks()), updates).obtain_samples()
    return [update.task for update in updates], batch.env_infos['rate'][batch.starts]


def test_a_method_is_called_after_the_attributes_are_set():
    for then in ('update', lambda env: env.unwrapped.update()):
        tasks, found = rates(lambda: VaryAttributes(Spring(), {'mass': (1, 2)}, then=then))  # noqa: B023
        np.testing.assert_allclose(found, [1 / task['mass'] for task in tasks])
    assert check_env(EnvRecipe(Spring, ['mass=1:2', 'update()'])) == []
    (finding,) = check_env(EnvRecipe(Spring, ['mass=1:2']))
    assert 'mass changes nothing' in finding.problem


def test_arguments_build_a_new_env_for_each_task_beneath_varied_attributes():
    recipe = EnvRecipe(
        Spring, ['env.parts.stiffness=1:2', 'action_gain=-1,1'], arguments={'mass': 4}
    )
    tasks, found = rates(recipe)
    np.testing.assert_allclose(found, [task['arguments.parts.stiffness'] / 4 for task in tasks])
    assert len(set(found)) == 4
    assert check_env(recipe) == []


def test_arguments_of_an_id_or_of_a_family():
    pendulum = VaryArguments('Pendulum-v1', {'g': [1.6, 9.8]})
    pendulum.set_task({'arguments.g': 9.8})
    assert pendulum.unwrapped.g == 9.8
    tank = VaryArguments(TankEnv, {'sensor_noise': (0, 1)})
    drawn = []
    for _ in range(3):
        (task,) = tank.sample_tasks(1)
        tank.set_task(task)
        assert tank.unwrapped.sensor_noise == task['arguments.sensor_noise']
        drawn.append(tank.unwrapped.gain)
        assert drawn[-1] == task['gain']
    assert len(set(drawn)) == 3


@pytest.mark.parametrize(
    ('build', 'message'),
    [
        (lambda: VaryArguments(Spring(), {'mass': (1, 2)}), 'use VaryAttributes'),
        (lambda: VaryArguments(Spring, {'mass': 2}), 'needs a range'),
        (lambda: VaryArguments(Spring, {'mass': (1, 2)}, mass=1), 'both varied and fixed'),
        (lambda: VaryArguments(Spring, {'mas': (1, 2)}), 'mas'),
        (
            lambda: VaryArguments(MotorsEnv, {'n_motors': [2, 3]}).set_task(
                {'arguments.n_motors': 3}
            ),
            'same spaces',
        ),
        (lambda: VaryAttributes(Spring(), {'mass': (1, 2)}, then='rate'), 'must be a method'),
        (lambda: VaryAttributes(Spring(), {'mass': (1, 2)}, then='updat'), 'no attribute'),
        (EnvRecipe(Spring, ['update()']), 'after it sets some attributes'),
        (EnvRecipe(Spring, ['env.mass*=1:2']), 'no first value'),
        (EnvRecipe(Spring, ['action_wiring=swapped']), 'at least two motors'),
        (EnvRecipe(MotorsEnv, ['action_wiring=swaped']), 'swapped'),
        (EnvRecipe('CartPole-v1', ['action_wiring=dead']), 'needs continuous actions'),
        (lambda: WideningTaskSampler(SetTaskSampler(TankEnv), 0), 'no range to widen'),
    ],
)
def test_bad_input_is_refused(build, message):
    with pytest.raises((AttributeError, TypeError, ValueError), match=message):
        build()


def test_an_unknown_id_suggests_its_package(cli):  # noqa: F811
    assert 'package:Motor-v0' in cli('check', 'Motor-v0', status=2)
    with pytest.raises(gymnasium.error.NameNotFound) as caught:
        GymEnv('Motor-v0')
    assert 'package:Motor-v0' in caught.value.__notes__[0]


def test_swapped_motors_get_each_others_share_of_their_range():
    sent = []
    space = spaces.Box(np.float32([0, -1]), np.float32([1000, 1]))
    plant = ToyEnv(action_space=space, reward=lambda env, action: sent.append(action) or 0.0)
    env = RobotGaps(plant, action_wiring=[[0, 1], [-1, 0]])
    env.reset(seed=0)
    env.step(np.float32([100, 0.5]))
    np.testing.assert_allclose(sent, [[250, -0.2]])


@pytest.mark.parametrize(
    ('words', 'n_wirings'),
    [
        ('swapped', 6),
        ('reversed', 8),
        ('dead', 4),
        ('swapped + reversed', 48),
        ('dead+swapped', 24),
    ],
)
def test_every_wiring_of_a_kind_is_drawn_and_reaches_the_motors(words, n_wirings):
    env = VaryAttributes(MotorsEnv(3), {'action_wiring': words})
    tasks = sample_tasks(env, 600, seed=0)
    assert len({(task['action_wiring'] + 0.0).tobytes() for task in tasks}) == n_wirings
    task = tasks[0] | {'wiring': np.eye(3)}
    update = SetTaskSampler(lambda: env).fixed([task]).updates
    batch = LocalSampler(small_policy(env), update).obtain_samples()
    moves = batch.next_observations - batch.observations
    expected = 0.1 * batch.actions.clip(-1, 1) @ task['action_wiring'].T
    np.testing.assert_allclose(moves, expected, atol=1e-5)


def springs():
    varied = {'mass': (0.5, 3), 'action_delay': (0, 10), 'action_gain': [-1, 1]}
    return VaryAttributes(Spring(), varied, then='update')


def test_ranges_grow_from_the_envs_own_value_and_only_on_success():
    whole = SetTaskSampler(springs)
    tasks = WideningTaskSampler(whole, above=5, width=0.2, step=0.5)

    def drawn(name):
        return [update.task[name] for update in tasks.draw(300, seed=0)]

    assert (min(drawn('mass')), max(drawn('mass'))) == pytest.approx((0.9, 1.4), abs=0.01)
    assert set(drawn('action_delay')) == {0, 1, 2}
    assert set(np.ravel(drawn('action_gain'))) == {-1, 1}
    widths = []
    for level in (4.9, 5, 5):
        tasks.end_epoch({'Evaluation/AverageReturn': level})
        widths.append(tasks.width)
    assert widths == [0.2, 0.7, 1]
    assert drawn('mass') == [update.task['mass'] for update in whole.draw(300, seed=0)]


@pytest.mark.usefixtures('eager')
def test_widening_and_a_cost_limit_resume_exactly():
    def costly():
        plant = ToyEnv(info=lambda env: {'cost': env.task * env.size})
        plant.size = 1.0
        return VaryAttributes(plant, {'size': (0, 9)})

    for folder, lengths in (('whole', [4]), ('halves', [2, 4])):
        set_seed(3)
        tasks = WideningTaskSampler(SetTaskSampler(costly), above=0)
        with TFTrainer(folder, show_progress=False) as trainer:
            trainer.setup(RL2PPO(task_sampler=tasks, meta_batch_size=2, cost_limit=1))
            trainer.train(lengths[0])
        for length in lengths[1:]:
            with TFTrainer(folder, show_progress=False) as trainer:
                trainer.restore(folder)
                trainer.resume(length)
    assert progress('halves') == progress('whole')
    rows = [*map(dict, progress('whole'))]
    assert [float(row['Tasks/Width']) for row in rows] == [0.1, 0.2, 0.3, 0.4]
    assert float(rows[-1]['Policy/CostPrice']) > float(rows[0]['Policy/CostPrice'])


@pytest.mark.usefixtures('eager')
def test_the_command_widens_and_calls_no_method_on_a_runs_word_alone(cli):  # noqa: F811
    vary = ['--vary', 'env.g=5:15', '--vary', 'm=1:2', '--vary', 'close()']
    small = ['--set', 'max_episode_length=3', '--set', 'meta_batch_size=2', '--epochs', 2]
    cli('train', 'rl2-ppo', 'Pendulum-v1', *vary, *small, '--set', 'widen_above=-99', '--out', 'r')
    assert [float(dict(row)['Tasks/Width']) for row in progress('r')] == [0.1, 0.2]
    assert "--vary 'close()'" in cli('evaluate', 'r', status=2)
    assert 'arguments.g' in cli('evaluate', 'r', *vary, '--tasks', 3)


def test_an_observation_a_little_outside_its_bounds_is_a_remark(cli):  # noqa: F811
    def showing(value):
        return ToyEnv(
            reward=lambda env, _: env.task, observation=lambda env: np.float32([0, value])
        )

    assert check_env(showing(1.3)) == []
    (remark,) = check_env(showing(1.3), remarks=True)
    assert (remark.kind, remark.is_fault) == ('bounds', False)
    assert [finding.kind for finding in check_env(showing(2.1))] == ['observation']
    printed = cli('check', 'Pendulum-v1', '--vary', 'max_speed=9:12')
    assert printed.endswith('No fault found in Pendulum-v1.\n')


@pytest.mark.parametrize('varied', [{'attributes': {'tau': [7]}}, {'factors': {'tau': [7 / 250]}}])
def test_one_number_of_a_familys_own_task_can_be_varied(varied):
    env = VaryAttributes(TankEnv(), **varied)
    (task,) = env.sample_tasks(1)
    env.set_task(task)
    assert (env.unwrapped.tau, env.unwrapped.gain) == (pytest.approx(7), task['gain'])


def test_tanks_in_one_batch_keep_their_own_time_steps():
    tanks = [TankEnv(max_episode_length=5, sensor_noise=0) for _ in range(2)]
    tanks[1].dt = 1.0
    policy = small_policy(tanks[0], init_std=1e-6, min_std=1e-7, output_w_init='zeros')
    rises = LocalSampler(policy, tanks).obtain_samples().last_observations[:, 0] - tanks[0].inlet
    assert rises[0] > 10 * rises[1] > 0


def test_a_task_that_is_drawn_beneath_cannot_be_revealed():
    with pytest.raises(ValueError, match='goes inside RandomTasks'):
        RevealTask(RandomTasks(TankEnv()))


def test_widening_draws_with_replacement_when_asked():
    four = SetTaskSampler(lambda: VaryAttributes(Spring(), {'mass': (1, 2)})).split(4, 1)[0]
    draws = [WideningTaskSampler(four, 0).draw(4, seed, True) for seed in range(5)]
    assert min(len({each.task['mass'] for each in tasks}) for tasks in draws) < 4
