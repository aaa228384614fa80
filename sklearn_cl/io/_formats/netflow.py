"""NetFlow as nProbe names its fields, which the NF-* datasets follow."""

from .format import Format

NETFLOW = Format("NetFlow", signatures=("l4_dst_port in_bytes",), label="label", family="attack")
