site_name: enginesweep
site_description: Keeps an LLM deployment on its best inference engine

strict: true
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: material
  font: false # The default fonts would be fetched from Google.
  features: [content.code.copy, navigation.footer, navigation.sections, search.highlight]
  palette:
    - {media: "(prefers-color-scheme: light)", scheme: default}
    - {media: "(prefers-color-scheme: dark)", scheme: slate}
extra_css: [site.css]
hooks: [doc_tools/site_links.py]

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc: {permalink: true}

nav:
  - Home: index.md
  - concepts.md
  - Guides:
      - guides/getting-started.md
      - guides/tune-a-deployment.md
      - guides/sweep-tensorrt-llm.md
      - guides/fill-a-neuron-cache.md
      - guides/replay-your-traffic.md
      - guides/read-a-result.md
      - guides/why-a-trial-failed.md
      - guides/run-nightly.md
      - guides/nightly-pull-requests.md
      - guides/kubectl-promotion.md
      - guides/releases.md
      - guides/deployment.md
      - guides/kubernetes.md
      - guides/aws-batch.md
      - guides/operations.md
      - guides/upgrading.md
  - Reference:
      - reference/sweep-file.md
      - reference/auto.md
      - reference/rules.md
      - reference/backends.md
      - reference/vllm.md
      - reference/sglang.md
      - reference/tensorrt-llm.md
      - reference/neuron.md
      - reference/hardware.md
      - reference/catalogue.md
      - reference/search.md
      - reference/cost.md
      - reference/traffic.md
      - reference/measurement.md
      - reference/quality.md
      - reference/promotion.md
      - reference/servers.md
      - reference/manifest.md
      - reference/pull-requests.md
      - reference/watch.md
      - reference/engines-page.md
      - reference/compare.md
      - reference/other-tools.md
      - reference/mlflow.md
      - reference/command-line.md
      - reference/python-api.md
  - Development:
      - development/architecture.md
      - development/plugins.md
      - development/adding-a-backend.md
      - development/benchmarks.md
      - development/verification.md
