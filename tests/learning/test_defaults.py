"""The defaults learn these families, and do not without one of their parts."""

import pytest

from metarl_tf import set_seed
from metarl_tf.algos import RL2PPO, VariBAD
from metarl_tf.envs import MotorsEnv, WindEnv
from metarl_tf.experiment import Budget, MetaEvaluator, SetTaskSampler
from tests.toys import train


def final_return(family, steps, cls=RL2PPO, **settings):
    set_seed(1)
    tasks = SetTaskSampler(family)
    algo = cls(task_sampler=tasks, **settings)
    train(algo, None, Budget(steps=steps))
    result = MetaEvaluator(test_task_sampler=tasks, n_test_tasks=100).evaluate(algo)
    return result.test_returns.mean()


@pytest.mark.usefixtures('no_xla')
def test_it_finds_out_how_its_motors_are_wired():
    def motors(**settings):
        return final_return(lambda: MotorsEnv(n_motors=3), 100_000, **settings)

    reached = motors()
    assert reached > -17  # Standing still earns about -29.
    assert motors(task_loss_weight=0) < reached - 2
    assert motors(policy_args={'readout': None, 'head_sizes': (64,)}) < -24
    assert motors(steps_per_update='epoch') < -24


@pytest.mark.slow
@pytest.mark.usefixtures('no_xla')
def test_so_does_varibad():
    def motors(**settings):
        return final_return(lambda: MotorsEnv(n_motors=3), 75_000, VariBAD, **settings)

    reached = motors()
    assert reached > -25
    assert motors(task_loss_weight=0) < reached - 2
    assert motors(policy_args={'readout': None}) < reached - 2


@pytest.mark.usefixtures('no_xla')
def test_the_bonus_leads_it_to_a_goal_that_it_seldom_meets():
    def wind(**settings):
        return final_return(
            lambda: WindEnv(goal_radius=0.05, max_episode_length=40), 100_000, **settings
        )

    assert wind() > 11 > wind(exploration_bonus=0)
