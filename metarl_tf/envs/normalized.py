"""The wrapper `normalize`."""

import warnings

import gymnasium

from metarl_tf.core import checks, spaces
from metarl_tf.core.pictures import is_picture
from metarl_tf.envs.transformed import TransformedEnv, pipeline_of
from metarl_tf.envs.wrapper import spec_of
from metarl_tf.saving.migrations import as_read
from metarl_tf.transforms import Normalize, NormalizeVectors


class NormalizedEnv(TransformedEnv):
    """Presents bounded actions as [-1, 1], and can scale observations and rewards.

    Stepped by hand, the wrapper updates its statistics as it goes. Under a sampler, every copy
    uses the policy's statistics, which change only between training rollouts, and only as fast as
    the policy learns. Logged returns are in raw rewards. What a `normalize` further in already
    does is not done again.

    Args:
        env: The env to wrap.
        scale_reward: A factor for the rewards.
        normalize_obs: Standardise each entry of the observation, and clip it to [-10, 10]. One
            that has never moved is 0. Observations that are not a Box are flattened. With
            'vectors' pictures are left as they are, for the networks' picture encoder, and so is
            the structure that holds them.
        normalize_reward: Divide rewards by their root mean square.
        expected_action_scale: Present actions as [-this, this].
    """

    @checks.with_flags
    def __init__(
        self,
        env: gymnasium.Env,
        scale_reward: float = 1.0,
        normalize_obs: bool | str = False,
        normalize_reward: bool = False,
        expected_action_scale: float = 1.0,
    ) -> None:
        spec = as_read(spec_of(env))
        if isinstance(normalize_obs, str):
            checks.choice('normalize_obs', normalize_obs, ['vectors'])
        for inner in pipeline_of(env).normalizers:
            normalize_obs = normalize_obs and not inner.normalize_obs
            normalize_reward = normalize_reward and not inner.normalize_reward
            if inner.scale_reward != 1:
                if scale_reward not in (1, inner.scale_reward):
                    raise ValueError(
                        f'scale_reward is {scale_reward}, but this env is already normalised with '
                        f'scale_reward={inner.scale_reward}. Give it once.'
                    )
                scale_reward = 1.0
        cls = Normalize
        pictures = [is_picture(leaf) for leaf in spaces.leaves(spec.observation_space).values()]
        if any(pictures) and normalize_obs == 'vectors':
            if all(pictures):
                normalize_obs = False
            else:
                cls = NormalizeVectors
        elif any(pictures) and normalize_obs:
            warnings.warn(
                'normalize_obs=True makes floats of the pictures, which then get no picture '
                "encoder. normalize_obs='vectors' leaves them as they are.",
                stacklevel=3,
            )
        transform = cls(
            spec,
            scale_reward=checks.number('scale_reward', scale_reward),
            normalize_obs=bool(normalize_obs),
            normalize_reward=bool(normalize_reward),
            expected_action_scale=checks.positive('expected_action_scale', expected_action_scale),
        )
        super().__init__(env, transform)


normalize = NormalizedEnv
