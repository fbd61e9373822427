# Loading a DAG imports what it imports, so the hook runs in the project's own environment.
- id: airflow-rollback-lint
  name: airflow-rollback lint
  description: Finds unsafe sagas in a folder of DAGs.
  entry: airflow-rollback lint
  args: [dags]
  language: system
  files: (?i)\.(py|sql|json|toml|ya?ml|zip)$
  pass_filenames: false
