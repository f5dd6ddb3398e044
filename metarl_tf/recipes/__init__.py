"""Envs and algorithms that are described in words, as the command and `compare` take them."""
