"""The `metarl-tf` command. Its modules load on demand, so that `--help` answers at once."""
