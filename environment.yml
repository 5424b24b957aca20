# From the project's folder: conda env create -f environment.yml
name: statebench-lite
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python>=3.11,<3.14
  - altair>=5.5
  - anywidget>=0.9
  - backports.zstd>=1
  - charset-normalizer>=3.3
  - python-duckdb>=1.4
  - hypothesis
  - ipywidgets>=8.1
  - jupyterlab>=4.2
  - nbconvert>=7.16
  - numba>=0.60
  - numpy>=1.26
  - openpyxl>=3.1
  - papermill>=2.6
  - polars>=1.30
  - pyarrow>=16
  - pydantic>=2.7
  - pytest>=8.2
  - pytest-xdist
  - pyyaml>=6
  - scipy>=1.12
  - statsmodels>=0.14
  - tokenizers>=0.21
  - tqdm>=4.66
  - typer>=0.16
  - vl-convert-python>=1.8
  - pip
  - pip:
      - --editable .
