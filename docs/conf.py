from importlib.metadata import version as installed

project = "iprior_pymc"
version = release = installed(project)
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
html_theme = "furo"
html_show_copyright = False
myst_heading_anchors = 3
autodoc_typehints = "none"
autodoc_default_options = {"members": True}
add_module_names = False
napoleon_use_ivar = True
