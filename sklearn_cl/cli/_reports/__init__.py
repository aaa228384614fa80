"""The HTML reports that ``--report`` writes. They have no scripts or external resources."""

import jinja2

from .._terminal import escape_unprintable, format_list, format_number

templates = jinja2.Environment(
    loader=jinja2.PackageLoader(__name__, ""),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    finalize=escape_unprintable,
)
templates.filters |= {
    "format_number": format_number,
    "format_list": format_list,
    "format_integer": "{:,}".format,
}
