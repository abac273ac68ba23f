# The entry for the scverse/ecosystem-packages registry, as packages/sc_umapx/meta.yaml.
# OWNER: fill in the four empty values and release on PyPI first. The registry refuses the entry until then.
name: sc_umapx
description: |
  A fast, reproducible UMAP for AnnData and MuData that stands in for scanpy's, with multimodal graphs,
  mapping onto a reference and scores of how far an embedding can be trusted.
project_home: # OWNER: the repository's address
documentation_home: # OWNER: the site's address
tutorials_home: # OWNER: the address of the site's first tutorial
install:
  pypi: sc-umapx
license: BSD-3-Clause
tags:
  - dimensionality reduction
  - visualization
  - multimodal
  - cytometry
version: v0.1.0
contact: # OWNER: a list of GitHub user names
test_command: python3 -m pip install uv && python3 -m uv run --extra test pytest
