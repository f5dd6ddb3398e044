"""Ways to explore with a policy that has no noise of its own."""

from metarl_tf.exploration_policies.gaussian_noise import AddGaussianNoise

__all__ = ['AddGaussianNoise']
