site_name: metarl_tf
site_dir: build/site
use_directory_urls: false # So that it opens from a disk too.

theme:
  name: readthedocs
extra_css: [tables.css]

nav:
  - index.md
  - Start:
      - tutorial.md
      - concepts.md
      - command.md
      - migrating.md
  - Bring your problem:
      - own_env.md
      - envs.md
      - logs.md
      - batches.md
      - metaworld.md
  - Choose a method:
      - choosing.md
      - rl2.md
      - rl2_sac.md
      - varibad.md
      - maml.md
      - pearl.md
      - task_embedding.md
      - novelty.md
      - ppo_trpo.md
      - td3_sac.md
      - memory.md
  - Run and measure:
      - snapshots.md
      - scaling.md
      - evaluation.md
      - reports.md
  - Deploy:
      - robot.md
      - deployment.md
  - Do research:
      - extending.md
      - benchmarks.md
  - limits.md
  - API reference:
      - api/running.md
      - api/algorithms.md
      - api/models.md
      - api/envs.md
      - api/sampling.md

validation:
  omitted_files: warn
  anchors: warn

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            docstring_options: { warn_unknown_params: false, warn_missing_types: false }
            heading_level: 2
            merge_init_into_class: true
            separate_signature: true
            show_root_heading: true
            show_source: false
