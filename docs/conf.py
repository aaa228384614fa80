from importlib.metadata import version as installed_version

from docutils import nodes
from sphinx.util.nodes import make_refnode

project = "sklearn_cl"
release = installed_version(project)

extensions = ["myst_parser", "numpydoc", "sphinx.ext.autosummary"]
exclude_patterns = ["_build"]
templates_path = ["_templates"]
myst_heading_anchors = 3
default_role = "literal"
smartquotes = False  # they would curl the quotes of default="ecbrs"

html_theme = "furo"
html_title = f"{project} {release}"
html_show_copyright = False
html_static_path = ["_static"]
html_css_files = ["wide.css"]

autodoc_typehints = "none"
autosummary_ignore_module_all = False
autosummary_imported_members = True
numpydoc_show_class_members = False
toc_object_entries_show_parents = "hide"

# Methods for those who extend a class appear on the pages of the bases only.
autosummary_context = {
    "bases": ["StreamClassifier", "NeuralClassifier", "BaseReplayClassifier", "BufferPolicy"],
    "reexports": {
        "learners": "AlarmRates",
        "datasets": """Blocklist Flows LineParser NoRowsError NotFlowsError family_name follow_flows
            iter_flows list_flow_files read_flows read_table read_verdict""",
    },
    "hooks": {
        "sklearn_cl.learners": """apply_gradient as_rows gradient learn_batch loss policy
            quick_attack_scores remember replay_step retrieve
            row_predictor start stored_rows take_step virtual_step""",
        "sklearn_cl.buffers": """choose_slot choose_victim draw_evenly random_slot resample
            slots_by_age stored_families""",
    },
}


def skip_foreign_methods(app, what, name, member, skip, options):
    """Leave out what a class inherits from scikit-learn, river or torch."""
    code = getattr(member, "fget", None) or getattr(member, "func", member)  # inside a property
    foreign = what == "class" and not str(getattr(code, "__module__", "")).startswith(project)
    return foreign or None


def link_public_names(app, doctree, page):
    """Link `Name` in the manual to its reference page, and leave the Markdown plain for GitHub."""
    if page.startswith("generated/"):
        return
    objects = app.env.domains["py"].objects.items()
    public = {
        name.split(".")[-1]: at for name, at in objects if at.objtype in ("class", "function")
    }
    for node in list(doctree.findall(nodes.literal)):
        name = node.astext().split("(")[0]
        ambiguous = name.isalpha() and name.islower()  # `compare` is also a command
        if name in public and not ambiguous and isinstance(node.parent, nodes.paragraph):
            at = public[name]
            link = make_refnode(app.builder, page, at.docname, at.node_id, node.deepcopy())
            node.replace_self(link)


def setup(app):
    app.connect("doctree-resolved", link_public_names)
    app.connect("autodoc-skip-member", skip_foreign_methods)
