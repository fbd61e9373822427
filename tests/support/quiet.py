"""The environment in which nothing phones home."""

NO_TELEMETRY = {
    "AIRFLOW__CORE__LOAD_EXAMPLES": "False",
    "AIRFLOW__METRICS__OTEL_ON": "False",
    "AIRFLOW__METRICS__STATSD_ON": "False",
    "AIRFLOW__TRACES__OTEL_ON": "False",
    "DBT_SEND_ANONYMOUS_USAGE_STATS": "false",
    "DO_NOT_TRACK": "1",
    "GX_ANALYTICS_ENABLED": "false",
    "NO_GCE_CHECK": "true",
    "OPENLINEAGE_DISABLED": "true",
    "SCARF_ANALYTICS": "false",
    "SNOWFLAKE_DISABLE_PLATFORM_DETECTION": "true",
}
