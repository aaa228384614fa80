"""NFStream's CSV, to which packet captures are also converted."""

from .format import ADDRESS, METADATA, Format

NFSTREAM = Format(
    "NFStream",
    signatures=("bidirectional_first_seen_ms bidirectional_packets",),
    text_columns="""
        application_name application_category_name client_fingerprint server_fingerprint
        content_type user_agent
    """,
    set_aside={
        ADDRESS: "requested_server_name",
        METADATA: "splt_direction splt_ps splt_piat_ms system_process_pid",
    },
    time="bidirectional_first_seen_ms",
)
