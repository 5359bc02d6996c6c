# The manual as a site, which `make site` builds. docs/site/hooks.py gathers its pages.
site_name: vislab
hooks: [docs/site/hooks.py]
strict: true
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn
not_in_nav: |
  *.*.md
  index.md
  /docs/results/

theme:
  name: material
  font: false # web fonts would need the network
  features: [content.code.copy, navigation.footer, navigation.indexes, navigation.sections, navigation.tabs, search.highlight]
  palette:
    - {media: "(prefers-color-scheme: light)", scheme: default}
    - {media: "(prefers-color-scheme: dark)", scheme: slate}
extra_css: [docs/site/assets/style.css]
extra:
  polyfills: [docs/site/assets/iframe-worker.js] # lets search work in pages opened from the disk

plugins:
  - search:
      separator: '[\s\-,:!=\[\]()"`/]+|\.(?!\d)'
  - offline
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            show_root_heading: true
            show_root_full_path: false
            show_source: false
            show_bases: false
            show_labels: false
            show_if_no_docstring: true
            separate_signature: true
            show_signature_annotations: true
            docstring_section_style: list
            docstring_options: {warnings: false}
            line_length: 90

markdown_extensions:
  - pymdownx.superfences
  - pymdownx.highlight
  - toc:
      permalink: true
      slugify: !!python/object/apply:pymdownx.slugs.slugify {kwds: {case: lower}} # the anchors of GitHub

# The hooks add the cards and the API's packages below their overview pages.
nav:
  - Start:
      - README.md
      - docs/tutorial.md
      - docs/concepts.md
  - Guides:
      - docs/guides/own-data.md
      - docs/guides/own-model.md
      - docs/guides/text-to-image.md
      - docs/guides/studies.md
      - docs/guides/extending.md
      - docs/guides/probes.md
      - docs/guides/composing.md
      - docs/guides/scenes.md
      - docs/guides/captions.md
      - docs/guides/video.md
      - docs/guides/language.md
  - Results: docs/results.md
  - Reference:
      - docs/reference/commands.md
      - docs/reference/configuration.md
      - docs/reference/datasets.md
      - docs/reference/judges.md
      - docs/reference/formats.md
      - docs/reference/devices.md
  - Python API: [Overview: docs/reference/api.md]
  - Models: [models/README.md]
  - Datasets: [datasets/README.md]
  - Project:
      - docs/architecture.md
      - CONTRIBUTING.md
      - CHANGELOG.md
      - docs/credits.md
