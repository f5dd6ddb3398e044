"""Print the README's figures, from the raw results.

python -m benchmarks.headlines
"""

from statistics import mean

from benchmarks.page import comparison, seeds


def last(benchmark: str, workload: str, figure: str = 'return_by_episode') -> float:
    return mean(seeds(benchmark, workload, figure, -1))


def headlines() -> list[str]:
    agent, blind, told = (last('defaults', f'dc_motor{x}') for x in ('', '_blind', '_told'))
    pulls = mean(map(sum, seeds('defaults', 'bandit', 'return_by_episode')))
    controller = mean(seeds('defaults', 'tank', 'pi', 'return'))
    ratio = comparison().ratio
    return [
        f'With its defaults and no reward shown, RL2-PPO holds a heated tank '
        f'{1 - last("defaults", "tank") / controller:.0%} nearer to its set point than the best '
        'fixed PI controller.',
        f"On gym-electric-motor's DC motor, wired either way, the same defaults get "
        f'{(agent - blind) / (told - blind):.0%} of the way from a blind learner to one that is '
        'told the wiring. No default was tuned on it.',
        f'On five-armed bandits, they earn {pulls:.2f} in ten pulls, where the optimum is 6.66.',
        f'With its defaults and no reward shown, RL2-SAC gets {last("defaults", "reacher_sac"):.1f}'
        ' on `Reacher-v5` with motors that may be reversed, after 100,000 steps. A learner that is '
        f'told the wiring gets {last("defaults", "reacher_told"):.1f} after 500,000.',
        "With garage's networks and batches, an epoch on `PointEnv` is "
        f"{ratio('rl2_ppo_point', 'garage_tf'):.0f} times as fast as garage's for RL2-PPO, "
        f'and {ratio("maml", "garage_torch"):.0f} times for MAML.',
    ]


if __name__ == '__main__':
    print(*(f'- {line}' for line in headlines()), sep='\n')
