# The heavy packages come from conda-forge; pip then installs the project, and with it
# the rest of the list in pyproject.toml.
name: lesion-audit
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python>=3.11,<3.14
  - pytorch>=2.5
  - torchvision
  - timm>=1.0.15
  - numpy>=2
  - scipy>=1.13
  - pandas>=2.2
  - scikit-learn>=1.8
  - matplotlib-base>=3.9
  - pillow>=11.1
  - jupyterlab>=4
  - pip
  - pip:
      - --editable .[dev]
