"""The rules. Each is given the inspection of one DAG, and reports to it."""

from airflow_rollback_provider.lint.rules import commit, params, people, schedule, statements, steps

RULES = (
    people.owners_and_domains,
    steps.undos,
    steps.checks,
    steps.irreversible_order,
    steps.windows,
    statements.templates,
    statements.sql_of_steps,
    statements.slices,
    statements.checks,
    statements.writes_with_no_undo,
    params.free_text,
    commit.edges,
    commit.trigger_rules,
    schedule.intervals,
    schedule.timeouts,
)
