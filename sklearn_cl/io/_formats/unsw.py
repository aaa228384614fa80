"""UNSW-NB15: its partitions, and the raw files, which have no header."""

from .format import Format

_RAW_FIELDS = """
    srcip sport dstip dsport proto state dur sbytes dbytes sttl dttl sloss dloss service sload
    dload spkts dpkts swin dwin stcpb dtcpb smeansz dmeansz trans_depth res_bdy_len sjit djit stime
    ltime sintpkt dintpkt tcprtt synack ackdat is_sm_ips_ports ct_state_ttl ct_flw_http_mthd
    is_ftp_login ct_ftp_cmd ct_srv_src ct_srv_dst ct_dst_ltm ct_src_ltm ct_src_dport_ltm
    ct_dst_sport_ltm ct_dst_src_ltm
"""
_FIRST_FIELD_IS_ADDRESS = r"\S*[.:]"

UNSW = Format(
    "UNSW-NB15",
    signatures=("sbytes sttl ct_srv_src",),
    headerless_layouts=(
        (_RAW_FIELDS, _FIRST_FIELD_IS_ADDRESS),
        (_RAW_FIELDS + "attack_cat label", _FIRST_FIELD_IS_ADDRESS),
    ),
    text_columns="proto service state",
    label="label",
    family="attack_cat",
)
