"""The environment in which nothing phones home."""

from airflow_rollback_provider.throwaway import QUIET

NO_TELEMETRY = QUIET | {
    "DBT_SEND_ANONYMOUS_USAGE_STATS": "false",
    "NO_GCE_CHECK": "true",
    "SNOWFLAKE_DISABLE_PLATFORM_DETECTION": "true",
}
