# .venv-detectron2. Detectron2 is not on PyPI, so it and the PyTorch it was built against come from conda-forge,
# which has no build for a newer Python. `make setup` installs the rest from pyproject.toml on top.
name: det-lynx
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.13
  - detectron2=0.6
  - pytorch
  - torchvision
  - pip
