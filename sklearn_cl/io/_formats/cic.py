"""CICFlowMeter, and the datasets made with it: CICIDS-2017 and CSE-CIC-IDS2018."""

from .format import Format

CIC = Format(
    "CICFlowMeter",
    signatures=("flow_duration",),
    dayfirst=True,
    capture_periods=(("2017-07-03", "2017-07-07"), ("2018-02-14", "2018-03-02")),
)
