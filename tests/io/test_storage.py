import errno
import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from unittest.mock import Mock

import pytest
import torch

from vislab.config.classes import import_class
from vislab.errors import MachineFault, VislabError
from vislab.io.cache import cached, remembered
from vislab.io.files import atomic, exclusive
from vislab.runtime import load_tensors, seeded


def test_the_tests_and_their_subprocesses_use_caches_of_their_own():
    import matplotlib
    from huggingface_hub.constants import HF_HUB_CACHE

    script = "from huggingface_hub.constants import HF_HUB_CACHE; print(HF_HUB_CACHE)"
    in_subprocess = subprocess.check_output([sys.executable, "-c", script], text=True).strip()
    scratch = Path(os.environ["VISLAB_CACHE"]).parent
    assert scratch.name.startswith("vislab-caches-")
    for cache in (HF_HUB_CACHE, in_subprocess, torch.hub.get_dir(), matplotlib.get_cachedir()):
        assert Path(cache).resolve().is_relative_to(scratch.resolve())


def test_a_failed_write_leaves_the_old_file(tmp_path):
    path = tmp_path / "file.txt"
    path.write_text("old")
    with pytest.raises(OSError, match="full"), atomic(path) as scratch:
        scratch.write_text("half")
        raise OSError("full")
    assert [(file.name, file.read_text()) for file in tmp_path.iterdir()] == [("file.txt", "old")]


@pytest.mark.parametrize("large", [0, 2**28])
def test_the_cache_builds_once_and_again_when_damaged(monkeypatch, large):
    monkeypatch.setattr("vislab.io.cache.LARGE", large)
    builds = []

    def build(folder):
        builds.append(folder)
        time.sleep(0.1)
        (folder / "data").write_text("whole")

    with ThreadPoolExecutor() as pool:
        folder, *_ = pool.map(lambda _: cached("test", str(large), build), range(4))
    assert len(builds) == 1
    (folder / "data").write_text("whale")
    assert (cached("test", str(large), build) / "data").read_text() == "whole"
    assert len(builds) == 2


@pytest.mark.parametrize(
    ("error", "is_kept"),
    [
        (torch.OutOfMemoryError("CUDA out of memory"), True),
        (RuntimeError("Job not requeued because: timed-out"), True),
        (KeyboardInterrupt(), True),
        (MachineFault("There is no device cuda"), True),
        (VislabError("The loss is not finite"), False),
    ],
)
def test_a_build_that_is_cut_short_keeps_its_progress(error, is_kept):
    def fail(folder):
        (folder / "progress").write_text("half")
        raise error

    with pytest.raises(type(error)):
        cached("test", type(error).__name__, fail)
    assert (cached("test", type(error).__name__, id) / "progress").exists() == is_kept


@pytest.mark.parametrize("code", [errno.EACCES, errno.EROFS])
def test_a_read_only_cache_serves_what_it_has_and_names_the_mend(monkeypatch, tmp_path, code):
    def refuse(path):  # file modes would not stop a test that runs as root
        raise OSError(code, "Not writable", str(path))

    monkeypatch.setenv("VISLAB_CACHE", str(tmp_path))
    cached("test", "finished", lambda folder: (folder / "data").write_text("whole"))
    monkeypatch.setattr("filelock.FileLock", refuse)
    assert (cached("test", "finished", refuse) / "data").read_text() == "whole"
    assert remembered([tmp_path], "question", lambda: "answer") == "answer"
    with pytest.raises(VislabError, match=r"has no finished test/new.*Set VISLAB_CACHE"):
        cached("test", "new", id)


def test_a_users_unreadable_file_is_not_blamed_on_the_cache(tmp_path):
    def build(_):
        raise OSError(errno.EACCES, "Permission denied", str(tmp_path / "image.png"))

    with pytest.raises(PermissionError, match=r"image\.png"):
        cached("test", "unreadable", build)


def test_a_folder_has_one_writer(tmp_path):
    with exclusive(tmp_path), pytest.raises(VislabError, match="Another command"), exclusive(tmp_path):
        pass


def test_seeding_leaves_the_outer_stream_alone():
    torch.manual_seed(0)
    expected = torch.rand(2)
    torch.manual_seed(0)
    with seeded(5):
        inside = torch.rand(2)
    assert torch.equal(torch.rand(2), expected)
    assert torch.equal(inside, torch.rand(2, generator=torch.Generator().manual_seed(5)))


@pytest.mark.parametrize("error", [MemoryError(), OSError(errno.EIO, "Input/output error")])
def test_a_failed_read_is_not_called_damage(tmp_path, monkeypatch, error):
    torch.save({"format_version": 1}, tmp_path / "file.pt")
    monkeypatch.setattr(torch, "load", Mock(side_effect=error))
    with pytest.raises(MachineFault, match="Cannot read"):
        load_tensors(tmp_path / "file.pt")


def test_a_pickled_object_is_not_loaded(tmp_path):
    torch.save({"format_version": 1, "code": tmp_path}, tmp_path / "file.pt")
    with pytest.raises(VislabError, match="more than tensors"):
        load_tensors(tmp_path / "file.pt")


@pytest.mark.parametrize("path", ["torch.nn.Linear", "vislab.runs.store.folder.Path", "vislabx.Linear"])
def test_foreign_classes_need_trust(path):
    with pytest.raises(VislabError, match="outside vislab"):
        import_class(path, object, trust=False)
