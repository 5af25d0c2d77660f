# `make docs` gathers the pages in build/manual, so that their links work here as they do in the repository.
site_name: spu-kernels
docs_dir: build/manual
site_dir: build/site
use_directory_urls: false
strict: true
theme: readthedocs
validation: {anchors: warn, omitted_files: warn, unrecognized_links: warn}

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            preload_modules: [protocols]
            heading_level: 3
            show_root_heading: true
            show_source: false
            show_submodules: false
            members_order: source
            filters: ["!^_", "^__getitem__$"]

nav:
  - README.md
  - Guide:
      - docs/first-steps.md
      - docs/tables.md
      - docs/reading.md
      - docs/learning.md
      - docs/scorecard.md
      - docs/onnx.md
      - docs/floats.md
      - docs/numbers.md
      - docs/cost.md
      - docs/preparing.md
      - docs/large-data.md
      - docs/dask.md
      - docs/deployment.md
      - docs/review.md
      - docs/differential-privacy.md
      - docs/notebooks.md
      - docs/two-party.md
      - docs/four-party.md
      - docs/migration.md
      - docs/troubleshooting.md
  - Reference:
      - docs/interface.md
      - docs/api.md
      - docs/glossary.md
      - docs/primitives.md
      - docs/functions.md
      - docs/onnx-operators.md
      - docs/formats.md
      - docs/benchmarks.md
      - docs/pretrained.md
      - CHANGELOG.md
  - Design:
      - SECURITY.md
      - docs/protocol.md
      - docs/architecture.md
      - CONTRIBUTING.md
