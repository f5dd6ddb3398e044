"""Networks that sum up experience in a latent."""

from metarl_tf.embeddings.mlp_encoder import MLPEncoder

__all__ = ['MLPEncoder']
