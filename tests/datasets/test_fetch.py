"""The fetchers, against a server on loopback."""

import gzip
import hashlib
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

from sklearn_cl.datasets import _kdd, fetch_kddcup99, fetch_nsl_kdd

ROW = b"0,tcp,http,SF" + b",0" * 37 + b",normal,21\n"


@pytest.fixture
def mirror_server(tmp_path, monkeypatch):
    """A directory on a local server, and the options that fetch from it."""
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    directory = tmp_path / "served"
    directory.mkdir()
    handler = partial(SimpleHTTPRequestHandler, directory=directory)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        mirror = f"http://127.0.0.1:{server.server_port}/"
        yield directory, {"mirror": mirror, "data_home": tmp_path / "cache", "n_retries": 0}
        server.shutdown()


@pytest.fixture
def small_train_file(mirror_server, monkeypatch):
    directory, options = mirror_server
    remote = options["mirror"] + "KDDTrain%2B.txt", hashlib.sha256(ROW * 3).hexdigest()
    monkeypatch.setitem(_kdd._REMOTE_FILES, "KDDTrain+.txt", remote)
    (directory / "KDDTrain+.txt").write_bytes(ROW * 3)
    return directory / "KDDTrain+.txt"


def test_second_fetch_uses_cache(mirror_server, small_train_file):
    options = mirror_server[1] | {"mirror": None}
    with pytest.raises(OSError, match="download_if_missing"):
        fetch_nsl_kdd(**options, download_if_missing=False)
    assert len(fetch_nsl_kdd(**options)) == 3
    small_train_file.unlink()
    assert len(fetch_nsl_kdd(**options)) == 3
    assert len(fetch_nsl_kdd(**options, download_if_missing=False)) == 3


def test_corrupt_cache_is_downloaded_again(mirror_server, small_train_file):
    options = mirror_server[1]
    Path(fetch_nsl_kdd(**options).source).write_bytes(ROW)
    with pytest.raises(OSError, match="corrupt"):
        fetch_nsl_kdd(**options, download_if_missing=False)
    with pytest.warns(UserWarning, match="checksum"):
        assert len(fetch_nsl_kdd(**options)) == 3


def test_failed_download_leaves_no_files(mirror_server, small_train_file):
    options = mirror_server[1]
    small_train_file.write_bytes(ROW)
    with pytest.raises(OSError, match="checksum"):
        fetch_nsl_kdd(**options)
    with pytest.raises(OSError, match=r"Could not download .* Put a copy at"):
        fetch_kddcup99(**options)
    assert not [path for path in options["data_home"].rglob("*") if path.is_file()]


def test_checksums_match_published_files(mirror_server, data_dir):
    directory, options = mirror_server
    for name in ("KDDTrain+.txt", "KDDTest+.txt"):
        (directory / name).write_bytes(
            gzip.decompress((data_dir / f"nsl-kdd/{name}.gz").read_bytes())
        )
    name = "kddcup.data_10_percent.gz"
    (directory / name).write_bytes((data_dir / "kddcup99" / name).read_bytes())
    assert len(fetch_nsl_kdd(subset="all", **options)) == 148_517
    assert len(fetch_kddcup99(**options)) == 494_021
