"""Sphinx settings for the manual."""

from sphinx_gallery.sorting import ExplicitOrder

import sktcsc

project = "sktcsc"
release = sktcsc.__version__

extensions = [
    "numpydoc",
    "sphinx.ext.autodoc",
    "sphinx.ext.autosummary",
    "sphinx_gallery.gen_gallery",
]
exclude_patterns = ["_build"]
default_role = "literal"
html_theme = "furo"
html_show_copyright = False

autodoc_typehints = "none"
autodoc_default_options = {
    "members": True,
    "inherited-members": "BaseEstimator, tuple",
    # These come from scikit-learn, and link to its manual.
    "exclude-members": "get_metadata_routing, set_fit_request, set_score_request, "
    "set_partial_fit_request, set_transform_request, set_output",
}
numpydoc_show_class_members = False

GALLERY = [
    "quick_start",
    "events",
    "anomalies",
    "atoms_evolving",
    "shared_channels",
    "tube_norm",
    "denoising",
    "pooled_features",
    "grid_search",
    "image_inpainting",
    "hole_in_texture",
    "sensor_table",
    "video_completion",
    "one_bit_recovery",
    "likes_table",
    "recommendations",
]
sphinx_gallery_conf = {
    "examples_dirs": "../examples",
    "gallery_dirs": "auto_examples",
    "within_subsection_order": ExplicitOrder([f"plot_{name}.py" for name in GALLERY]),
    "download_all_examples": False,
    "write_computation_times": False,
}
