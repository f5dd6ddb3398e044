"""`check_env`, and the comparisons of an env with its copy and with its batch."""

from metarl_tf.envs.checking.findings import Finding, check_env

__all__ = ['Finding', 'check_env']
