"""Zeek's conn.log, as TSV and as JSON, also from Corelight and in IoT-23's labelled form."""

from .format import METADATA, EventFilter, Format, Layout, normalize_header

_FEATURES = """
    id_resp_p proto service duration orig_bytes resp_bytes conn_state local_orig local_resp
    missed_bytes history orig_pkts orig_ip_bytes resp_pkts resp_ip_bytes
"""
_FIELDS = f"ts uid id_orig_h id_orig_p id_resp_h {_FEATURES} tunnel_parents"
_TIME_AND_UID = r"\d\S* C\w+ "


def _find_layout(lines: dict[int, str]) -> Layout | None:
    line_index = next((i for i, line in lines.items() if line.startswith("#fields")), None)
    if line_index is None:
        return None
    header = lines[line_index]
    separator = header.removeprefix("#fields")[:1]
    if not separator or separator not in "\t ,;|":
        raise ValueError("the #fields line names no fields. Check that the log is complete.")
    directives = [line.partition(separator) for i, line in lines.items() if i < line_index]

    def split_labels(text: bytes) -> bytes:
        """IoT-23 joins its labels to the last field with three spaces."""
        return text.replace(b"   ", separator.encode())

    return Layout(
        normalize_header(header.replace("   ", separator).split(separator)[1:]),
        separator,
        first_line=line_index + 1 + lines.get(line_index + 1, "").startswith("#types"),
        header=header,
        quote="",
        missing_markers=tuple(
            marker for key, _, marker in directives if key in ("#unset_field", "#empty_field")
        ),
        rewrite=split_labels if "   " in header else bytes,
    )


CONN = Format(
    "Zeek conn.log",
    signatures=("id_resp_p conn_state", "id_resp_p proto orig_bytes"),
    # As zeek-cut and tail print it. Newer releases of Zeek add ip_proto.
    headerless_layouts=((_FIELDS, _TIME_AND_UID), (f"{_FIELDS} ip_proto", _TIME_AND_UID)),
    find_layout=_find_layout,
    events=EventFilter("_path", ("conn", "conn_red"), signature=rb'"_path" ?: ?"'),
    has_non_flow_logs=True,
    columns=_FEATURES,
    text_columns="proto service conn_state history",
    set_aside={METADATA: "path node system_name stream process spcap_url spcap_rule suri_ids"},
    time="ts",
    has_times_in_seconds=True,
)
NON_FLOW_LOG = Format(
    "another Zeek log",
    signatures=("uid id_orig_h",),
    forbidden_columns="conn_state history orig_bytes resp_bytes orig_pkts orig_ip_bytes label",
    has_non_flow_logs=True,
    rejection_message="it is a Zeek log, but not conn.log. Pass conn.log, or the whole directory.",
)
