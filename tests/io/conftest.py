import pytest

from sklearn_cl.io._sources import line_blocks


@pytest.fixture
def write_file(tmp_path):
    def write_file(content, name="flows.csv"):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return write_file


@pytest.fixture
def small_blocks(monkeypatch):
    monkeypatch.setattr(line_blocks, "BLOCK_BYTES", 200)
