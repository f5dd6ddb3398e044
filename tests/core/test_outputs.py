from pathlib import Path

import pytest

from metarl_tf.core.files import Outputs


def write(is_there=False, **files):
    Outputs(Path('out'), 'report', is_there=is_there).write(files)


def visible():
    paths = (path for path in Path('out').rglob('[!.]*') if path.is_file())
    return {path.relative_to('out').as_posix(): path.read_bytes() for path in paths}


def test_its_own_files_are_replaced_and_one_that_was_edited_is_kept():
    write(a=b'1', b=b'1')
    write(a=b'2')
    Path('out/b').write_bytes(b'notes')
    with pytest.warns(UserWarning, match='^b may have been edited'):
        write(a=b'3', b=b'3')
    assert visible() == {'a': b'3', 'b': b'3', 'earlier/1/b': b'notes'}


@pytest.mark.parametrize(
    'make', [lambda path: path.write_text('mine'), Path.mkdir, lambda path: path.symlink_to('x')]
)
def test_a_name_that_it_never_wrote_is_refused_and_nothing_is_written(make):
    write(a=b'1')
    make(Path('out/b'))
    before = visible()
    with pytest.raises(ValueError, match='holds b, which no report wrote'):
        write(is_there=True, a=b'2', b=b'2')
    assert visible() == before


def test_files_whose_checksums_are_missing_are_moved_aside():
    write(a=b'1')
    Path('out/.metarl_tf_report.json').unlink()
    with pytest.warns(UserWarning, match='earlier'):
        write(is_there=True, a=b'2')
    assert visible() == {'a': b'2', 'earlier/1/a': b'1'}


def test_nothing_is_written_through_a_link():
    Path('out').mkdir()
    Path('elsewhere').write_text('mine')
    Path('out/.metarl_tf_report.json').symlink_to('../elsewhere')
    write(a=b'1')
    assert Path('elsewhere').read_text() == 'mine'
