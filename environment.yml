# Detectron2 is not on PyPI, so it and the PyTorch it was built against come from conda-forge.
# `make setup` installs the rest from pyproject.toml on top.
name: det-lynx
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.12
  - detectron2=0.6
  - pytorch
  - torchvision
  - pip
