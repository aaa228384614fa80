"""Unreadable input is an error, and a command run by root preserves file ownership."""

import multiprocessing
import os
import re
import shutil
import stat
import tempfile
from pathlib import Path

import pytest

from sklearn_cl import datasets
from sklearn_cl.io._following import follow
from sklearn_cl.persistence import ModelFile, atomic_write, load, save

USER_ID, GROUP_ID = 54321, 54322
TABLE = "bytes,packets\n60,1\n"

pytestmark = pytest.mark.skipif(os.name != "posix", reason="needs POSIX permissions")
requires_root = pytest.mark.skipif(os.name != "posix" or os.geteuid() != 0, reason="needs chown")


@pytest.fixture(autouse=True)
def working_directory(model_path, monkeypatch):
    """Copy the model to a directory of the unprivileged user, who cannot reach `tmp_path`."""
    with tempfile.TemporaryDirectory() as parent:
        Path(parent).chmod(0o755)
        directory = shutil.copytree(model_path.parent, Path(parent, "state"))
        monkeypatch.chdir(directory)
        if os.geteuid() == 0:
            for path in (directory, *directory.iterdir()):
                os.chown(path, USER_ID, GROUP_ID)
        yield


def run_unprivileged(function, user_id=USER_ID, group_ids=(GROUP_ID,)):
    """Call `function` in a child process that is not root, and assert that it returns."""

    def drop_privileges_and_call():
        if os.geteuid() == 0:
            os.setgroups(group_ids)
            os.setgid(group_ids[0])
            os.setuid(user_id)
        function()

    child = multiprocessing.get_context("fork").Process(target=drop_privileges_and_call)
    child.start()
    child.join(120)
    child.kill()
    assert child.exitcode == 0


def get_permissions(path):
    status = Path(path).stat()
    return status.st_uid, status.st_gid, stat.S_IMODE(status.st_mode)


@pytest.mark.parametrize(
    ("argument", "denied_path", "mode"),
    [
        ("logs", "logs", 0),
        ("logs", "logs", 0o400),
        ("logs", "logs/day", 0),
        ("logs", "logs/day/b.csv", 0),
        ("logs/day/b.csv", "logs", 0),
    ],
)
def test_commands_report_unreadable_input(run_command, argument, denied_path, mode):
    def check_commands():
        Path("logs/day").mkdir(parents=True)
        for name in ("logs/a.csv", "logs/day/b.csv"):
            shutil.copy("new.csv", name)
        Path(denied_path).chmod(mode)
        for command in ("watch --once", "score", "learn"):
            result = run_command(f"{command} {argument} --model m", expect_success=False)
            assert re.fullmatch(
                r"Error: \S*logs\S*: Permission denied\.", result.stderr.splitlines()[-1]
            )

    run_unprivileged(check_commands)


@pytest.mark.parametrize("denied_path", ["logs", "logs/b.csv"])
def test_follow_flows_raises_on_unreadable_log_and_resumes_without_loss(denied_path):
    def check_follower():
        Path("logs").mkdir()
        Path("logs/a.csv").write_text(TABLE)
        chunks = follow.follow_flows("logs", bookmark="bookmark", wait=False)
        next(chunks)
        Path("logs/b.csv").write_text(TABLE.replace("60", "70"))
        Path(denied_path).chmod(0)
        with pytest.raises(PermissionError):
            next(chunks)
        Path(denied_path).chmod(0o700)
        (flows,) = follow.follow_flows("logs", bookmark="bookmark", wait=False)
        assert flows.X["bytes"].tolist() == [70]

    run_unprivileged(check_follower)


@pytest.mark.parametrize(
    "read",
    [
        datasets.load_anoshift,
        datasets.load_smd,
        datasets.load_smap,
        datasets.load_images,
        lambda directory: load(f"{directory}/m"),
    ],
)
def test_loaders_report_an_unreadable_directory(read):
    def check_loader():
        Path("data").mkdir(mode=0)
        with pytest.raises(PermissionError):
            read("data")

    run_unprivileged(check_loader)


def test_lost_and_found_is_skipped():
    def check_listing():
        Path("logs/lost+found").mkdir(mode=0, parents=True)
        Path("logs/a.csv").write_text(TABLE)
        assert datasets.list_flow_files("logs") == ["logs/a.csv"]

    run_unprivileged(check_listing)


@requires_root
def test_owner_can_update_model_after_root_update(run_command):
    Path("m").chmod(0o640)
    run_command("learn new.csv --model m")
    for path in ["m", "m.previous", ".m.lock", *Path(".m.versions").iterdir()]:
        assert get_permissions(path) == (USER_ID, GROUP_ID, 0o640)
    assert get_permissions(".m.versions") == (USER_ID, GROUP_ID, 0o750)
    run_unprivileged(lambda: (run_command("undo --model m"), run_command("undo --redo --model m")))
    Path("m").unlink()
    run_command("undo --model m")
    assert get_permissions("m") == (USER_ID, GROUP_ID, 0o640)


@requires_root
def test_failed_root_command_preserves_lock_file_owner(run_command):
    run_command("undo --model m", expect_success=False)
    assert get_permissions(".m.lock")[:2] == (USER_ID, GROUP_ID)


@requires_root
def test_atomic_writes_preserve_permissions(run_command):
    shutil.copy("new.csv", "scores.csv")
    shutil.copy("new.csv", "other")
    names = ("m", "scores.csv", "other")
    for name in names:
        os.chown(name, USER_ID, GROUP_ID)
        Path(name).chmod(0o664)
    save(load("m"), "m")
    run_command("score new.csv --model m --out scores.csv")
    with atomic_write("other") as file:
        file.write(b"new")
    assert {get_permissions(name) for name in names} == {(USER_ID, GROUP_ID, 0o664)}


@requires_root
def test_update_by_group_member_preserves_group(run_command):
    Path().chmod(0o770)
    Path("m").chmod(0o660)
    run_unprivileged(lambda: run_command("learn new.csv --model m"), USER_ID + 10, (7, GROUP_ID))
    assert get_permissions("m") == (USER_ID + 10, GROUP_ID, 0o660)
    run_unprivileged(lambda: run_command("undo --model m"))


@requires_root
def test_save_drops_group_access_when_group_changes():
    os.chown("m", USER_ID, 0)
    Path("m").chmod(0o640)
    run_unprivileged(lambda: save(load("m"), "m"))
    assert get_permissions("m") == (USER_ID, GROUP_ID, 0o600)


@requires_root
@pytest.mark.parametrize("create_link", [os.symlink, os.link])
def test_permissions_are_not_copied_through_links(run_command, create_link):
    run_command("learn new.csv --model m")
    copy, target = ModelFile("m").versions()[1].path, Path("target").absolute()
    copy.rename(target)
    os.chown(target, 0, 0)
    create_link(target, copy)
    with ModelFile("m") as file:
        file.save(file.load()[0])
    assert get_permissions(target)[:2] == (0, 0)
