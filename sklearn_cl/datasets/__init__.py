"""Flow files, public datasets and generated streams."""

from ..exceptions import NoRowsError, NotFlowsError
from ..io import (
    Blocklist,
    Flows,
    LineParser,
    family_name,
    follow_flows,
    iter_flows,
    list_flow_files,
    read_flows,
    read_table,
    read_verdict,
)
from ._anoshift import load_anoshift
from ._images import Images, load_images, make_image_tasks
from ._kdd import fetch_kddcup99, fetch_nsl_kdd
from ._synthetic import make_flow_stream
from ._tasks import TaskStream, make_class_tasks, make_family_tasks, make_period_tasks
from ._telemetry import Telemetry, load_msl, load_smap, load_smd, make_telemetry_tasks

__all__ = [
    "Blocklist",
    "Flows",
    "Images",
    "LineParser",
    "NoRowsError",
    "NotFlowsError",
    "TaskStream",
    "Telemetry",
    "family_name",
    "fetch_kddcup99",
    "fetch_nsl_kdd",
    "follow_flows",
    "iter_flows",
    "list_flow_files",
    "load_anoshift",
    "load_images",
    "load_msl",
    "load_smap",
    "load_smd",
    "make_class_tasks",
    "make_family_tasks",
    "make_flow_stream",
    "make_image_tasks",
    "make_period_tasks",
    "make_telemetry_tasks",
    "read_flows",
    "read_table",
    "read_verdict",
]
