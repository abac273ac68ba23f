import sc_umapx

project = "sc_umapx"
author = "the sc_umapx developers"
copyright = f"2027, {author}"
release = sc_umapx.__version__

extensions = ["myst_nb", "sphinx.ext.autodoc", "sphinx.ext.intersphinx", "sphinx.ext.napoleon"]
exclude_patterns = ["_build", "**/.ipynb_checkpoints"]
default_role = "literal"

myst_enable_extensions = ["dollarmath"]
myst_heading_anchors = 3
nb_execution_mode = "off"  # the notebooks store their outputs; run_tutorials.py executes them

autodoc_default_options = {"members": True}
autodoc_member_order = "bysource"
autodoc_preserve_defaults = True
autodoc_typehints = "none"
napoleon_google_docstring = False
napoleon_custom_sections = ["Returns"]  # prose and a list of slots, not types

intersphinx_mapping = {
    "anndata": ("https://anndata.readthedocs.io/en/stable/", None),
    "scanpy": ("https://scanpy.readthedocs.io/en/stable/", None),
    "sklearn": ("https://scikit-learn.org/stable/", None),
}
if "offline" in tags:  # noqa: F821 (Sphinx defines it)
    intersphinx_mapping = {}

html_theme = "sphinx_book_theme"
html_title = project

# Show signatures as written. The older names that functions also take are listed in migrating.md, and
# autodoc fails to find their defaults in the source.
for module in (sc_umapx.pp, sc_umapx.tl, sc_umapx.metrics, sc_umapx.pl):
    for name in module.__all__:
        if hasattr(function := getattr(module, name), "__wrapped__"):
            vars(function).pop("__signature__", None)
