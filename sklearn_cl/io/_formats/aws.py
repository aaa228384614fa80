"""Amazon's VPC flow logs, in the default format or a custom one, as text or Parquet."""

from .format import METADATA, EventFilter, Format

_DEFAULT_FIELDS = """
    version account_id interface_id srcaddr dstaddr srcport dstport protocol packets bytes start end
    action log_status
"""

VPC = Format(
    "AWS VPC flow log",
    signatures=("srcaddr log_status", "srcaddr interface_id"),
    # CloudWatch omits the header, and its exports prepend their own timestamp.
    headerless_layouts=(
        (_DEFAULT_FIELDS, r"2 \S+ eni-"),
        (f"timestamp {_DEFAULT_FIELDS}", r"\S+ 2 \S+ eni-"),
    ),
    events=EventFilter("log_status", ("ok",)),  # NODATA and SKIPDATA records are not flows
    text_columns="action flow_direction type pkt_src_aws_service pkt_dst_aws_service reject_reason",
    set_aside={METADATA: "region sublocation_type"},
    time="start",
)
