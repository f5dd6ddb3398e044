"""A run that differs only in a rate, a discount, a weight or its seed needs no new program."""

import keras
import pytest

from metarl_tf import set_seed
from metarl_tf.core import runtime
from tests.toys import ToyEnv, small_algo, train

PPO = 'discount gae_lambda lr_clip_range bound_penalty policy_ent_coeff optimizer_args'
OFF_POLICY = 'discount reward_scale target_update_tau policy_lr qf_lr'
NUMBERS = {
    'rl2_ppo': f'{PPO} task_loss_weight early_entropy exploration_bonus',
    'varibad': 'kl_weight task_loss_weight encoder_lr',
    'te_ppo': 'encoder_ent_coeff inference_ce_coeff',
    'trpo': 'discount max_kl_step',
    'maml_ppo': 'discount inner_lr lr_clip_range policy_ent_coeff',
    'td3': f'{OFF_POLICY} policy_noise policy_noise_clip',
    'rl2_sac': f'{OFF_POLICY} task_loss_weight target_entropy memory_lr',
    'pearl': 'discount reward_scale soft_target_tau kl_lambda task_loss_weight',
}


@pytest.fixture
def constants_of(monkeypatch, no_xla):
    """Return a function that trains for an epoch, and gives all that its graphs hold fixed."""
    functions, build = [], runtime.Compiled.__init__

    def noted(self, *args):
        build(self, *args)
        functions.append(self._function)

    monkeypatch.setattr(runtime.Compiled, '__init__', noted)

    def run(name, seed, **settings):
        functions.clear()
        set_seed(seed)
        train(*small_algo(name, ToyEnv, **settings), 1)
        graphs = [
            x.graph.as_graph_def() for f in functions for x in f._list_all_concrete_functions()
        ]
        nodes = [node for graph in graphs for node in graph.node]
        nodes += [x for graph in graphs for f in graph.library.function for x in f.node_def]
        return {x.attr['value'].tensor.SerializeToString() for x in nodes if x.op == 'Const'}

    return run


def settings_of(name, value):
    special = {
        'optimizer_args': {'learning_rate': value},
        'memory_lr': keras.optimizers.schedules.PolynomialDecay(value, 100, 0.0),
    }
    settings = {key: special.get(key, value) for key in NUMBERS[name].split()}
    return settings | ({'entropy_method': 'regularized'} if name == 'rl2_ppo' else {})


@pytest.mark.parametrize('name', NUMBERS)
@pytest.mark.slow
def test_no_graph_holds_such_a_number(name, constants_of):
    first = constants_of(name, 1, **settings_of(name, 0.0123))
    assert len(first) > 10
    assert constants_of(name, 2, **settings_of(name, 0.0456)) == first


def test_a_graph_would_hold_one_that_is_no_operand(constants_of, monkeypatch):
    monkeypatch.setattr('metarl_tf.ops.losses.operand', lambda number: number)
    assert constants_of('ppo', 1, lr_clip_range=0.123) != constants_of('ppo', 1, lr_clip_range=0.45)
