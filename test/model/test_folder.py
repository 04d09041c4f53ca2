import errno
import json
import os
import resource
from concurrent.futures import ThreadPoolExecutor

import pytest
from programs import contents

from gpify_ros import InputError
from gpify_ros.model.store import PARTS, check_destination, read_model, write_model

OTHER_PARTS = {part: part.encode() for part in PARTS}
DAMAGE = {
    "deleted": lambda path: path.unlink(),
    "emptied": lambda path: path.write_bytes(b""),
    "cut short": lambda path: path.write_bytes(path.read_bytes()[:-9]),
    "one character changed": lambda path: path.write_bytes(
        path.read_bytes().replace(b"3", b"4", 1)
    ),
}


@pytest.fixture(scope="module")
def manifest(ground_folder):
    return read_model(ground_folder).manifest


@pytest.mark.parametrize("damage", DAMAGE)
@pytest.mark.parametrize("name", ["manifest", *PARTS])
def test_a_damaged_file_is_refused_by_name_and_can_be_replaced(folder_copy, manifest, name, damage):
    (path,) = folder_copy.glob(f"{name}*")
    DAMAGE[damage](path)
    with pytest.raises(InputError, match=path.name):
        read_model(folder_copy)
    write_model(folder_copy, manifest, OTHER_PARTS)
    assert read_model(folder_copy).parts == OTHER_PARTS


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"threshold": 0.4}, "damaged"),
        ({"classes": ["grass", "brick", "gravel"]}, "damaged"),
        ({"format_version": 2}, "upgrade"),
    ],
)
def test_an_edited_manifest_is_refused(folder_copy, change, message):
    path = folder_copy / "manifest.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | change))
    with pytest.raises(InputError, match=message):
        read_model(folder_copy)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_manifest_that_an_editor_saved_again_still_opens(folder_copy, manifest, encoding):
    path = folder_copy / "manifest.json"
    path.write_text(json.dumps(json.loads(path.read_text()), indent=4), encoding, newline="\r\n")
    assert read_model(folder_copy).manifest == manifest


def test_replacing_a_model_keeps_the_users_files_and_no_old_weights(folder_copy, manifest):
    (folder_copy / "notes.txt").write_text("mine")
    write_model(folder_copy, manifest, OTHER_PARTS)
    assert read_model(folder_copy).parts == OTHER_PARTS
    assert len(contents(folder_copy)) == len(PARTS) + 2
    assert (folder_copy / "notes.txt").read_text() == "mine"


@pytest.mark.parametrize("name", ["thesis.txt", "manifest.json"])
def test_a_folder_that_holds_something_else_is_left_alone(tmp_path, manifest, name):
    (tmp_path / name).write_text("{}")
    for destination in (tmp_path, tmp_path / name):
        with pytest.raises(InputError, match="not a model"):
            write_model(destination, manifest, OTHER_PARTS)
    assert contents(tmp_path) == {name: b"{}"}


@pytest.mark.parametrize("start", ["nothing", "an empty folder", "a model"])
def test_a_failure_at_any_step_leaves_a_whole_model_and_a_retry_works(
    tmp_path, manifest, monkeypatch, start
):
    earlier = {part: b"earlier " + part.encode() for part in PARTS}
    for allowed in range(99):
        folder = tmp_path / str(allowed)
        if start == "a model":
            write_model(folder, manifest, earlier)
        elif start == "an empty folder":
            folder.mkdir()
        calls = iter(range(allowed))

        def fsync(descriptor, calls=calls):
            if next(calls, None) is None:
                raise OSError(errno.ENOSPC, "No space left on device")

        with monkeypatch.context() as patch:
            patch.setattr(os, "fsync", fsync)
            try:
                write_model(folder, manifest, OTHER_PARTS)
                break
            except OSError:
                pass
        if start == "a model" or (start == "nothing" and folder.exists()):
            assert read_model(folder).parts in (earlier, OTHER_PARTS)
        write_model(folder, manifest, OTHER_PARTS)
        assert len(contents(folder)) == len(PARTS) + 1
    assert allowed > len(PARTS)
    assert not list(tmp_path.glob(".*"))


def test_a_disk_that_fills_leaves_the_earlier_model_and_no_litter(folder_copy, manifest):
    before, limits = contents(folder_copy), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (10**7, limits[1]))
    try:
        with pytest.raises(OSError, match="too large"):
            write_model(folder_copy, manifest, OTHER_PARTS | {"bank": bytes(10**7 + 1)})
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert contents(folder_copy) == before


@pytest.mark.parametrize("start", ["nothing", "a model"])
def test_of_writers_that_overlap_one_wins_and_readers_see_a_whole_model(tmp_path, manifest, start):
    folder = tmp_path / "model"
    if start == "a model":
        write_model(folder, manifest, OTHER_PARTS)
    found = check_destination(folder)
    rivals = [
        {part: bytes([number]) * 10**5 + part.encode() for part in PARTS} for number in range(6)
    ]

    def write(parts):
        try:
            return write_model(folder, manifest, parts, found)
        except InputError as error:
            assert "another command wrote" in str(error)
            return None

    with ThreadPoolExecutor(len(rivals)) as pool:
        pending = [pool.submit(write, parts) for parts in rivals]
        while start == "a model" and not all(each.done() for each in pending):
            assert read_model(folder).parts in (OTHER_PARTS, *rivals)
    assert [each.result() for each in pending if each.result()] == [read_model(folder).model_id]
