"""The wrapper `normalize`."""

import gymnasium

from metarl_tf.core import checks
from metarl_tf.envs.transformed import TransformedEnv, pipeline_of
from metarl_tf.envs.wrapper import spec_of
from metarl_tf.transforms import Normalize


class NormalizedEnv(TransformedEnv):
    """Presents bounded actions as [-1, 1], and can scale observations and rewards.

    Stepped by hand, the wrapper updates its statistics as it goes. Under a sampler, every copy
    uses the policy's statistics, which change only between training rollouts. Logged returns are
    in raw rewards. What a `normalize` further in already does is not done again.

    Args:
        env: The env to wrap.
        scale_reward: A factor for the rewards.
        normalize_obs: Standardise each entry of the observation, and clip it to [-10, 10].
            Observations that are not a Box are flattened.
        normalize_reward: Divide rewards by their root mean square.
        expected_action_scale: Present actions as [-this, this].
    """

    def __init__(
        self,
        env: gymnasium.Env,
        scale_reward: float = 1.0,
        normalize_obs: bool = False,
        normalize_reward: bool = False,
        expected_action_scale: float = 1.0,
    ) -> None:
        spec = spec_of(env)
        for inner in (t for t in pipeline_of(env).transforms if isinstance(t, Normalize)):
            normalize_obs = normalize_obs and not inner.normalize_obs
            normalize_reward = normalize_reward and not inner.normalize_reward
            if inner.scale_reward != 1:
                if scale_reward not in (1, inner.scale_reward):
                    raise ValueError(
                        f'scale_reward is {scale_reward}, but this env is already normalised with '
                        f'scale_reward={inner.scale_reward}. Give it once.'
                    )
                scale_reward = 1.0
        transform = Normalize(
            spec,
            scale_reward=checks.number('scale_reward', scale_reward),
            normalize_obs=bool(normalize_obs),
            normalize_reward=bool(normalize_reward),
            expected_action_scale=checks.positive('expected_action_scale', expected_action_scale),
        )
        super().__init__(env, transform)


normalize = NormalizedEnv
