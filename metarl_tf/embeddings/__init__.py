"""Networks that sum up a task, or experience of it, in a latent."""

from metarl_tf.embeddings.autoencoder import TrajectoryAutoencoder
from metarl_tf.embeddings.gaussian import GaussianMLPEmbedding, GaussianMLPEncoder
from metarl_tf.embeddings.mlp_encoder import MLPEncoder

__all__ = ['GaussianMLPEmbedding', 'GaussianMLPEncoder', 'MLPEncoder', 'TrajectoryAutoencoder']
