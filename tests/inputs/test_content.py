"""Content keys that are remembered between calls and between processes."""

import os

import pytest

from decoop.inputs import content
from decoop.inputs.images import content_key
from decoop.util.files import cache_root
from support import picture


@pytest.fixture
def files(tmp_path):
    paths = [tmp_path / f"{number}.jpg" for number in range(3)]
    for number, path in enumerate(paths):
        path.write_bytes(b"picture %d" % number)
    return paths


@pytest.fixture
def reads(monkeypatch):
    """The sources that were read. Every file counts as settled, and every list as long."""
    sources = []
    monkeypatch.setattr(content, "content_key", lambda source: sources.append(source) or content_key(source))
    monkeypatch.setattr(content, "SETTLING_NANOSECONDS", 0)
    monkeypatch.setattr(content, "FILES_WORTH_SAVING", 1)
    return sources


def test_keys_are_those_of_single_images_and_faults_keep_their_place(files):
    image = picture(0, 0)
    first, missing, last = content.content_keys([files[0], "absent.jpg", image])
    assert (first, last) == (content_key(files[0]), content_key(image))
    assert "No such file" in str(missing)


def test_a_file_is_read_once_even_by_the_next_process(files, reads):
    keys = content.content_keys(files)
    assert content.content_keys(files[1:]) == keys[1:]
    content._keys_by_stamp.clear()
    assert content.content_keys(files) == keys
    assert reads == files


def test_a_file_replaced_under_its_old_size_and_time_is_read_again(files, reads, tmp_path):
    before, status = content.content_keys(files), files[0].stat()
    (tmp_path / "other").write_bytes(b"picture 9")
    os.utime(tmp_path / "other", ns=(status.st_atime_ns, status.st_mtime_ns))
    (tmp_path / "other").replace(files[0])
    assert content.content_keys(files) == [content_key(files[0]), *before[1:]] != before


def test_a_fresh_file_is_read_every_time(files, reads, monkeypatch):
    monkeypatch.setattr(content, "SETTLING_NANOSECONDS", 3600 * 10**9)
    assert content.content_keys(files) == content.content_keys(files)
    assert reads == files * 2


def test_damaged_saved_keys_are_not_believed(files, reads):
    keys = content.content_keys(files)
    (saved,) = (cache_root() / "file-keys").iterdir()
    saved.write_bytes(saved.read_bytes()[:-4] + b"oops")
    content._keys_by_stamp.clear()
    assert content.content_keys(files) == keys
