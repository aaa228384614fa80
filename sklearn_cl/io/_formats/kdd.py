"""NSL-KDD and KDDCUP'99."""

from .format import LABEL_LEAK, Format

_FEATURES = """
    duration protocol_type service flag src_bytes dst_bytes land wrong_fragment urgent hot
    num_failed_logins logged_in num_compromised root_shell su_attempted num_root num_file_creations
    num_shells num_access_files num_outbound_cmds is_host_login is_guest_login count srv_count
    serror_rate srv_serror_rate rerror_rate srv_rerror_rate same_srv_rate diff_srv_rate
    srv_diff_host_rate dst_host_count dst_host_srv_count dst_host_same_srv_rate
    dst_host_diff_srv_rate dst_host_same_src_port_rate dst_host_srv_diff_host_rate
    dst_host_serror_rate dst_host_srv_serror_rate dst_host_rerror_rate dst_host_srv_rerror_rate
"""
_SECOND_FIELD_IS_WORD = r"\S* [^\W\d]"

KDD = Format(
    "NSL-KDD or KDDCUP'99",
    signatures=("protocol_type src_bytes num_failed_logins dst_host_count",),
    headerless_layouts=tuple(
        (_FEATURES + trailing_names, _SECOND_FIELD_IS_WORD)
        for trailing_names in ("", "label", "label difficulty")
    ),
    columns=_FEATURES,
    text_columns="protocol_type service flag",
    # Names of the difficulty column in redistributed copies that have a header.
    set_aside={LABEL_LEAK: "level score last_flag success_pred"},
    has_standard_benign_label=True,
)
