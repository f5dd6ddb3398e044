"""The API reference shows every name that a package exports."""

import ast
import re
from pathlib import Path

ROOT = Path(__file__).parents[1]


def exports(path):
    """Return the names in `__all__`, which is a list, or `list` of a dict in the same file."""
    body = ast.parse(path.read_text('utf-8')).body
    values = {ast.unparse(x.targets[0]): x.value for x in body if isinstance(x, ast.Assign)}
    value = values.get('__all__')
    if isinstance(value, ast.Call):
        value = values[value.args[0].id]
    return set(ast.literal_eval(value)) if value else set()


def test_the_api_reference_shows_every_exported_name():
    packages = {
        '.'.join(path.parent.relative_to(ROOT).parts): exports(path)
        for path in ROOT.glob('metarl_tf/**/__init__.py')
        if path.parent.name != 'compat'  # Its own tests hold it to docs/migrating.md.
    }
    text = '\n'.join(page.read_text('utf-8') for page in ROOT.glob('docs/api/*.md'))
    shown = set(re.findall(r'`(\w+)`', text))
    for target in re.findall(r'^::: (\S+)', text, re.MULTILINE):
        shown |= packages.get(target, {target.rpartition('.')[2]})
    assert {'TFTrainer', 'RL2PPO'} <= packages['metarl_tf'] | packages['metarl_tf.algos']
    assert {name: names - shown for name, names in packages.items() if names - shown} == {}
