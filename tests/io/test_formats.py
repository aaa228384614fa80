"""Each supported dataset format and its quirks, on small synthetic files."""

import json

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from pyarrow import parquet

from sklearn_cl.datasets import read_flows
from sklearn_cl.exceptions import AmbiguousInputError
from sklearn_cl.preprocessing import FlowEncoder

CIC_HEADER = " Destination Port, Flow Duration,Flow Bytes/s, Fwd Header Length, Fwd Header Length"
ZEEK_FIELDS = (
    "ts uid id.orig_h id.orig_p id.resp_h id.resp_p proto service duration orig_bytes resp_bytes "
    "conn_state local_orig local_resp missed_bytes history orig_pkts orig_ip_bytes resp_pkts "
    "resp_ip_bytes tunnel_parents"
)
ZEEK_ROW = "1700000000.25 Cx#1 10.0.0.1 5000 10.0.0.2 80 tcp - - - - S0 T - 0 Sr 1 60 0 0 (empty)"


@pytest.fixture
def read_lines(tmp_path):
    def read_lines(*lines, **options):
        path = tmp_path / "flows"
        path.write_bytes(
            b"".join((line if isinstance(line, bytes) else line.encode()) + b"\n" for line in lines)
        )
        return read_flows(path, **options)

    return read_lines


def make_kdd_row(*trailing_fields, service="http"):
    return ",".join(["3", "tcp", service, "SF", "200", *["0"] * 36, *trailing_fields])


def make_zeek_log(*rows, labels=""):
    fields = "\t".join(["#fields", *ZEEK_FIELDS.split()]) + labels
    return ["#separator \\x09", "#unset_field\t-", fields, "#types\ttime", *rows, "#close\t2023"]


def test_kdd_label_is_detected_with_or_without_difficulty(read_lines):
    nsl = read_lines(make_kdd_row("normal", "21"), make_kdd_row("smurf", "15"))
    cup = read_lines(make_kdd_row("normal."), make_kdd_row("smurf."))
    pd.testing.assert_frame_equal(nsl.X, cup.X)
    assert nsl.X.shape == (2, 41)
    assert nsl.X.iloc[0, :5].tolist() == [3, "tcp", "http", "SF", 200]
    assert nsl.family.tolist() == cup.family.tolist() == ["benign", "smurf"]
    assert nsl.set_aside["difficulty"] == "gives the label away"
    assert read_lines(make_kdd_row()).y.tolist() == [-1]


def test_kdd_accepts_title_header_or_trailing_separator(read_lines):
    expected = read_lines(make_kdd_row("spy", "2"))
    header = ",".join([*expected.X, "attack", "level"])
    numbered = ",".join(map(str, range(43)))
    for lines in (
        ["Export", make_kdd_row("spy", "2", "")],
        [header, make_kdd_row("spy", "2")],
        [numbered, make_kdd_row("spy", "2")],
    ):
        flows = read_lines(*lines)
        pd.testing.assert_frame_equal(flows.X, expected.X)
        assert flows.family.tolist() == ["spy"]


def test_kdd_unseen_service_keeps_encoded_width(read_lines):
    first, second = (
        read_lines(make_kdd_row("normal")),
        read_lines(make_kdd_row("normal", service="aol")),
    )
    encoder = FlowEncoder().fit(first.X)
    assert encoder.transform(second.X).shape == encoder.transform(first.X).shape
    assert (encoder.transform(second.X) != encoder.transform(first.X)).any()


def test_cic_dash_variants_map_to_one_family(read_lines):
    dashes = [b"\x96", "\u2013".encode(), b"-", "\ufffd".encode(), "\xef\xbf\xbd".encode()]
    flows = read_lines(
        CIC_HEADER + ", Label", *(b"80,1,2,3,3,Web Attack %b XSS" % d for d in dashes)
    )
    assert flows.family.tolist() == ["web attack xss"] * 5


@pytest.mark.parametrize("suffix", ["", ".1"])
def test_cic_column_names_are_trimmed_and_unique(read_lines, suffix):
    flows = read_lines(CIC_HEADER + suffix + ", Label", "80,1,2,3,3,BENIGN")
    assert flows.X.columns.tolist() == [
        "destination_port",
        "flow_bytes_s",
        "flow_duration",
        "fwd_header_length",
        "fwd_header_length_1",
    ]


def test_cic_sentinel_values_are_kept_and_encode_to_finite_numbers(read_lines):
    values = ["-1", "NaN", "Infinity", "inf", ""]
    flows = read_lines(CIC_HEADER + ", Label", *(f"80,1,{value},3,3,BENIGN" for value in values))
    np.testing.assert_array_equal(flows.X["flow_bytes_s"], [-1, np.nan, np.inf, np.inf, np.nan])
    assert np.isfinite(FlowEncoder().fit_transform(flows.X)).all()


def test_cic_twelve_hour_times_are_converted(read_lines):
    times = ["5/7/2017 11:59", "5/7/2017 12:30", "5/7/2017 1:00", "05/07/2017 01:00:30"]
    flows = read_lines("Timestamp,Flow Duration,Label", *(f"{time},1,BENIGN" for time in times))
    expected = ["2017-07-05 11:59", "2017-07-05 12:30", "2017-07-05 13:00", "2017-07-05 13:00:30"]
    np.testing.assert_array_equal(flows.time, np.array(expected, "datetime64[us]"))


def test_cic_times_of_other_years_or_with_am_are_unchanged(read_lines):
    flows = read_lines(
        "Timestamp,Flow Duration", "05/07/2024 03:00:00,1", "05/07/2017 03:00:00 AM,1"
    )
    assert pd.DatetimeIndex(flows.time).hour.tolist() == [3, 3]


def test_cic_2018_features_match_with_and_without_identifiers(tmp_path):
    header, row = "Dst Port,Timestamp,Flow Duration,Flow Byts/s,Label", "80,20/02/2018 09:00:00,5,"
    (tmp_path / "a.csv").write_text(
        f"{header}\n{row}1,Benign\n{header}\n{row}Infinity,Infilteration\n"
    )
    (tmp_path / "b.csv").write_text(
        f"Flow ID,Src IP,Src Port,Dst IP,{header}\n1-2,1.1.1.1,4000,2.2.2.2,{row}3,Bot\n"
    )
    flows = read_flows(tmp_path)
    assert flows.X.to_numpy().tolist() == [[80, 1, 5], [80, np.inf, 5], [80, 3, 5]]
    assert flows.family.tolist() == ["benign", "infiltration", "bot"]
    assert flows.notes == {"repeated headers": 1}
    assert flows.ids["src_port"].fillna("").tolist() == ["", "", "4000"]


def test_cic_comma_only_lines_count_as_empty(read_lines):
    flows = read_lines(CIC_HEADER + ", Label", "80,1,2,3,3,BENIGN", *[",,,,,"] * 300)
    assert (len(flows), flows.notes) == (1, {"empty lines": 300})


def test_unsw_partition_is_detected_by_content(tmp_path):
    path = tmp_path / "UNSW_NB15_testing-set.csv"
    path.write_text(
        "id,proto,service,sbytes,sttl,ct_srv_src,attack_cat,label\n"
        "1,udp,-,496,254,2,Normal,0\n2,tcp,-,90,62,1,Worms,1\n"
    )
    flows = read_flows(path)
    assert repr(flows) == "<Flows: 2 rows (1 benign, 1 attack, 0 unlabelled), 5 features>"
    assert flows.family.tolist() == ["benign", "worms"]
    assert list(flows.set_aside) == ["id", "attack_cat", "label"]
    assert flows.X["service"].dtype == "category"


def test_unsw_headerless_file_is_parsed(read_lines):
    def make_row(sport, dport, category, label):
        start = ["59.166.0.1", sport, "149.171.126.2", dport, "udp", "CON", *["1"] * 7, "-"]
        middle = [*["2"] * 14, "1421927414", "1421927415", *["0"] * 8, "", " ", *["3"] * 7]
        return ",".join([*start, *middle, category, label])

    flows = read_lines(
        make_row("1390", "53", "", "0"),
        make_row("0x000b", "0xc0a8", "Backdoors", "1"),
        make_row("-", "-", " Backdoor ", "1"),
    )
    assert flows.family.tolist() == ["benign", "backdoor", "backdoor"]
    np.testing.assert_array_equal(flows.X["dsport"], [53, 0xC0A8, np.nan])
    assert flows.X["ct_ftp_cmd"].dtype == float
    assert flows.ids.columns.tolist() == ["dstip", "ltime", "sport", "srcip", "stime"]
    assert flows.time[0] == np.datetime64("2015-01-22T11:50:14")


def test_argus_background_is_unlabeled(read_lines):
    labels = {
        "From-Botnet-V42-UDP-DNS": (1, "botnet"),
        "From-Normal-V42-Grill": (0, "benign"),
        "Background-TCP-Established": (-1, "unlabelled"),
        "To-Background-CVUT-Proxy": (-1, "unlabelled"),
        "To-Normal-V42-UDP-NTP-server": (-1, "unlabelled"),
        "To-Botnet-V42": (-1, "unlabelled"),
    }
    row = (
        "2011/08/10 09:46:53.047277,3.5,icmp,10.0.0.1,0x0008,   ->,10.0.0.2,0x0303,URP,2,180,flow="
    )
    header = "StartTime,Dur,Proto,SrcAddr,Sport,Dir,DstAddr,Dport,State,TotPkts,TotBytes,Label"
    flows = read_lines(header, *(row + label for label in labels))
    assert list(zip(flows.y, flows.family, strict=True)) == list(labels.values())
    assert flows.X.iloc[0].tolist() == [3.5, "icmp", "->", 0x0303, "URP", 2, 180]
    assert flows.time[0] == np.datetime64("2011-08-10T09:46:53.047277")


def test_kyoto_maps_label_codes_and_excludes_detections(read_lines):
    def make_row(label):
        trailing_fields = f"S0 0 0 0 {label} fd75::1 2461 fd75::2 445 10:30:00 tcp".split()
        return "\t".join(["0.5", "smtp", *["0"] * 11, *trailing_fields])

    flows = read_lines(make_row("1"), make_row("-1"), make_row("-2"))
    assert flows.family.tolist() == ["benign", "known attack", "unknown attack"]
    assert flows.X.columns[-3:].tolist() == ["flag", "destination_port", "protocol"]
    assert flows.X.shape[1] == 16


@pytest.mark.parametrize(
    "trailing_fields",
    [["2010_05_00:00:01", "0", "0", "0", "{}"], ["0", "0", "0", "{}", "2010_05_00:00:01"]],
)
def test_anoshift_bins_convert_to_numbers(tmp_path, trailing_fields):
    start = ["c015", "other", "c20", "c30", *["0.5"] * 9, "S0"]
    rows = [
        [*start, *(value.format(label) for value in trailing_fields), "tcp"] for label in (1, -1)
    ]
    pd.DataFrame(rows, index=[7, 3]).rename(columns=str).to_parquet(tmp_path / "2010.parquet")
    flows = read_flows(tmp_path / "2010.parquet")
    assert flows.y.tolist() == [0, 1]
    assert flows.X.shape == (2, 15)
    assert flows.X.iloc[0, :5].tolist() == [1.1**15 - 1, "other", 0, 0, 0.5]


def test_netflow_excludes_identifiers_and_reads_families(read_lines):
    flows = read_lines(
        "IPV4_SRC_ADDR,L4_SRC_PORT,IPV4_DST_ADDR,L4_DST_PORT,IN_BYTES,SRC_TO_DST_SECOND_BYTES,"
        "MIN_IP_PKT_LEN,DNS_QUERY_ID,Label,Attack,Dataset",
        f"10.0.0.1,5000,10.0.0.2,80,60,{10**27},40,7,0,Benign,NF-ToN-IoT",
        "10.0.0.1,5001,10.0.0.2,22,90,1e27,40,8,1,Brute-Force,NF-BoT-IoT",
    )
    assert flows.X.to_dict("list") == {
        "in_bytes": [60, 90],
        "l4_dst_port": [80, 22],
        "min_ip_pkt_len": [40, 40],
        "src_to_dst_second_bytes": [1e27, 1e27],
    }
    assert flows.family.tolist() == ["benign", "brute force"]


def test_zeek_hash_and_quote_are_literal_inside_row(read_lines):
    rows = [ZEEK_ROW.replace(" ", "\t"), ZEEK_ROW.replace("Cx#1", '"Cy').replace(" ", "\t")]
    flows = read_lines(*make_zeek_log(*rows), *make_zeek_log(*rows))
    assert flows.ids["uid"].tolist() == ["Cx#1", '"Cy'] * 2
    assert flows.X["orig_ip_bytes"].tolist() == [60] * 4
    assert flows.y.tolist() == [-1] * 4


def test_zeek_rejects_concatenated_log_with_different_fields(read_lines):
    with pytest.raises(ValueError, match="line 7 begins a log with different fields"):
        read_lines(
            *make_zeek_log(ZEEK_ROW.replace(" ", "\t")), "#fields\tts\tquery", "1\texample.org"
        )


def test_zeek_tsv_and_json_have_same_features(read_lines):
    values = zip(ZEEK_FIELDS.split(), ZEEK_ROW.split(), strict=True)
    record = {
        key: int(value) if value.isdigit() else value for key, value in values if value != "-"
    }
    record |= {"ts": 1700000000.25, "local_orig": True, "tunnel_parents": []}
    as_tsv, as_json = (
        read_lines(*make_zeek_log(ZEEK_ROW.replace(" ", "\t"))),
        read_lines(json.dumps(record)),
    )
    pd.testing.assert_frame_equal(as_json.X, as_tsv.X)
    assert as_json.time == as_tsv.time == np.datetime64("2023-11-14T22:13:20.25")
    assert as_tsv.X.loc[0, ["local_orig", "history"]].tolist() == [1, "Sr"]
    text = as_tsv.X.select_dtypes("category")
    assert text.columns.tolist() == ["proto", "service", "conn_state", "history"]


def test_iot23_space_separated_labels_are_parsed(read_lines):
    row = ZEEK_ROW.replace(" ", "\t")
    endings = ["   Benign   -", "   Malicious   C&C", "   Malicious   -", "   Unknown   -"]
    flows = read_lines(
        *make_zeek_log(*(row + end for end in endings), labels="   label   detailed-label")
    )
    assert flows.family.tolist() == ["benign", "c&c", "malicious", "unlabelled"]
    assert flows.y.tolist() == [0, 1, 1, -1]


def test_arff_parses_quotes_comments_and_missing_values(read_lines):
    flows = read_lines(
        "% made by hand",
        "@RELATION flows",
        "@attribute 'total bytes' real",
        "@attribute service {http, 'a, b'}",
        "@attribute class {normal, anomaly}",
        "@data",
        "?, 'a, b', normal",
        "% one, two, three",
        "7, http, anomaly",
    )
    assert flows.X["service"].tolist() == ["a, b", "http"]
    np.testing.assert_array_equal(flows.X["total_bytes"], [np.nan, 7])
    assert flows.y.tolist() == [0, 1]


def test_parquet_matches_csv(tmp_path):
    table = pd.DataFrame(
        {
            "Timestamp": pd.to_datetime(["2024-03-01 10:00", "2024-03-01 11:00"], utc=True),
            "Bytes": pd.array([5, None], dtype="Int32"),
            "Local": [True, False],
            "Service": pd.Categorical(["http", None]),
            "Label": ["benign", "scan"],
        },
        index=[4, 9],
    )
    table.to_parquet(tmp_path / "a")
    table.to_csv(tmp_path / "b")
    parquet, csv = read_flows(tmp_path / "a"), read_flows(tmp_path / "b")
    pd.testing.assert_frame_equal(parquet.X, csv.X)
    assert parquet.X.columns.tolist() == ["bytes", "local", "service"]
    assert (parquet.time == csv.time).all()
    assert parquet.y.tolist() == [0, 1]
    (tmp_path / "a").write_bytes((tmp_path / "a").read_bytes()[:-9])
    with pytest.raises(ValueError, match="damaged or truncated"):
        read_flows(tmp_path / "a")


def test_parquet_converts_durations_lists_structs_and_bytes(tmp_path):
    table = {
        "duration": pa.array([4_439_732, None], pa.duration("us")),
        "apps": [["dns", "http"], []],
        "flow": [{"bytes": 60, "tcp": {"syn": True}}, None],
        "label": [b"benign", b"scan"],
    }
    parquet.write_table(pa.table(table), tmp_path / "a")
    flows = read_flows(tmp_path / "a")
    assert flows.X.iloc[0].to_dict() == {
        "apps": "dns,http",
        "duration": 4.439732,
        "flow_bytes": 60,
        "flow_tcp_syn": 1,
    }
    assert flows.X.iloc[1].isna().all()
    assert flows.family.tolist() == ["benign", "scan"]


def test_sparse_arff_is_rejected(read_lines):
    with pytest.raises(ValueError, match="sparse ARFF"):
        read_lines("@relation r", "@attribute a real", "@attribute b real", "@data", "{0 1, 1 2}")


@pytest.mark.parametrize("day", ["3/7/2017", "03/07/2017", "7/3/2017", "07/03/2017", "7/3/17"])
def test_cicids_dates_parse_in_either_order(read_lines, day):
    flows = read_lines("Timestamp,Flow Duration", f"{day} 8:55,1")
    assert flows.time == np.datetime64("2017-07-03T08:55")


def test_cic_unpadded_ambiguous_date_raises(read_lines):
    with pytest.raises(AmbiguousInputError, match="day or the month"):
        read_lines("Timestamp,Flow Duration", "7/3/2024 8:55,1")


def test_luflow_restores_trailing_zeros_of_times(read_lines):
    times = ["1594168229367522", "159416823142178", "15941683"]
    flows = read_lines(
        "avg_ipt,total_entropy,time_start,label", *(f"1,2,{t},outlier" for t in times)
    )
    expected = [1594168229367522, 1594168231421780, 1594168300000000]
    assert flows.time.astype(int).tolist() == expected
    assert flows.y.tolist() == [-1] * 3


def test_zeek_custom_unset_field_is_missing(read_lines):
    default_log = make_zeek_log(ZEEK_ROW.replace(" ", "\t"))
    custom_log = [line.replace("\t-", "\tUNSET") for line in default_log]
    pd.testing.assert_frame_equal(read_lines(*custom_log).X, read_lines(*default_log).X)


def test_zeek_headerless_log_matches_log_with_header(read_lines):
    row = ZEEK_ROW.replace(" ", "\t").replace("#", "")
    assert read_lines(row).fingerprints() == read_lines(*make_zeek_log(row)).fingerprints()
