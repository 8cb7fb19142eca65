"""Replacing a file, beside another writer and after one that was killed."""

import os

from nodeplugin.host.files import replace_file


def test_two_writers_share_no_temporary_file(tmp_path, monkeypatch):
    def another_writes_meanwhile(_):
        monkeypatch.undo()
        replace_file(tmp_path, "policy", b"the other's")
        assert (tmp_path / "policy").read_bytes() == b"the other's"

    monkeypatch.setattr(os, "fsync", another_writes_meanwhile)
    replace_file(tmp_path, "policy", b"ours", sync=True)
    assert {path.name: path.read_bytes() for path in tmp_path.iterdir()} == {"policy": b"ours"}


def test_a_temporary_file_that_its_writer_has_just_put_in_place_is_left_alone(
    tmp_path, monkeypatch
):
    def open_late(*arguments, real=os.open):
        monkeypatch.undo()
        descriptor = real(*arguments)
        replace_file(tmp_path, "policy", b"the other's")
        os.link(tmp_path / "policy", tmp_path / "as-read")
        return descriptor

    monkeypatch.setattr(os, "open", open_late)
    replace_file(tmp_path, "policy", b"ours")
    found = {path.name: path.read_bytes() for path in tmp_path.iterdir()}
    assert found == {"policy": b"ours", "as-read": b"the other's"}


def test_what_a_killed_writer_has_left_does_not_stay(tmp_path):
    (tmp_path / ".policy.new").write_text("half of something longer")
    replace_file(tmp_path, "policy", b"ours")
    assert {path.name: path.read_bytes() for path in tmp_path.iterdir()} == {"policy": b"ours"}
