"""What is compared. Every side of a workload gets the same settings."""

import dataclasses
from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class Side:
    """A library: its name in tables, its environment, and its program in `benchmarks.sides`."""

    title: str
    environment: str | None
    program: str


SIDES = {
    'ours': Side('metarl_tf', None, 'ours'),
    'revision': Side('metarl_tf at', None, 'ours'),
    'garage_tf': Side('garage (TensorFlow)', 'garage', 'garage_tf'),
    'garage_torch': Side('garage (PyTorch)', 'garage', 'garage_torch'),
    'sb3': Side('Stable-Baselines3', 'sb3', 'sb3'),
    'sb3_contrib': Side('sb3-contrib', 'sb3', 'sb3'),
    'sbx': Side('SBX', 'sbx', 'sb3'),
    'torch_rl2': Side('Plain PyTorch', 'sb3', 'torch_rl2'),
    'torch_rl2_sac': Side('Plain PyTorch', 'sb3', 'torch_rl2_sac'),
    'jax_rl2': Side('Plain JAX', 'sbx', 'jax_rl2'),
    'bare_env': Side('The bare env', None, 'outside'),
    'one_core': Side('metarl_tf on one core', None, 'outside'),
}


@dataclass(frozen=True)
class Workload:
    """One comparison.

    Attributes:
        kind: 'speed' goes on for `seconds` after the first epoch. 'target' stops at a score of
            `target`, or after `seconds`. 'curve' stops after `steps`.
        peers: The sides besides ours.
        note: What is not equal between the sides.
        settings: What the sides' programs read.
        judge_every: The env steps between scores.
        n_tests: The episodes or trials of a score.
        warm: Whether we have a cache of compiled programs, which an untimed epoch first fills.
        cores: Those of each side, if its kind is not to choose them.
        programs: The sides that run another program than their usual one.
    """

    title: str
    kind: str
    peers: tuple[str, ...]
    settings: dict[str, Any]
    note: str = field(default='', compare=False)
    seconds: float = 4
    target: float | None = None
    steps: int | None = None
    judge_every: int | None = None
    n_tests: int | None = None
    warm: bool = False
    cores: int | None = None
    programs: dict[str, str] = field(default_factory=dict)

    @property
    def job(self) -> dict[str, Any]:
        """All that decides a result."""
        stopping = ('kind', 'seconds', 'target', 'steps', 'judge_every', 'n_tests')
        return {name: getattr(self, name) for name in stopping} | self.settings


def rl2(env: str, **changes: Any) -> dict[str, Any]:
    """Return garage's shape, a bare GRU and a linear baseline, with some changes."""
    sizes = {
        'trials': 10,
        'episodes': 4,
        'limit': 100,
        'bare': True,
        'passes': 10,
        'minibatches': 1,
    }
    rates = {'rate': 1.5e-3, 'discount': 0.99, 'gae_lambda': 0.95, 'entropy': 0.0}
    return {'algo': 'rl2_ppo', 'env': env} | sizes | rates | changes


def td3(env: str, cycles: int, cycle_steps: int, updates: int, **changes: Any) -> dict[str, Any]:
    cycle = {'cycles': cycles, 'cycle_steps': cycle_steps, 'updates': updates}
    return {'algo': 'td3', 'env': env, 'sizes': [400, 300], 'warm_up': 250} | cycle | changes


def on_policy(algo: str) -> dict[str, Any]:
    return {'algo': algo, 'env': CHEETAH, 'n_envs': 8, 'steps_per_env': 1024}


def curve(env: str, steps: int) -> Workload:
    """Return TD3's learning curve on any Gymnasium env with a Box of actions."""
    return Workload(
        f'TD3, {env}',
        'curve',
        ('sb3', 'garage_torch'),
        td3(env, 4, 250, 50, warm_up=1000),
        V4 if env.endswith('-v5') else '',
        steps=steps,
        judge_every=max(steps // 20_000, 1) * 1000,
        n_tests=5,
    )


_WITH_DEFAULTS = {
    'ours': 'our_defaults',
    'revision': 'our_defaults',
    'torch_rl2': 'torch_recipe',
    'jax_rl2': 'jax_recipe',
}


def _race(title: str, algo: str, env: str, target: float, *peers: str, **changes: Any) -> Workload:
    """Return a race from the start of the process, in which each side has its own defaults."""
    settings = {'algo': f'default_{algo}', 'env': env, 'episodes': 2}
    rules = {'seconds': 600, 'judge_every': 12_800, 'n_tests': 500, 'warm': True} | changes
    return Workload(
        title, 'target', peers, settings, target=target, programs=_WITH_DEFAULTS, **rules
    )


CHEETAH = 'HalfCheetah-v5'
CURVE_STEPS = 200_000
RL2_PEERS = ('torch_rl2', 'sb3_contrib', 'garage_tf')
TD3_PEERS = ('sbx', 'sb3', 'garage_torch', 'garage_tf')
LSTM = "sb3-contrib's `RecurrentPPO` has an LSTM of 64 for the GRU, and learns its linear baseline."
V4 = "garage has the env's v4, on MuJoCo 2.3."
RL2_SHAPES = (
    'sb3-contrib has an LSTM for the GRU, a second one for its critic, and no path around them. '
    "garage's policy can only be a bare GRU, with a linear baseline and no clipping of gradients."
)

WORKLOADS = {
    'default_point': _race(
        'Default RL2-PPO, PointEnv: 90% success',
        'rl2_ppo',
        'point',
        0.9,
        'torch_rl2',
        note='PyTorch has our recipe, but discounts episodes back to back, and meets other goals.',
    ),
    'default_motors': _race('Default RL2-PPO, four motors: -17', 'rl2_ppo', 'motors', -17),
    'default_wind': _race('Default RL2-PPO, WindEnv: 50', 'rl2_ppo', 'wind', 50, seconds=200),
    'default_sac': _race(
        'Default RL2-SAC, PointEnv: 90% success', 'rl2_sac', 'point', 0.9, judge_every=2000
    ),
    'default_epoch': Workload(
        'Default RL2-PPO, PointEnv, one core',
        'speed',
        ('jax_rl2',),
        {'algo': 'default_rl2_ppo', 'env': 'endless_point'},
        'JAX has our recipe, without the brake on its rate.',
        cores=1,
        programs=_WITH_DEFAULTS,
    ),
    'sampling': Workload(
        'Sampling alone, a varied Hopper, one core',
        'speed',
        ('bare_env',),
        {'algo': 'sampling', 'env': 'Hopper-v5'},
        cores=1,
        programs=_WITH_DEFAULTS,
    ),
    'command': Workload(
        'The command train, a varied Hopper',
        'speed',
        ('one_core',),
        {'algo': 'command', 'env': 'Hopper-v5', 'total': 300_000},
        programs={'ours': 'outside'},
    ),
    'rl2_ppo_cheetah': Workload(
        'RL2-PPO, HalfCheetahVel', 'speed', RL2_PEERS, rl2('cheetah'), LSTM
    ),
    'rl2_ppo_point': Workload(
        'RL2-PPO, PointEnv', 'speed', ('jax_rl2', *RL2_PEERS), rl2('endless_point'), LSTM
    ),
    'lstm': Workload(
        'RL2-PPO with an LSTM, PointEnv',
        'speed',
        ('sb3_contrib',),
        rl2('endless_point', memory='lstm'),
    ),
    'gru': Workload('The GRU, beside the LSTM', 'speed', (), rl2('endless_point', memory='gru')),
    'rl2_trpo': Workload(
        'RL2-TRPO, HalfCheetahVel',
        'speed',
        ('garage_tf',),
        rl2('cheetah', algo='rl2_trpo'),
        'garage uses finite differences, since its exact Hessian product fails on a GRU.',
    ),
    'te_ppo': Workload(
        'TE-PPO, four goals',
        'speed',
        ('garage_tf',),
        {'algo': 'te_ppo', 'env': 'four_goals'},
        'Episodes shorten as the policy learns, which ours gets to within a run.',
        seconds=15,
    ),
    'ppo': Workload('PPO, HalfCheetah', 'speed', ('sbx', 'sb3'), on_policy('ppo')),
    'trpo': Workload('TRPO, HalfCheetah', 'speed', ('sb3_contrib',), on_policy('trpo')),
    'td3': Workload('TD3 250:50, HalfCheetah', 'speed', TD3_PEERS, td3(CHEETAH, 2, 250, 50), V4),
    'td3_each_step': Workload(
        'TD3 1:1, HalfCheetah', 'speed', ('sbx', 'sb3'), td3(CHEETAH, 125, 1, 1, warm_up=100)
    ),
    'pearl': Workload(
        'PEARL, HalfCheetahVel',
        'speed',
        ('garage_torch',),
        {'algo': 'pearl', 'env': 'cheetah', 'updates': 5},
    ),
    'rl2_sac': Workload(
        'RL2-SAC, PointEnv',
        'speed',
        ('torch_rl2_sac',),
        {'algo': 'rl2_sac', 'env': 'endless_point', 'trials': 2, 'episodes': 2, 'limit': 100}
        | {'updates': 50, 'window': 32, 'sequences': 32},
    ),
    'maml': Workload(
        'MAML-PPO, PointEnv',
        'speed',
        ('garage_torch',),
        {'algo': 'maml', 'env': 'endless_point', 'trials': 20, 'episodes': 20, 'limit': 100},
        'garage fits a value network to each task, and we a linear baseline.',
    ),
    'more_trials': Workload('Ten times the trials', 'speed', (), rl2('endless_point', trials=100)),
    'longer_trials': Workload('Ten times as long', 'speed', (), rl2('endless_point', limit=1000)),
    **{
        f'novelty_{n}': Workload(
            f'Novelty PPO, {n} autoencoders',
            'speed',
            (),
            {'algo': 'novelty_ppo', 'env': 'maze', 'autoencoders': n},
        )
        for n in (0, 3)
    },
    'pendulum': Workload(
        'TD3, Pendulum: a return of -200',
        'target',
        TD3_PEERS,
        td3('Pendulum-v1', 10, 50, 50, sizes=[256, 256], warm_up=500),
        "garage's TensorFlow TD3 takes no random steps at the start.",
        seconds=300,
        target=-200,
        judge_every=500,
        n_tests=50,
    ),
    'bandit': Workload(
        'RL2-PPO, five arms: 6.4 in ten pulls',
        'target',
        RL2_PEERS,
        rl2('bandit', trials=1000, episodes=10, bare=False, passes=3, minibatches=4)
        | {'rate': 3e-3, 'discount': 1.0, 'gae_lambda': 0.3, 'entropy': 0.01},
        "The networks differ as on PointEnv. garage's RL2 fails on any Discrete actions, which it "
        'makes one-hot twice. Each pull is an episode for us, with a seeded reset, and one step of '
        'a trial for the peers.',
        seconds=300,
        target=6.4,
        judge_every=20_000,
        n_tests=10_000,
    ),
    'point': Workload(
        'Plain RL2-PPO, PointEnv: 90% success',
        'target',
        RL2_PEERS,
        rl2('point', trials=50, episodes=2, bare=False, passes=4, minibatches=4)
        | {'rate': 2e-3, 'discount': 0.95, 'gae_lambda': 0.9},
        RL2_SHAPES,
        seconds=120,
        target=0.9,
        judge_every=50_000,
        n_tests=500,
    ),
}


def with_revision(workloads: dict[str, Workload]) -> dict[str, Workload]:
    """Return the workloads with an earlier revision of ours as one more side, where it can run."""
    return {
        name: workload
        if name == 'command'  # It has options that the last release lacks.
        else dataclasses.replace(workload, peers=('revision', *workload.peers))
        for name, workload in workloads.items()
    }


def quick(workloads: dict[str, Workload]) -> dict[str, Workload]:
    """Return the comparisons of speed, briefly, with the easiest target and a short curve."""
    brief = {
        name: dataclasses.replace(workload, seconds=1)
        for name, workload in workloads.items()
        if workload.kind == 'speed' and workload.peers and not workload.programs
    }
    easiest = dataclasses.replace(workloads['pendulum'], peers=('sb3',), seconds=60)
    return brief | {'pendulum': easiest, 'half_cheetah': curve(CHEETAH, 3000)}
