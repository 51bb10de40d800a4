site_name: Sparring
site_description: Continuous reinforcement-learning training on Kubeflow Pipelines and Argo
site_dir: build/site
strict: true
use_directory_urls: false  # The pages then open from a folder too, though search needs a server.
exclude_docs: |
  *.py
  __pycache__/

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: material
  font: false  # The theme's own fonts come from the network.
  features: [content.code.copy, navigation.footer, navigation.sections, navigation.tabs]
  palette:
    - {media: "(prefers-color-scheme: light)", scheme: default, primary: blue grey}
    - {media: "(prefers-color-scheme: dark)", scheme: slate, primary: blue grey}
extra_css: [site.css]
hooks: [docs/site_hooks.py]
extra:
  generator: false

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc: {permalink: true, toc_depth: 3}

nav:
  - Start:
      - Sparring: index.md
      - Choosing a method: choosing.md
      - Troubleshooting: troubleshooting.md
  - Tutorials:
      - Your first run: first-run.md
      - Your own environment: tutorial.md
      - Learning from a CSV file: logs-tutorial.md
      - Production: production-tutorial.md
      - A cluster: cluster-tutorial.md
  - Guides:
      - Train:
          - The loop: loop.md
          - Environments: environments.md
          - Your own code or trainer: own-code.md
          - Learning from logs: logs.md
          - Game records and robot data: data.md
          - Costly simulators: simulators.md
          - Training: training.md
          - Choosing accelerators: accelerators.md
          - Using a GPU or TPU: devices.md
          - Sweeps: sweeps.md
      - Judge:
          - Promotion: promotion.md
          - Judging without a simulator: judging.md
          - The report: report.md
          - Playing: playing.md
      - Serve:
          - Using a policy: serving.md
          - Learning in production: production.md
          - Canaries and alarms: canary.md
      - Run on a cluster:
          - Cluster setup: cluster-setup.md
          - Kubeflow: kubeflow.md
          - Schedules: schedules.md
          - Argo: argo.md
          - The controller: controller.md
          - Many hosts: many-hosts.md
      - Look after a line:
          - Running unattended: operations.md
          - Metrics, alerts and budgets: monitoring.md
          - History and upkeep: history.md
          - Forgetting bad data: forget.md
          - Secrets: secrets.md
          - Upgrading: upgrading.md
      - Extend:
          - Your own method: extending.md
  - Methods:
      - PPO: methods/ppo.md
      - Soft actor-critic: methods/sac.md
      - Self-play: methods/selfplay.md
      - Other board games: methods/games.md
      - Robot policies: methods/goal.md
      - Memory agents: methods/memory.md
      - Meta-gradient A2C: methods/metagradient.md
      - Plastic networks: methods/plasticity.md
  - Reference:
      - Commands: reference/commands.md
      - Recipes: recipes.md
      - Recipe keys: reference/keys.md
      - Optimisers: optimisers.md
      - The Python API: api.md
      - The module sparring: reference/sparring.md
      - The module sparring.api: reference/api.md
      - What an evaluation records: evaluations.md
      - The gate's statistics: gate-statistics.md
      - Production's statistics: production-statistics.md
      - The decision log: decision-log.md
      - The store: store.md
      - Sparring's source: internals.md
      - Performance: performance.md
