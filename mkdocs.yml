site_name: airflow-rollback-provider
site_dir: build/docs
use_directory_urls: false  # so that it can be read from the disk
strict: true
hooks: [docs/home.py]
exclude_docs: |
  *.py
  __pycache__/

theme:
  name: readthedocs
  highlightjs: false  # it would be fetched from another host

validation:
  nav: {omitted_files: warn, not_found: warn, absolute_links: warn}
  links: {not_found: warn, anchors: warn, absolute_links: warn, unrecognized_links: warn}

nav:
  - Home: index.md
  - Start: [install.md, tutorial.md, guarantees.md, benchmarks.md]
  - Writing sagas:
      - airflow.md
      - steps.md
      - checks.md
      - sql.md
      - migrations.md
      - batches.md
      - windows.md
      - playbooks.md
      - lint.md
      - drills.md
  - Beyond tables: [across-systems.md, dbt.md, git.md, dag-runs.md]
  - Running it:
      - runbook.md
      - inbox.md
      - escalation.md
      - blast-radius.md
      - policy.md
      - approvals.md
      - operations.md
      - deployment.md
  - Engines:
      - Postgres and DuckDB: engines.md
      - warehouses.md
      - warehouse-migrations.md
      - snowflake.md
      - bigquery.md
      - lakes.md
      - lake-internals.md
      - databricks.md
  - Reference: [cli.md, python.md, mcp.md, ledger.md, errors.md]
  - Contributing: [architecture.md, back-ends.md, development.md]
