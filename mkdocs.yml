site_name: Forkyard
site_description: Find out why a tool-using LLM agent fails, fix it, and prove the fix on held-out tasks.
strict: true
use_directory_urls: false
theme: {name: mkdocs, highlightjs: false, color_mode: auto}  # so that nothing is loaded from the network
plugins: [search]
hooks: [scripts/manual/hooks.py]
markdown_extensions: [tables, pymdownx.superfences, {pymdownx.highlight: {noclasses: true}}]
validation: {nav: {omitted_files: warn}, links: {anchors: warn}}
nav:
  - Start: [index.md, concepts.md, tutorial.md]
  - Make a world: [worlds.md, backends.md, state.md, grading.md, terminal.md, browser.md, games.md, synthesizing.md]
  - Play:
      [running.md, applications.md, agents.md, harnesses.md, models.md, open-models.md, layers.md, ci.md, benchmarks.md, thinkingbox.md]
  - Explain: [reports.md, importing.md, explaining.md, viewer.md, diagnosing.md]
  - Fix: [improving.md, aligning.md, skills.md, selecting.md, reshaping.md, training.md, gpu.md, recipes.md, trainers.md]
  - Scale: [sandboxes.md, service.md, kubernetes.md, clusters.md]
  - Look up:
      [commands.md, options.md, python.md, api.md, http.md, routes.md, formats.md, security.md, limits.md, performance.md, architecture.md, extending.md]
