"""Generic tables, including hand-edited files and spreadsheet exports."""

import bz2
import gzip
import io
import lzma
import sys
import zipfile
from collections import Counter
from compression import zstd

import numpy as np
import pandas as pd
import pytest

from sklearn_cl.datasets import Flows, iter_flows, read_flows, read_table
from sklearn_cl.exceptions import AmbiguousInputError, SkippedInputWarning

HEADER = "Time,Bytes,Rate,Proto,Label"
ROWS = [
    "2024-01-13 09:00:00,1200,0.5,tcp,benign",
    "2024-01-14 15:30:00,40,12.25,udp,Port-Scan",
    "2024-01-14 15:31:00,,3.0,tcp,Background",
]


def join_lines(*lines):
    return "".join(line + "\n" for line in lines)


CLEAN = join_lines(HEADER, *ROWS)


def assert_clean_flows(flows):
    expected = {
        "bytes": [1200, 40, np.nan],
        "proto": pd.Categorical(["tcp", "udp", "tcp"]),
        "rate": [0.5, 12.25, 3],
    }
    pd.testing.assert_frame_equal(flows.X, pd.DataFrame(expected))
    assert flows.y.tolist() == [0, 1, -1]
    assert flows.family.tolist() == ["benign", "port scan", "unlabelled"]
    times = np.array([row[:19] for row in ROWS], "datetime64[us]")
    np.testing.assert_array_equal(flows.time, times)


def transform_fields(transform):
    return join_lines(*(",".join(transform(line.split(","))) for line in [HEADER, *ROWS]))


def format_times(time_format):
    return join_lines(
        HEADER, *(f"{pd.Timestamp(row[:19]):{time_format}}{row[19:]}" for row in ROWS)
    )


def make_zip_archive(data):
    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w", zipfile.ZIP_DEFLATED) as opened:
        opened.writestr("README.md", "Flows")
        opened.writestr("__MACOSX/._flows.csv", "\0\0")
        opened.writestr("day/flows.csv", data)
    return archive.getvalue()


VARIANTS = {
    "clean": CLEAN,
    "semicolons": CLEAN.replace(",", ";"),
    "decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "tabs": CLEAN.replace(",", "\t"),
    "pipes": CLEAN.replace(",", "|"),
    "padding": CLEAN.replace(",", " , "),
    "capitals": CLEAN.upper(),
    "byte order mark": "\ufeff" + CLEAN,
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "no final newline": CLEAN.rstrip(),
    "empty rows": join_lines("", HEADER, "-,-,-,-,-", ROWS[0], "  ", ",,,,", *ROWS[1:], ""),
    "repeated header": join_lines(HEADER, ROWS[0], "\ufeff" + HEADER, *ROWS[1:]),
    "title": join_lines("Flows, January 2024", "Sensor,7,,,", "", HEADER, *ROWS),
    "group names": join_lines("When,Size,Size,What,What", HEADER, *ROWS),
    "totals": CLEAN + "Total,1240,15.75,,\n",
    "reordered": transform_fields(reversed),
    "quoted": transform_fields(lambda values: (f'"{value}"' for value in values)),
    "trailing separator": transform_fields(lambda values: [*values, ""]),
    "day first": format_times("%d/%m/%Y %H:%M"),
    "month first": format_times("%m/%d/%Y %I:%M:%S %p"),
    "dotted dates": format_times("%d.%m.%y %H:%M"),
    "month names": format_times("%d %b %Y %H:%M"),
    "time zone": format_times("%Y-%m-%dT%H:%M:%SZ"),
    "milliseconds": join_lines(
        HEADER, *(f"{pd.Timestamp(r[:19]).value // 10**6}{r[19:]}" for r in ROWS)
    ),
    "serial dates": join_lines(
        HEADER, *(f"{pd.Timestamp(r[:19]).value / 864e11 + 25_569}{r[19:]}" for r in ROWS)
    ),
    "gzip": gzip.compress(CLEAN.encode()),
    "xz": lzma.compress(CLEAN.encode()),
    "bzip2": bz2.compress(CLEAN.encode()),
    "zstd": zstd.compress(CLEAN.encode()),
    "zstd, two frames": zstd.compress(CLEAN[:20].encode()) + zstd.compress(CLEAN[20:].encode()),
    "zstd, skippable frame": bytes.fromhex("502a4d1800000000") + zstd.compress(CLEAN.encode()),
    "leading NULs after truncation": "\0" * 2**21 + CLEAN,
    "padded with NULs": CLEAN + "\0" * 100,
    "zip": make_zip_archive(CLEAN),
    "gzip in zip": make_zip_archive(gzip.compress(CLEAN.encode())),
}


@pytest.mark.filterwarnings("ignore::sklearn_cl.exceptions.SkippedInputWarning")
@pytest.mark.parametrize("variant", VARIANTS)
def test_format_variants_match_clean_file(write_file, variant):
    flows = read_flows(write_file(VARIANTS[variant]))
    assert_clean_flows(flows)
    assert flows.ids.columns.tolist() == ["time"]


@pytest.mark.parametrize("variant", ["clean", "gzip"])
def test_read_flows_reads_standard_input(write_file, monkeypatch, variant):
    monkeypatch.setattr(
        sys, "stdin", io.TextIOWrapper(io.BytesIO(write_file(VARIANTS[variant]).read_bytes()))
    )
    assert_clean_flows(read_flows("-"))


def test_header_only_file_among_others_is_accepted(write_file):
    assert_clean_flows(read_flows([write_file(join_lines(HEADER), "a.csv"), write_file(CLEAN)]))


def test_directory_is_read_in_natural_order(write_file, tmp_path):
    for name, row in zip(["day1.csv", "day2.csv", "day10.csv"], ROWS, strict=True):
        write_file(join_lines(HEADER, row), name)
    assert_clean_flows(read_flows(tmp_path))
    assert [flows.source for flows in iter_flows(tmp_path)][-1] == str(tmp_path / "day10.csv")


@pytest.mark.parametrize("chunk_size", [1, 3, 7, 60])
def test_iter_flows_fills_chunks_and_preserves_note_counts(write_file, small_blocks, chunk_size):
    path = write_file(
        join_lines("Title", HEADER, *[*ROWS, "", HEADER] * 7, "# the end", *[""] * 300)
    )
    chunks = list(iter_flows(path, chunk_size=chunk_size))
    assert [len(chunk) for chunk in chunks] == [min(chunk_size, 21)] * max(21 // chunk_size, 1)
    assert sum((Counter(chunk.notes) for chunk in chunks), Counter()) == {
        "lines above the header": 1,
        "empty lines": 307,
        "repeated headers": 7,
        "comment lines": 1,
    }
    assert_clean_flows(Flows.concat(chunks)[-3:])


def test_quoted_fields_may_contain_separators_and_newlines(write_file, small_blocks):
    flows = read_flows(write_file("n,note\n" + '1,"a, ""b""\n\nc"\n2,5" disk\n' * 40))
    assert flows.X["note"].tolist() == ['a, "b"\n\nc', '5" disk'] * 40


def test_row_starting_with_hash_is_not_comment(write_file):
    flows = read_flows(write_file(join_lines("a,b", "#N/A,1", "", "2,3")))
    assert flows.X["b"].tolist() == [1, 3]


@pytest.mark.parametrize("missing_marker", ["", "-"])
def test_initially_empty_column_has_consistent_dtype(write_file, small_blocks, missing_marker):
    first = write_file(
        join_lines("n,size,app", *[f"1,{missing_marker},{missing_marker}"] * 90), "a.csv"
    )
    second = write_file(
        join_lines(
            "app,size,n",
            *[f"{missing_marker},{missing_marker},1"] * 90,
            "web,5,1",
            "dns,5,1",
            *["007,6,1"] * 90,
        ),
        "b.csv",
    )
    chunks = list(iter_flows([first, second], chunk_size=50))
    assert {tuple(map(str, chunk.X.dtypes)) for chunk in chunks} == {
        ("category", "float64", "float64")
    }
    assert set(Flows.concat(chunks).X["app"].dropna()) == {"web", "dns", "007"}


def test_identifiers_and_extra_labels_are_excluded(write_file):
    columns = {
        "": "0",
        "Unnamed: 0": "0",
        "flow_id": "77",
        "Source IP": "167772161",
        "peer": "10.0.0.1",
        "gateway": "fe80::1",
        "src_port": "5000",
        "end_time": "1700000001",
        "noticed": "2024-01-01 10:00",
        "time_logged": "1700000002",
        "is_attack": "0",
        "label_2": "0",
        "kind": "Normal",
        "attack_type": "",
        "label": "0",
    }
    features = {"dst_host_count": "3", "dst_port": "80", "idle_time": "4", "type": "8"}
    table = columns | features
    flows = read_flows(write_file(join_lines(",".join(table), ",".join(table.values()))))
    assert flows.X.columns.tolist() == list(features)
    assert len(flows.set_aside) == len(columns)
    assert flows.ids.loc[0, ["peer", "src_port"]].tolist() == ["10.0.0.1", "5000"]


def test_unique_text_column_is_identifier(write_file):
    flows = read_flows(write_file(join_lines("ticket,bytes", *(f"T-{i},{i}" for i in range(100)))))
    assert flows.set_aside == {"ticket": "an identifier"}
    assert flows.y.tolist() == [-1] * 100


@pytest.mark.parametrize(
    ("labels", "benign", "y"),
    [
        (["0", "1", "-1", ""], None, [0, 1, -1, -1]),
        (["0.0", "2.0"], None, [0, 1]),
        (["False", "True"], None, [0, 1]),
        (["Normal.", "Unknown", "x"], None, [0, -1, 1]),
        (["DDoS", "PortScan"], None, [1, 1]),
        (["1", "1"], None, [1, 1]),
        (["OK", "fine", "bad"], ["ok", "Fine"], [0, 0, 1]),
        (["1", "-1"], 1, [0, 1]),
        (["1", "0"], "1", [0, 1]),
        (["1", "-1"], 0, [1, -1]),
        (["0", "1", "-1"], "normal", [0, 1, -1]),
        (["0", "1", "alpha"], "benign", [0, 1, 1]),
        (["0", "1", "2"], 2, [1, 1, 0]),
        (["alpha", "beta"], "benign", [1, 1]),
        (["alpha"] * 100 + ["benign"], None, [1] * 100 + [0]),
        (["dos"] * 100 + ["alpha"] * 100 + ["benign"], None, [1] * 200 + [0]),
    ],
)
def test_labels_map_to_binary_targets(write_file, small_blocks, labels, benign, y):
    path = write_file(join_lines("bytes,label", *(f"5,{label}" for label in labels)))
    assert read_flows(path, benign=benign).y.tolist() == y


def test_column_options_are_normalized(write_file):
    path = write_file(join_lines("When,Label,Class,Sort,Noise,Bytes", "01/02/2024,0,1,Worm,3,4"))
    options = {"label": "CLASS", "family": "sort", "time": "when", "drop": "Noise"}
    flows = read_flows(path, **options, dayfirst=False)
    assert (flows.X.columns.tolist(), flows.family.tolist()) == (["bytes"], ["worm"])
    assert flows.time == np.datetime64("2024-01-02")
    minimal_path = write_file(join_lines("Bytes,Rate", "4,5"))
    assert read_flows(minimal_path, **options, missing_ok=True).y.tolist() == [-1]


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        ("n,label,class\n1,0,1\n", {}, "'label' or 'class'.*label="),
        ("n,kind\n1,normal\n", {}, "is column 'kind' the label.*label="),
        ("n,label\n1,ok\n2,attack\n", {}, "which label is benign.*'ok'.*benign="),
        ("n,label\n1,ok\n2,bad\n", {"benign": "okay"}, "which label is benign"),
        ("n,label\n1,1\n2,-1\n", {}, "which label is benign"),
        ("n,label\n1,0\n2,1\n", {"benign": 2}, "which label is benign"),
        ("n,time\n1,01/02/2024\n", {}, "'01/02/2024'.*dayfirst="),
        ("n,time\n1,2024-01-01\n2,soon\n", {}, "row 2 has 'soon' in column 'time'"),
        ('n,m\n1,2\n3,4\n5,"1,234"\n', {}, "row 3 has '1,234' in column 'm'.*drop="),
        ("n,m\n1,2 ms\n3,4 ms\n", {}, "row 1 has '2 ms'"),
        ("n,m\n1,2\n3\n5\n", {}, "line 3 has 1 fields.*most lines are malformed"),
        ("1,2,3\n4,5,6\n", {}, "no header"),
        ("id,label\n1,benign\n", {}, "none of its columns"),
        (CLEAN, {"label": "verdict"}, "no column 'verdict', which label= names"),
        (CLEAN, {"drop": ["byte"]}, "no column 'byte', which drop= names"),
        ("", {}, "empty"),
        (HEADER + "\n", {}, "no rows"),
        (CLEAN.encode("utf-16"), {}, "not UTF-8"),
        (VARIANTS["gzip"][:-12], {}, "truncated"),
        (VARIANTS["xz"][:-12], {}, "truncated"),
        (VARIANTS["zip"][:-30], {}, "truncated"),
        ('{"a": 1}\n{"a": \n{"a": 2\n', {}, "line 2 is not a JSON object"),
    ],
    ids=lambda value: value if isinstance(value, str) and "\n" not in value else "",
)
def test_errors_name_file_and_cause(write_file, content, options, message):
    with pytest.raises(ValueError, match=rf"flows\.csv: .*{message}"):
        read_flows(write_file(content), **options)


@pytest.mark.parametrize(
    "content",
    ["n,label,class\n1,0,1\n", "n,label\n1,1\n2,-1\n", "n,time\n1,01/02/2024\n"],
    ids=["label", "benign", "dayfirst"],
)
def test_ambiguous_file_raises_ambiguous_input_error(write_file, content):
    with pytest.raises(AmbiguousInputError):
        read_flows(write_file(content))


def test_first_file_determines_features(write_file):
    narrow, wide = write_file("a,b\n1,2\n", "narrow.csv"), write_file("a,b,c\n1,2,3\n", "wide.csv")
    assert read_flows([narrow, wide]).set_aside == {"c": "not in the first file"}
    with pytest.raises(ValueError, match=r"narrow.csv: it lacks 1 .*\(c\)"):
        read_flows([wide, narrow])


def test_iter_flows_validates_arguments_eagerly(write_file, tmp_path):
    with pytest.raises(FileNotFoundError, match="contains no flow files"):
        iter_flows(tmp_path)
    with pytest.raises(FileNotFoundError, match=r"absent\.csv"):
        iter_flows([write_file(CLEAN), tmp_path / "absent.csv"])
    with pytest.raises(ValueError, match="chunk_size"):
        iter_flows(write_file(CLEAN), chunk_size=0)


@pytest.mark.parametrize("last_line", [ROWS[0], '{"bytes": 40, "label": "benign"}'])
def test_truncated_last_line_is_never_labeled_attack(write_file, last_line):
    start = CLEAN if last_line in ROWS else join_lines(last_line, last_line, last_line)
    for length in range(1, len(last_line)):
        flows = read_flows(write_file(start + last_line[:length]))
        if last_line[:length].endswith("tcp,"):  # indistinguishable from a row without a label
            assert flows.y[3:].tolist() == [-1]
        else:
            assert (len(flows), flows.notes) == (3, {"unfinished last line": 1})


def test_iter_flows_ignores_bytes_appended_during_read(write_file):
    path = write_file(CLEAN + ROWS[0][:5])
    chunks = iter_flows(path, chunk_size=1)
    first = next(chunks)
    with path.open("a") as log:
        log.write(ROWS[0][5:] + "\n")
    assert_clean_flows(Flows.concat([first, *chunks]))


def test_flows_indexing_selects_same_rows_in_all_arrays(write_file):
    flows = read_flows(write_file(CLEAN))
    for selected in (flows[1:2], flows[[1]], flows[flows.y == 1], flows.labelled()[-1:]):
        assert (selected.X.loc[0, "bytes"], selected.family.tolist()) == (40, ["port scan"])
        assert selected.ids.loc[0, "time"] == selected.time[0] == np.datetime64("2024-01-14T15:30")
    assert_clean_flows(Flows.concat([flows[:0], flows[:1], flows[1:]]))
    with pytest.raises(ValueError, match="one entry per row"):
        Flows(flows.X, flows.y[:2], flows.family)


def test_flows_array_conversion_error_suggests_features(write_file):
    with pytest.raises(ValueError, match=r"flows\.X"):
        np.asarray(read_flows(write_file(CLEAN)))


def test_iter_flows_bounds_read_ahead(small_blocks, monkeypatch):
    pipe = io.BytesIO(join_lines("bytes,label", *["5,benign"] * 100_000).encode())
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(pipe))
    chunks = iter_flows("-", chunk_size=10)
    assert len(next(chunks)) == 10
    assert pipe.tell() < 12_000 + io.DEFAULT_BUFFER_SIZE  # which is 128 KiB since Python 3.14


@pytest.mark.parametrize("value", ["\N{MINUS SIGN}1", "(1)", "1-"])
def test_negative_number_notations_are_parsed(write_file, value):
    flows = read_flows(write_file(join_lines("n,window", f"1,{value}", f"2,{value}", "3,512")))
    assert flows.X["window"].tolist() == [-1, -1, 512]


def test_features_option_fixes_roles_and_dtypes(write_file):
    monday = read_flows(
        write_file(join_lines("bytes,priority,ticket,label", "1,high,a,benign", "2,low,a,dos"))
    )
    rows = (f"{i},{'normal' if i else '7'},T-{i},{i}" for i in range(100))
    tuesday = write_file(join_lines("bytes,priority,ticket,spare", *rows))
    flows = read_flows(tuesday, features=monday.X.dtypes)
    assert list(flows.X.dtypes.astype(str).items()) == list(monday.X.dtypes.astype(str).items())
    assert flows.X.iloc[:2].to_numpy().tolist() == [[0, "7", "t-0"], [1, "normal", "t-1"]]
    assert flows.set_aside == {"spare": "not among the model's features"}
    with pytest.raises(ValueError, match=r"lacks 1 of the model's 3 features \(ticket\)"):
        read_flows(write_file("bytes,priority\n1,low\n"), features=monday.X.dtypes)


def test_text_in_predefined_numeric_feature_warns_and_is_missing(write_file):
    path = write_file(join_lines("bytes,n", "many,1", "few,2", "3,3"))
    with pytest.warns(SkippedInputWarning, match=r"row 1 has 'many' in column 'bytes'.*\(2 here\)"):
        flows = read_flows(path, features={"bytes": float, "n": float})
    np.testing.assert_array_equal(flows.X["bytes"], [np.nan, np.nan, 3])


def test_missing_ok_applies_only_to_listed_columns(write_file):
    path = write_file("bytes,n\n1,2\n")
    assert read_flows(path, label="Class", missing_ok=["class"]).label_column is None
    with pytest.raises(ValueError, match="no column 'typo'"):
        read_flows(path, label="Class", drop="typo", missing_ok=["class"])
    with pytest.raises(ValueError, match="no column 'typo'"):
        read_flows(path, drop="typo", features={"bytes": float})


def test_running_counters_and_offsets_are_excluded(write_file):
    rows = (f"{i // 3},{1000 + 7 * i},{i + 2 * (i % 2)},{i % 7},{i}" for i in range(60))
    flows = read_flows(
        write_file(join_lines("sequence_num,export_total,rel_start_s,frag_offset,bytes", *rows))
    )
    assert flows.X.columns.tolist() == ["bytes", "frag_offset"]
    assert set(flows.set_aside.values()) == {"a running counter"}


def test_start_time_is_preferred_to_log_time(write_file):
    path = write_file(
        join_lines("timestamp,conn_start_ms,bytes", "2024-01-01 10:00,1704099600000,5")
    )
    assert read_flows(path).time == np.datetime64("2024-01-01T09:00")


def test_read_table_pads_short_lines(write_file):
    table = read_table(write_file('id,score,why,verdict\na,1,"x, y"\nb,2,z,FP\nc,3,z\nd,4,z'))
    assert table["verdict"].fillna("").tolist() == ["", "FP", "", ""]


def test_read_table_returns_strings(write_file):
    table = read_table(write_file("Queue\r\nID;Score;Verdict\r\n007;0,5;\r\n;;\r\n1e5;1;FP\r\n"))
    assert table.fillna("").to_dict("list") == {
        "id": ["007", "1e5"],
        "score": ["0,5", "1"],
        "verdict": ["", "FP"],
    }


def test_numeric_identifiers_and_labels_keep_original_text(write_file):
    path = write_file(
        join_lines("bytes,flow_id,kind", "1,007,0", "2,9007199254740993,9007199254740993")
    )
    flows = read_flows(path, label="kind", benign=0)
    assert flows.ids["flow_id"].tolist() == ["007", "9007199254740993"]
    assert flows.family.tolist() == ["benign", "9007199254740993"]


def test_numeric_column_accepts_hexadecimal_in_last_rows(write_file):
    rows = ["1,7"] * 2000 + ["2,0x10", "Total,14016"]
    flows = read_flows(write_file(join_lines("n,window", *rows)))
    assert flows.X["window"].tolist() == [7] * 2000 + [16]
