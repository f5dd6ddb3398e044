"""Print the README's figures, from the raw results.

python -m benchmarks.headlines
"""

from statistics import mean

from benchmarks import results
from benchmarks.page import comparison, seeds
from benchmarks.versus import running, tables
from benchmarks.versus.workloads import AGAINST_A_REVISION


def last(benchmark: str, workload: str, figure: str = 'return_by_episode') -> float:
    return mean(seeds(benchmark, workload, figure, -1))


def headlines() -> list[str]:
    recent = tables.Results(AGAINST_A_REVISION, results.load(running.REVISION_BENCHMARK))
    agent, blind, told = (last('robot', f'pendulum{x}') for x in ('', '_blind', '_oracle'))
    pulls = mean(map(sum, seeds('defaults', 'bandit', 'return_by_episode')))
    controller = mean(seeds('defaults', 'tank', 'pi', 'return'))
    return [
        f'With its defaults and no reward shown, RL2-PPO holds a heated tank '
        f'{1 - last("defaults", "tank") / controller:.0%} nearer to its set point than the best '
        'fixed PI controller.',
        f'An RL2-PPO epoch is {recent.ratio("rl2_ppo_point", "garage_tf"):.0f} times as fast as '
        "garage's, on `PointEnv`.",
        f'A MAML epoch is {comparison().ratio("maml", "garage_torch"):.0f} times as fast as '
        "garage's, on the same.",
        f'On five-armed bandits, RL2 earns {pulls:.2f} in ten pulls, where the optimum is 6.66.',
        f'With its defaults and no reward shown, RL2-SAC gets {last("defaults", "reacher_sac"):.1f}'
        ' on `Reacher-v5` with motors that may be reversed, after 100,000 steps. A learner that is '
        f'told the wiring gets {last("defaults", "reacher_told"):.1f} after 500,000.',
        f'With no reward to go by, a pendulum whose motor may be reversed gets '
        f'{(agent - blind) / (told - blind):.0%} of the way from blind to told.',
    ]


if __name__ == '__main__':
    print(*(f'- {line}' for line in headlines()), sep='\n')
