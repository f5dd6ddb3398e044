"""`python -m metarl_tf`, which is the `metarl-tf` command."""

from metarl_tf.cli.main import main

if __name__ == '__main__':
    main()
