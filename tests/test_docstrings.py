"""Every public class and function has numpydoc that matches its signature, and an example.

Exception and warning classes need only a summary.
"""

import inspect
import pkgutil
from annotationlib import Format
from importlib import import_module

import pytest
from numpydoc.docscrape import NumpyDocString

import sklearn_cl

MODULES = [
    import_module(f"sklearn_cl.{module_info.name}")
    for module_info in pkgutil.iter_modules(sklearn_cl.__path__)
    if not module_info.name.startswith("_") and module_info.name != "cli"
]
PUBLIC_MEMBERS = {
    name: member
    for module in MODULES
    for name, member in inspect.getmembers(module, callable)
    if name in getattr(module, "__all__", [name]) and not name.startswith("_")
}
EXCEPTION_NAMES = [
    name
    for name, member in PUBLIC_MEMBERS.items()
    if inspect.isclass(member) and issubclass(member, Exception)
]
CALLABLE_NAMES = [name for name in PUBLIC_MEMBERS if name not in EXCEPTION_NAMES]
CONCRETE_NAMES = [name for name in CALLABLE_NAMES if not inspect.isabstract(PUBLIC_MEMBERS[name])]


def parse_docstring(member):
    return NumpyDocString(inspect.cleandoc(member.__doc__))


def get_documented_names(member, *headings):
    entries = [
        entry for heading in headings for entry in parse_docstring(member)[heading] if entry.desc
    ]
    return {name.strip("* ") for entry in entries for name in entry.name.split(",")}


def get_inherited_parameters(member):
    """Return the parameters that a public base, or a class named under See Also, describes."""
    linked = {
        name.split(".")[-1] for names, _ in parse_docstring(member)["See Also"] for name, _ in names
    }
    linked |= {base.__name__ for base in getattr(member, "__mro__", ())}
    classes = [
        PUBLIC_MEMBERS[name]
        for name in linked & PUBLIC_MEMBERS.keys()
        if inspect.isclass(PUBLIC_MEMBERS[name])
    ]
    return set().union(*(get_documented_names(cls, "Parameters") for cls in classes))


def test_public_members_include_io_and_exceptions():
    assert {"sklearn_cl.io", "sklearn_cl.exceptions"} <= {module.__name__ for module in MODULES}
    assert "read_flows" in CONCRETE_NAMES
    assert {"ModelFileError", "DriftWarning"} <= set(EXCEPTION_NAMES)


@pytest.mark.parametrize("name", EXCEPTION_NAMES)
def test_exception_docstring_has_summary(name):
    assert any(parse_docstring(PUBLIC_MEMBERS[name])["Summary"])


@pytest.mark.parametrize("name", CALLABLE_NAMES)
def test_docstring_describes_parameters(name):
    member = PUBLIC_MEMBERS[name]
    parameters = set(inspect.signature(member, annotation_format=Format.FORWARDREF).parameters)
    assert get_documented_names(member, "Parameters") <= parameters

    # A record class lists its fields as attributes.
    documented = get_documented_names(member, "Parameters", "Attributes")
    if inspect.isclass(member):
        documented |= get_inherited_parameters(member) - inspect.get_annotations(member).keys()
    assert parameters <= documented


@pytest.mark.parametrize("name", CONCRETE_NAMES)
def test_docstring_has_example(name):
    assert any(
        line.startswith(">>> ") for line in parse_docstring(PUBLIC_MEMBERS[name])["Examples"]
    )
