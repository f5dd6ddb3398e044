"""The best expected reward on a Bernoulli bandit with uniform odds, by dynamic programming."""

import functools


@functools.cache
def optimum(arms: tuple[tuple[int, int], ...], pulls: int) -> float:
    """Return the value of `pulls` more pulls, given each arm's (wins, losses) so far."""
    if not pulls:
        return 0.0
    values = []
    for i, (wins, losses) in enumerate(arms):
        chance, others = (wins + 1) / (wins + losses + 2), arms[:i] + arms[i + 1 :]
        won, lost = (
            optimum(tuple(sorted((*others, arm))), pulls - 1)
            for arm in ((wins + 1, losses), (wins, losses + 1))
        )
        values.append(chance * (1 + won) + (1 - chance) * lost)
    return max(values)


if __name__ == '__main__':
    print(f'{optimum(((0, 0),) * 5, pulls=10):.3f}')
