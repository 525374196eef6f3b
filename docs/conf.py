"""Sphinx settings. `make docs` builds the site, with warnings as errors."""

from importlib.metadata import version as _version

project = "pymc_ig"
release = _version("pymc-ig")
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.autosummary", "sphinx.ext.napoleon"]
templates_path = ["_templates"]
exclude_patterns = ["_build", "_templates"]
default_role = "code"
myst_heading_anchors = 3
autodoc_typehints = "none"
autodoc_member_order = "bysource"
napoleon_custom_sections = [("Attributes", "params_style")]
napoleon_use_rtype = False
html_title = "pymc_ig"
html_theme = "pydata_sphinx_theme"
html_show_copyright = False
html_show_sourcelink = False
html_theme_options = {
    # The map needs the whole width.
    "secondary_sidebar_items": {"**": ["page-toc"], "internals": []},
    "navbar_center": [],
}
html_sidebars = {"**": ["contents.html"]}
toc_object_entries_show_parents = "hide"
