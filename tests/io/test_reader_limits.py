"""Oversized and randomly corrupted input yields either a result or a clear error."""

import gzip
import io
import json
import os
import re
import subprocess
import sys
import zipfile

import numpy as np
import pandas as pd
import pytest

from sklearn_cl.datasets import Flows, iter_flows, read_flows
from sklearn_cl.io._sources import line_blocks

MIB = 2**20

# Reads each file with 400 MiB of additional address space, and prints the result or the error.
CAPPED_READER = """
import resource, sys, psutil
from sklearn_cl.datasets import read_flows
read_flows(sys.argv[1])
cap = psutil.Process().memory_info().vms + 400 * 2**20
resource.setrlimit(resource.RLIMIT_AS, (cap, cap))
for path in sys.argv[2:]:
    try:
        print(read_flows(path))
    except ValueError as error:
        print(error)
"""


def make_gzip_bomb(start, filler):
    """Return concatenated gzip members that decompress to about 4 GiB of `filler`."""
    return gzip.compress(start) + gzip.compress(filler * (MIB // len(filler))) * 4096


def make_zip_bomb():
    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w", zipfile.ZIP_DEFLATED) as opened:
        opened.writestr("flows.csv", b"a,b\n" + b"1,2\n" * 17 * MIB)
    return archive.getvalue()


@pytest.mark.skipif(sys.platform != "linux", reason="the memory cap needs Linux")
def test_size_limits_are_enforced_under_memory_cap(tmp_path):
    cases = [
        ("a line is longer than the limit", make_gzip_bomb(b"", b"a")),
        ("a line is longer than the limit", make_gzip_bomb(b"a,b\n1,2\n", b",")),
        ("ratio exceeds the limit of 500", make_gzip_bomb(b"a,b\n1,2\n", b"#\n")),
        ("ratio exceeds the limit of 500", make_gzip_bomb(b"", b'{"a":1}\n')),
        (
            "ratio exceeds the limit of 500",
            make_gzip_bomb(b"a,label\n", b"1," + b" " * 4000 + b"benign\n"),
        ),
        ("ratio exceeds the limit of 500", make_zip_bomb()),
        ("opens a quote", b'a,b\n1,2\n1,"' + (b"a" * 100_000 + b"\n") * 50),
        ("columns, and the limit is 2,000", b"a," * 100_000 + b"\n" + b"1," * 100_000),
        ("columns, and the limit is 2,000", json.dumps(dict.fromkeys(range(3000), 1)).encode()),
        (
            "over 10,000 distinct labels",
            b"a,label\n" + b"".join(b"1,x%d\n" % i for i in range(50_000)),
        ),
        (
            "columns, and the limit is 2,000",
            b"".join(b'{"key%d":1}\n' % i for i in range(300_000)),
        ),
        ("<Flows: 1 rows", b'{"a":1}\n' + b'{"a":' * 100_000 + b"1" + b"}" * 100_000 + b"\n"),
        ("label of over 1,000 characters", b"a,label\n1," + b"x" * 100_000 + b"\n"),
    ]
    paths = [tmp_path / str(i) for i in range(len(cases) + 1)]
    for path, content in zip(
        paths, [b"a,b\n1,x\n", *(content for _, content in cases)], strict=True
    ):
        path.write_bytes(content)
    # glibc would reserve 64 MiB for each live thread, and a busy machine has more of those.
    single_arena_env = os.environ | {"MALLOC_ARENA_MAX": "1"}
    command = [sys.executable, "-Wignore", "-c", CAPPED_READER, *paths]
    lines = subprocess.check_output(command, env=single_arena_env, text=True)
    for (message, _), line in zip(cases, lines.splitlines(), strict=True):
        assert message in line


def test_parquet_decompression_bomb_is_rejected(tmp_path, monkeypatch):
    monkeypatch.setattr("sklearn_cl.io._limits.RATIO_EXEMPT_BYTES", MIB)
    pd.DataFrame({"a": np.zeros(4 * MIB, bool)}).to_parquet(tmp_path / "a", compression="zstd")
    with pytest.raises(ValueError, match="compression ratio exceeds"):
        read_flows(tmp_path / "a")


@pytest.mark.parametrize(("sign", "expected"), [("", np.inf), ("-", -np.inf)])
def test_integer_that_overflows_float_is_infinite(tmp_path, sign, expected):
    path = tmp_path / "flows.csv"
    path.write_text(f"a,b,label\n{sign}{'9' * 400},0.5,benign\n1,2,dos\n3,4,benign\n")
    flows = read_flows(path)
    assert flows.X.to_numpy().tolist() == [[expected, 0.5], [1, 2], [3, 4]]
    assert flows.y.tolist() == [0, 1, 0]


@pytest.mark.parametrize("translation", [{}, {",": ";", ".": ","}], ids=["points", "commas"])
@pytest.mark.parametrize("noon", ["1704110400.0", "45292.5"], ids=["seconds", "days"])
@pytest.mark.parametrize(
    ("missing_marker", "size"),
    [("", "7"), ("-", "7"), ("", "9" * 400)],
    ids=["empty", "dash", "huge"],
)
def test_numeric_times_match_when_parsed_as_text(tmp_path, translation, noon, missing_marker, size):
    path = tmp_path / "flows.csv"
    rows = f"time,size,rate,label\n{noon},{size},0.5,0\n{missing_marker},1,1.5,1\n{noon},2,2.5,0\n"
    path.write_text(rows.translate(str.maketrans(translation)))
    expected = np.array(["2024-01-01T12:00", "NaT", "2024-01-01T12:00"], "datetime64[us]")
    np.testing.assert_array_equal(read_flows(path).time, expected)


SAMPLES = [
    b'Time,Src IP,Bytes,Proto,Label\n13/01/2024 9:00,10.0.0.1,12.5,"tcp",benign\n'
    b"14/01/2024 9:00,10.0.0.2,0x1f,udp,DoS\n14/01/2024 9:30,10.0.0.2,-,udp,\n",
    b"#fields\tts\tid.resp_p\tconn_state\tlabel\n1.5\t80\tS0\tBenign\n2.5\t-\tSF\tMalicious\n#close\t1\n",
    b'{"ts": 1.5, "bytes": 3, "tags": ["a"], "label": 0}\n{"ts": "2024-01-01", "label": true}\n',
    b"@relation x\n@attribute a real\n@attribute class {normal,dos}\n@data\n1,'normal'\n?,dos\n",
    b'[\n{\n "first": "2024-01-01T10:00:00",\n "in": {"n": 3}\n},\n{\n "in": {"n": 4}\n}]\n',
    b'{"event_type":"flow","flow":{"pkts_toserver":1,"start":"2024-01-01T10:00:00+0100",'
    b'"end":"2024-01-01T10:00:01+0100"},"tcp":{"syn":true,"tcp_flags_ts":"1b"}}\n' * 2,
    (b"0,tcp,http,SF" + b",0" * 37 + b",normal.\n") * 2,
]
FUZZ_TOKENS = [
    *(bytes([byte]) for byte in b",;\t\n\r\"'#%-.:/ {}[]\0\xff"),
    b"1e999",
    b"9" * 400,
    b"nan",
    b"label",
]


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("seed", range(7))
def test_fuzzed_file_yields_flows_or_actionable_error(tmp_path, seed):
    rng, path, n_read = np.random.default_rng(seed), tmp_path / "flows", 0
    for _ in range(80):
        content = bytearray(SAMPLES[seed % len(SAMPLES)])
        for _ in range(rng.integers(1, 4)):
            offset = rng.integers(len(content))
            content[offset : offset + rng.integers(3)] = FUZZ_TOKENS[rng.integers(len(FUZZ_TOKENS))]
        path.write_bytes(content)
        message = None
        try:
            flows = read_flows(path)
        except ValueError as error:
            message = str(error)
        if message:
            # Each message is one line, and its last sentence states the remedy.
            assert re.fullmatch(rf"{re.escape(str(path))}: .+[.?] [A-Z].+\.", message), content
            continue
        n_read += 1
        assert set(map(str, flows.X.dtypes)) <= {"float64", "category"}
        assert ((flows.y == 0) == (flows.family == "benign")).all()
        assert ((flows.y == -1) == (flows.family == "unlabelled")).all()
    assert n_read > 5


@pytest.mark.parametrize("seed", range(6))
def test_parsed_values_are_independent_of_block_boundaries(tmp_path, monkeypatch, seed):
    rng = np.random.default_rng(seed)
    numbers = {
        "7": 7,
        "-0": 0,
        "0.1": 0.1,
        "1e27": 1e27,
        "0x10": 16,
        "-": np.nan,
        "": np.nan,
        "Infinity": np.inf,
        "9007199254740993": 2.0**53,
    }
    words = {
        "web": "web",
        " WEB": "web",
        "007": "007",
        "1.0": "1.0",
        "True": "true",
        "-": "",
        '"a,b"': "a,b",
    }
    labels = {"0": "benign", "1.0": "attack", "": "unlabelled", "Port-Scan": "port scan"}
    # Long runs, so that some blocks contain only one distinct value.
    columns = [np.repeat(rng.choice(list(mapping), 12), 10) for mapping in (numbers, words, labels)]
    path = tmp_path / "flows.csv"
    path.write_text(
        "n,size,app,label\n1,1,dns,0\n1,2,ftp,0\n1,3,ssh,0\n1,4,smb,0\n"
        + "".join(f"1,{a},{b},{c}\n" for a, b, c in zip(*columns, strict=True))
    )
    monkeypatch.setattr(line_blocks, "BLOCK_BYTES", int(rng.integers(60, 400)))
    flows = Flows.concat(iter_flows(path, chunk_size=int(rng.integers(10, 50))))[4:]
    expected = np.array([numbers[value] for value in columns[0]], dtype=float)
    np.testing.assert_array_equal(flows.X["size"], expected)
    assert not np.signbit(flows.X["size"].dropna()).any()
    assert flows.X["app"].astype("str").fillna("").tolist() == [
        words[value] for value in columns[1]
    ]
    assert flows.family.tolist() == [labels[value] for value in columns[2]]
