"""RL2-PPO's defaults on the point task, for the plain sides. A test holds them equal to ours."""

DISCOUNT, GAE_LAMBDA = 0.97, 0.9
STEPS_PER_UPDATE, TRIALS, PASSES, MINIBATCHES = 1600, 8, 2, 2
TASK_WEIGHT, BOUND_WEIGHT, ENTROPY = 0.5, 0.1, 0.015
RATE, HALVING_UPDATES, BRAKING_KL = 6e-3, 100, 0.01
STD, SMALL_CHANGE, GOAL_STD = 0.6, 0.03, 4 / 12**0.5

MUON_RATE, MUON_DECAY, MOMENTUM, NARROWEST = 0.015, 0.1, 0.9, 16
"""For a Muon whose steps have a root mean square of a fifth of its rate."""


def share_after(updates):
    """Return the share of the first rate that is left."""
    return (1 + 3 * updates / HALVING_UPDATES) ** -0.5
