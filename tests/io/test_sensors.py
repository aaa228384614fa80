"""Sensor logs, on small files based on each tool's documentation."""

import json
import struct

import numpy as np
import pandas as pd
import pytest

from sklearn_cl.datasets import NoRowsError, read_flows
from sklearn_cl.exceptions import SkippedInputWarning
from sklearn_cl.io._sources.capture import _find_last_record_end

START_TIME = np.datetime64("2024-05-06T09:00")
ENDPOINTS = ["192.0.2.1", 50000, "198.51.100.2", 443, "tcp"]
SECONDS = 1714986000


def join_records(*records):
    return "".join(f"{r if isinstance(r, str) else json.dumps(r)}\n" for r in records)


def make_eve_record(event_type="flow", flow_id=1, **extra_fields):
    counts = {"pkts_toserver": 3, "pkts_toclient": 2, "bytes_toserver": 9 * 10**9}
    times = {"start": "2024-05-06T11:00:00.000000+0200", "end": "2024-05-06T11:00:02.500000+0200"}
    return {
        "timestamp": "2024-05-06T11:05:00.000000+0200",
        "flow_id": flow_id,
        "event_type": event_type,
        **{"src_ip": "192.0.2.1", "src_port": 50000, "dest_ip": "198.51.100.2", "dest_port": 443},
        "proto": "TCP",
        "flow": counts | times,
        **extra_fields,
    }


def make_zeek_record(path="conn", **extra_fields):
    endpoints = {"orig_h": "192.0.2.1", "orig_p": 50000, "resp_h": "198.51.100.2", "resp_p": 443}
    return {
        "_path": path,
        "_node": "w1",
        "ts": SECONDS,
        "uid": "C1",
        "id": endpoints,
        "proto": "tcp",
    } | extra_fields


NFDUMP_RECORD = {
    **{"type": "FLOW", "export_sysid": 1, "in_packets": 8, "in_bytes": 816, "label": "<none>"},
    **{"first": "2024-05-06T09:00:00.000", "last": "2024-05-06T09:00:02.500", "proto": 6},
    **{"src_port": 50000, "dst_port": 443, "src4_addr": "192.0.2.1", "dst4_addr": "198.51.100.2"},
}
GOFLOW = {
    **{"type": "IPFIX", "sequence_num": 7, "sampler_address": "203.0.113.1", "bytes": 816},
    **{
        "time_flow_start_ns": SECONDS * 10**9,
        "time_flow_end_ns": (SECONDS + 2) * 10**9,
    },
    **{"src_addr": "192.0.2.1", "dst_addr": "198.51.100.2", "src_port": 50000, "dst_port": 443},
    **{"proto": "TCP", "as_path": [1, 2], "mpls_label": [], "ipv6_flow_label": 0},
}
AWS_HEADER = (
    "version account-id interface-id srcaddr dstaddr srcport dstport protocol packets bytes start "
    "end action log-status"
)
AWS_ROWS = (
    f"2 111122223333 eni-0a - - - - - - - {SECONDS} {SECONDS} - NODATA",
    f"2 111122223333 eni-0a 192.0.2.1 198.51.100.2 50000 443 6 8 816 {SECONDS} {SECONDS} REJECT OK",
)

# By tool: a log with one flow, and a subset of its expected features.
LOGS = {
    "suricata": (
        join_records(
            make_eve_record("anomaly", anomaly={"type": "stream"}),
            make_eve_record(tcp={"tcp_flags_ts": "1b"}),
        ),
        {"flow_bytes_toserver": 9e9, "duration": 2.5, "tcp_tcp_flags_ts": 27, "tcp_syn": 0},
    ),
    "suricata netflow": (
        join_records(
            make_eve_record(
                "netflow", flow=None, netflow={"pkts": 3, "age": 1, "start": "2024-05-06T09:00Z"}
            )
        ),
        {"netflow_pkts": 3},
    ),
    "corelight": (
        join_records(
            make_zeek_record("dns", rtt=0.5), make_zeek_record(conn_state="SF", orig_bytes=816)
        ),
        {"id_resp_p": 443, "orig_bytes": 816},
    ),
    "nfdump csv": (
        join_records(
            "ts,te,td,sa,da,sp,dp,pr,ipkt,ibyt,sas",
            "2024-05-06 09:00:00,2024-05-06 09:00:02,2.5,"
            "192.0.2.1,198.51.100.2,50000,443,TCP,8,816,7",
            "Summary",
            "flows,bytes,packets,avg_bps,avg_pps,avg_bpp",
            "1,816,8,0,0,102",
        ),
        {"td": 2.5, "ibyt": 816},
    ),
    "newer nfdump csv": (
        join_records(
            "firstSeen,duration,proto,srcAddr,srcPort,dstAddr,dstPort,packets,bytes,flows",
            "2024-05-06 09:00:00.000,2.500,6,192.0.2.1,50000,198.51.100.2,443,8,816,1",
        ),
        {"duration": 2.5, "bytes": 816},
    ),
    "nfdump json": (json.dumps([NFDUMP_RECORD], indent="\t"), {"duration": 2.5, "in_bytes": 816}),
    "nfdump text": (
        join_records(
            "Date first seen  Duration Proto  Src IP Addr:Port  Dst IP Addr:Port  Packets  Bytes",
            "2024-05-06 09:00:00.000 00:01:02.500 TCP 192.0.2.1:50000 -> 198.51.100.2:443 8 2.1 M",
            "Summary: total flows: 1, total bytes: 2.1 M, total packets: 8",
            "Time window: 2024-05-06 09:00:00 - 2024-05-06 09:01:02",
        ),
        {"duration": 62.5, "bytes": 2_100_000},
    ),
    "nfstream": (
        join_records(
            "id,src_ip,src_oui,src_port,dst_ip,dst_port,protocol,bidirectional_first_seen_ms,"
            "dst2src_first_seen_ms,bidirectional_packets",
            f"0,192.0.2.1,00:00:5e,50000,198.51.100.2,443,6,{SECONDS}000,0,8",
        ),
        {"bidirectional_packets": 8},
    ),
    "goflow2": (join_records(GOFLOW), {"duration": 2, "bytes": 816}),
    "goflow2 version 1": (
        join_records(
            {
                "SamplerAddress": "203.0.113.1",
                "TimeFlowStart": SECONDS,
                "TimeFlowEnd": SECONDS + 2,
            }
            | {"SrcAddr": "192.0.2.1", "SrcPort": 50000, "DstAddr": "198.51.100.2", "DstPort": 443}
            | {"Proto": 6, "Bytes": 816, "MPLS1Label": 0, "MPLSLastLabel": 0}
        ),
        {"duration": 2, "bytes": 816},
    ),
    "aws": (join_records(AWS_HEADER, *AWS_ROWS), {"bytes": 816, "action": "reject"}),
    "aws without a header": (join_records(*AWS_ROWS), {"bytes": 816, "action": "reject"}),
    "argus": (
        join_records(
            "StartTime,Proto,SrcAddr,Sport,Dir,DstAddr,Dport,TotPkts,TotBytes,State,Offset",
            f"{SECONDS}.000000,tcp,192.0.2.1,50000,   ->,198.51.100.2,https,8,33.351K,sSR,128",
        ),
        {"dport": 443, "totbytes": 33_351, "state": "sSR"},
    ),
    "argus in columns": (
        join_records(
            " StartTime  Flgs Proto    SrcAddr  Sport Dir       DstAddr  Dport  TotPkts State ",
            f"{SECONDS}  e s    tcp  192.0.2.1.50000   ->  198.51.100.2.https         8   CON",
        ),
        {"dport": 443, "totpkts": 8, "flgs": "e s"},
    ),
    "another tool's nested events": (
        join_records(
            {"type": "stats", "memory": 5},
            {
                "type": "flow",
                "@timestamp": "2024-05-06T09:05:00Z",
                "event": {"start": "2024-05-06T09:00:00Z"},
                "source": {"ip": "192.0.2.1", "port": 50000, "bytes": 816},
                "destination": {"ip": "198.51.100.2", "port": 443},
                "network": {"transport": "tcp"},
            },
        ),
        {"source_bytes": 816},
    ),
}
EXCLUDED_COLUMNS = {
    "path",
    "node",
    "sas",
    "src_oui",
    "dst2src_first_seen_ms",
    "sequence_num",
    "offset",
}


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("tool", LOGS)
def test_sensor_log_yields_time_endpoints_and_features(write_file, tool):
    content, features = LOGS[tool]
    flows = read_flows(write_file(content))
    assert flows.y.tolist() == [-1]
    assert flows.time == START_TIME
    assert flows.endpoints().iloc[0].tolist() == ENDPOINTS
    assert flows.X.iloc[0][list(features)].to_dict() == features
    assert {"memory", "rtt", *EXCLUDED_COLUMNS}.isdisjoint(flows.X)
    assert not flows.X.isin([50000, SECONDS]).any(axis=None)


@pytest.mark.parametrize(
    ("minimal_record", "full_record"),
    [
        (
            make_eve_record(),
            make_eve_record(
                app_proto="tls", tcp={"syn": True, "gaps": 1}, traffic={"label": ["search"]}
            ),
        ),
        (
            make_zeek_record(conn_state="S0"),
            make_zeek_record(conn_state="SF", service="ssl", duration=1.5, vlan=7),
        ),
        (NFDUMP_RECORD, NFDUMP_RECORD | {"tcp_flags": "....A...", "out_bytes": 5, "src_vlan": 7}),
    ],
    ids=["suricata", "zeek", "nfdump"],
)
def test_features_are_independent_of_first_records(write_file, minimal_record, full_record):
    alone, mixed = (
        read_flows(write_file(join_records(minimal_record))),
        read_flows(write_file(join_records(full_record, minimal_record))),
    )
    pd.testing.assert_series_equal(alone.X.dtypes.astype(str), mixed.X.dtypes.astype(str))
    assert alone.fingerprints() == mixed.fingerprints()[1]


def test_padded_summary_is_skipped(write_file):
    header, row, *_ = LOGS["nfdump csv"][0].splitlines()
    flows = read_flows(
        write_file(join_records(header, row, "Summary" + "," * 10, "flows,bytes" + "," * 9))
    )
    assert (len(flows), flows.notes) == (1, {"lines of totals": 2})


@pytest.mark.parametrize(
    "serialize",
    [
        lambda records: json.dumps(records * 3000),
        lambda records: json.dumps({"about": {"n": 2}, "flows": records, "more": {"n": 0}}),
        lambda records: join_records(*(json.dumps(record, indent=2) for record in records)),
        lambda records: join_records(*({"shipper": "a", "event": record} for record in records)),
    ],
    ids=["one long line", "inside an object", "indented", "in envelopes"],
)
def test_json_layouts_yield_same_flows(write_file, serialize):
    records = [make_eve_record(flow_id=1), make_eve_record(flow_id=2)]
    expected = read_flows(write_file(join_records(*records))).fingerprints()
    assert set(read_flows(write_file(serialize(records))).fingerprints()) == set(expected)


def test_non_flow_events_before_first_flow_are_counted(write_file, small_blocks):
    dns = make_eve_record("dns", dns={"rrname": "example.org"})
    assert read_flows(write_file(join_records(*[dns] * 9, make_eve_record()))).notes == {
        "dns events": 9
    }
    with pytest.raises(NoRowsError, match="only 1 dns events"):
        read_flows(write_file(join_records(dns)))


def test_malformed_line_does_not_affect_other_records(write_file):
    records = [
        make_eve_record(flow_id=2**60 + i, tcp={"syn": True, "tcp_flags_ts": "02"})
        for i in range(3)
    ]
    intact = read_flows(write_file(join_records(*records)))
    with pytest.warns(SkippedInputWarning, match="line 4"):
        malformed = read_flows(
            write_file(join_records(*records, json.dumps(make_eve_record())[:150]))
        )
    np.testing.assert_array_equal(malformed.fingerprints(), intact.fingerprints())


def test_alerts_option_labels_alerted_flows(write_file, small_blocks):
    def make_alert(flow_id, category, severity):
        reply = {"src_ip": "198.51.100.2", "dest_ip": "192.0.2.1"}
        return make_eve_record(
            "alert", flow_id, alert={"category": category, "severity": severity}, **reply
        )

    early_alerts = [make_alert(1, "Misc activity", 3), make_alert(1, "Web Application Attack", 1)]
    flows = [make_eve_record(flow_id=flow_id) for flow_id in (1, 2, 3, 4)]
    path = write_file(
        join_records(
            *early_alerts, *flows, make_alert(3, "", 2), make_alert(4, "Not Suspicious Traffic", 3)
        )
    )
    assert read_flows(path).y.tolist() == [-1] * 4
    families = ["web application attack", "unlabelled", "attack", "unlabelled"]
    assert read_flows(path, alerts=True).family.tolist() == families
    with pytest.raises(ValueError, match="no alerts to join"):
        read_flows(write_file("bytes,n\n1,2\n"), alerts=True)


@pytest.mark.filterwarnings("ignore::sklearn_cl.exceptions.SkippedInputWarning")
@pytest.mark.parametrize(
    ("name", "n_benign", "n_attacks", "n_unlabeled"),
    [
        ("data/suricata", 0, 0, 923),
        ("data/nfdump", 0, 0, 4593),
        ("cases/suricata-mixed-eve.json", 0, 0, 20),
        ("cases/zeek-json-folder", 0, 0, 30),
        ("cases/zeek-day", 0, 0, 24),
        ("cases/uwf-zeekdata.csv", 30, 15, 0),
    ],
)
def test_real_logs_have_expected_label_counts(data_dir, name, n_benign, n_attacks, n_unlabeled):
    y = read_flows(data_dir.parent / name).y
    assert [np.sum(y == label) for label in (0, 1, -1)] == [n_benign, n_attacks, n_unlabeled]


def test_alert_labels_match_suricata_alerted_field(data_dir):
    events = pd.read_json(data_dir / "suricata/eve.json.gz", lines=True)
    alerted = [flow["alerted"] for flow in events["flow"][events["event_type"] == "flow"]]
    assert (read_flows(data_dir / "suricata", alerts=True).y == 1).tolist() == alerted


def test_packet_capture_is_converted_to_flows(data_dir):
    pytest.importorskip("nfstream")
    flows = read_flows(data_dir / "pcap")
    assert flows.X["bidirectional_packets"].sum() == 7098  # the IP packets, as nfdump counts too
    assert flows.time.min() == np.datetime64("2018-09-14T11:40:27.140")
    assert flows.endpoints().notna().all(axis=None)


def make_capture(file_format, byte_order):
    """Return a capture of three UDP packets from different ports, in 60-byte Ethernet frames."""
    ip = bytes.fromhex("4500002e 00000000 40110000 c0000201 c6336402")
    packets = [
        bytes(12) + b"\x08\x00" + ip + struct.pack(">4H18x", port, 9999, 26, 0)
        for port in (50000, 50001, 50002)
    ]
    if file_format == "pcap":
        header = struct.pack(f"{byte_order}IHH8xII", 0xA1B2C3D4, 2, 4, 65535, 1)
        return header + b"".join(
            struct.pack(f"{byte_order}4I", SECONDS, 0, 60, 60) + p for p in packets
        )

    def make_block(block_type, body):
        length = struct.pack(f"{byte_order}I", 12 + len(body))
        return struct.pack(f"{byte_order}I", block_type) + length + body + length

    section = make_block(0x0A0D0D0A, struct.pack(f"{byte_order}IHHq", 0x1A2B3C4D, 1, 0, -1))
    interface = make_block(1, struct.pack(f"{byte_order}HHI", 1, 0, 65535))
    header = struct.pack(f"{byte_order}5I", 0, *divmod(SECONDS * 10**6, 2**32), 60, 60)
    return section + interface + b"".join(make_block(6, header + packet) for packet in packets)


@pytest.mark.parametrize("byte_order", "<>")
@pytest.mark.parametrize(("file_format", "record_bytes"), [("pcap", 76), ("pcapng", 92)])
def test_last_record_end_is_found_for_any_truncation(
    write_file, file_format, record_bytes, byte_order
):
    intact = make_capture(file_format, byte_order)
    assert _find_last_record_end(write_file(intact)) == len(intact)
    for n_truncated_bytes in range(1, record_bytes):
        assert (
            _find_last_record_end(write_file(intact[:-n_truncated_bytes]))
            == len(intact) - record_bytes
        )


@pytest.mark.parametrize("file_format", ["pcap", "pcapng"])
def test_truncated_capture_warns_and_yields_complete_records(write_file, file_format):
    pytest.importorskip("nfstream")
    intact = make_capture(file_format, "<")
    paths = [write_file(intact, "whole.pcap"), write_file(intact[:-10], "cut.pcap")]
    with pytest.warns(SkippedInputWarning, match=r"cut\.pcap: the capture is truncated") as caught:
        assert len(read_flows(paths)) == 3 + 2
    assert len(caught) == 1
