"""`python -m airflow_rollback_provider.cli`."""

from airflow_rollback_provider.cli import main

if __name__ == "__main__":
    raise SystemExit(main())
