"""DAGs that trip each rule, and near misses. `<- CODE` marks the line of an error, and `<~ CODE` a warning's."""

import re
from textwrap import dedent, indent

HEAD = """\
from datetime import datetime, timedelta
from airflow.providers.common.sql.operators.sql import SQLCheckOperator, SQLExecuteQueryOperator as Stock
from airflow.providers.standard.operators.bash import BashOperator
from airflow.providers.standard.operators.empty import EmptyOperator as Empty
from airflow.sdk import DAG, Asset, Param, Variable, task
from airflow.timetables.interval import CronDataIntervalTimetable
from airflow.timetables.trigger import CronTriggerTimetable
from airflow_rollback_provider import BackfillOperator, Expectations, MigrationOperator, SagaTaskGroup, Slice
from airflow_rollback_provider import SqlChangeOperator as Change, SqlCheck
CHECK = SqlCheck("SELECT * FROM {slice} WHERE amount < 0")
DAY = "day = '{{ ds }}'"
FIX = "UPDATE orders SET amount = 0 WHERE id = 1"
BETWEEN = "DELETE FROM orders WHERE at >= '{{ data_interval_start }}' AND at < '{{ data_interval_end }}'"
STEP = {"conn_id": "db", "checks": [CHECK]}
def noop(): ...
"""
POLICY = """
[domains.default]
level = "L3"
owner = "dana"
[domains.finance]
level = "L2"
owner = "lee"
[people]
dana = { email = "dana@example.com" }
"""
NOT_NULL = '{"type": "expect_column_values_to_not_be_null", "kwargs": {"column": "id"}}'
FILES = {
    "sql/good.sql": "-- the day's repair\nUPDATE orders SET amount = 0 WHERE day = '{{ ds }}';\n",
    "sql/broken.sql": "UPDATE orders SET amount = 0;\n\nDELETE FROM orders WHERE day = ; -- <- RL301\n",
    "sql/outer.sql": "DELETE FROM orders WHERE {% include 'sql/inner.sql' %}",
    "sql/inner.sql": "at >= '{{ data_interval_start }}' AND at < '{{ data_interval_end }}'",
    "sql/stock.sql": "DELETE FROM orders;\nDELETE FROM orders WHERE (day = 1; -- <- RL301\n",
    "suites/good.json": f'{{"expectations": [{NOT_NULL}]}}',
    "suites/broken.json": f'{{"expectations": [\n{NOT_NULL}\n] "<- RL302"}}',
    "suites/unknown.json": f'{{"expectations": [\n{NOT_NULL},\n{{"type": "expect_luck"}}], "name": "<- RL303"}}',
}
CONNECTIONS = {"duck": "duckdb:///x", "pg": "postgres://127.0.0.1/x", "snow": '{"conn_type": "snowflake"}'}
CONNECTIONS |= {"my": "mysql://127.0.0.1/x", "lake": '{"conn_type": "delta"}'}


def marks(text):
    found = re.finditer(r"<([-~]) (RL\d+)", text)
    return {(text.count("\n", 0, m.start()) + 1, m[2], "error" if m[1] == "-" else "warning") for m in found}


def dag(body, args=""):
    return f"{HEAD}with DAG('NAME', {args}) as dag:\n{indent(dedent(body).strip(), '    ')}\n"


def saga(body, after="", args="", group=""):
    inside = indent(dedent(body).strip(), "    ")
    return dag(f"with SagaTaskGroup('s', owner='dana', {group}) as saga:\n{inside}\n{dedent(after).strip()}", args)


def change(sql, more="", mark="", args="", conn_id="db"):
    return saga(
        f"Change(task_id='a', conn_id={conn_id!r}, checks=[CHECK], {more}\n  sql={sql!r},  {mark}\n)", args=args
    )


def fenced(sql, mark="", where="day = '{{ ds }}'"):
    return change(sql, f"writes=[Slice('raw.orders', {where!r})],", mark)


def backfill(select, mark="", where="DAY"):
    return saga(
        f"BackfillOperator(task_id='a', table='t', where={where}, mode='replace', **STEP,\n select={select!r}) {mark}"
    )


def typed(param, mark="", use="'{{ params.p }}'"):
    return change(f"DELETE FROM orders WHERE note = {use}", mark=mark, args=f"params={{'p': {param}}}")


def scheduled(schedule, mark="", sql="BETWEEN"):
    return saga(
        f"Change(task_id='a', sql={sql}, **STEP) {mark}", args=f"schedule={schedule}, start_date=datetime(2024, 1, 1)"
    )


def checked(check, mark=""):
    return saga(f"Change(task_id='a', conn_id='db', sql=FIX,\n  checks=[{check}]) {mark}")


def after(line):
    return saga("a = Change(task_id='a', sql=FIX, **STEP)", line)


def protected(more, mark="", group="", conn_id="db"):
    task = "BashOperator(task_id='a', bash_command='load')"
    return saga(f"saga.protect({task}, {conn_id!r}, [Slice('t')], [CHECK], {more}) {mark}", group=group)


A = "a = Change(task_id='a', sql=FIX, **STEP)"
MAIL = "mail = saga.irreversible(BashOperator(task_id='mail', bash_command='send'), 'it is read')"
GROUP = "with SagaTaskGroup('s', {}):  {}\n    Change(task_id='a', sql=FIX, **STEP)"
BY_PARAM = "Change.partial(task_id='a', sql='DELETE FROM {{ params.t }} WHERE id = 1', **STEP)"
STRAY = "# <- RL304"
TEXT = "# <- RL305"

BAD = {
    "import_missing_module": dag("import no_such_module  # <- RL101"),
    "import_syntax": dag("x = = 1  # <- RL101"),
    "import_exits": dag("raise SystemExit(3)  # <- RL101"),
    "import_kills": "# airflow dag <- RL101\nimport os\nos._exit(7)\n",
    "import_needs_a_variable": dag("Variable.get('region')  # <~ RL101"),
    "import_bad_schedule": dag("pass", "schedule='61 * * * *'").replace("as dag:", "as dag:  # <- RL101"),
    "owner_left_out": dag(GROUP.format("", "# <- RL102")),
    "owner_blank": dag(GROUP.format("owner=' '", "# <- RL102")),
    "domain": dag(GROUP.format("owner='dana', domain='sales'", "# <- RL103")),
    "owner_unknown": dag(GROUP.format("owner='dona', notify=[print]", "# <- RL104")),
    "route": dag(GROUP.format("owner='lee'", "# <- RL105")),
    "undo_none": saga(f"{A}\nBashOperator(task_id='b', bash_command='rm x')  # <- RL201"),
    "undo_step_outside": dag(f"{A}  # <- RL201"),
    "undo_not_for_this_sql": change("COPY orders TO '/tmp/x.csv'", mark="# <- RL201", conn_id="pg"),
    "undo_not_for_a_role": saga("MigrationOperator(task_id='a', sql='CREATE ROLE r', **STEP)  # <- RL201"),
    "undo_not_on_this_engine": saga("Change(task_id='a', conn_id='my', sql=FIX, checks=[CHECK])  # <- RL201"),
    "undo_read_only_writes": saga("saga.read_only(Stock(task_id='a', conn_id='db', sql=FIX))  # <- RL201"),
    "undo_added_late": after("BashOperator(task_id='b', bash_command='x', task_group=saga)  # <- RL201"),
    "check_none": saga("Change(task_id='a', conn_id='db', sql=FIX)  # <- RL202"),
    "check_none_on_stock": saga("Stock(task_id='a', conn_id='db', sql=FIX)  # <- RL202"),
    "check_none_on_python": saga("saga.step(undo=noop)(noop)()  # <- RL202"),
    "check_only_warns": saga(
        "Change(task_id='a', conn_id='db', sql=FIX, checks=[SqlCheck('SELECT 1', severity='warning')])  # <- RL202"
    ),
    "check_suite_only_warns": saga(
        f"Change(task_id='a', conn_id='db', sql=FIX,  # <- RL202\n  checks=[Expectations([{NOT_NULL} | WARNS])])"
    ).replace("WARNS", "{'severity': 'warning'}"),
    "expectation_beside_a_variable": checked(
        "Expectations([{'type': 'expect_luck'}], table='{{ var.value.t }}')", "# <- RL303"
    ),
    "interval_included": scheduled("None", "# <- RL404", "'sql/outer.sql'"),
    "check_of_another_table": saga(
        f"b = Change(task_id='b', conn_id='db', sql='DELETE FROM t')  # <- RL202\n{A}\nb >> a"
    ),
    "irreversible_first": saga(f"{A}\n{MAIL}  # <- RL203\nmail >> a"),
    "irreversible_beside": saga(f"{A}\n{MAIL}  # <- RL203"),
    "irreversible_accepted": saga(
        f"{A}\nMigrationOperator(task_id='m', sql='CREATE ROLE r', accept='CREATE ROLE r',  # <- RL203\n"
        "  accepted_by='dana', **STEP) >> a"
    ),
    "outside_update": dag("Stock(task_id='a', conn_id='db', sql=FIX)  # <~ RL204"),
    "outside_file": dag("Stock(task_id='a', conn_id='db', sql='sql/good.sql')  # <~ RL204"),
    "outside_in_a_cte": dag(
        "Stock(task_id='a', conn_id='db', sql='WITH d AS (DELETE FROM t RETURNING 1) SELECT 1 FROM d')  # <~ RL204"
    ),
    "outside_mysql": dag("Stock(task_id='a', conn_id='my', sql='REPLACE INTO `t` VALUES (1)')  # <~ RL204"),
    "outside_mapped": dag("Stock.partial(task_id='a', conn_id='db').expand(sql=['SELECT 1', FIX])  # <~ RL204"),
    "outside_block": dag("Stock(task_id='a', conn_id='db', sql='IF x THEN DELETE d.t WHERE y; END IF')  # <~ RL204"),
    "outside_unrendered": dag("Stock(task_id='a', conn_id='db', sql='DELETE FROM {{ gone }}')  # <~ RL204"),
    "outside_past_a_temporary": dag(
        "Stock(task_id='a', conn_id='db', sql='CREATE TEMP TABLE t (a int); DELETE FROM t.u')  # <~ RL204"
    ),
    "outside_transfer": dag(
        "from airflow.providers.common.sql.operators.generic_transfer import GenericTransfer as Move\n"
        "Move(task_id='a', sql='SELECT 1', destination_table='t',  # <~ RL204\n"
        "  source_conn_id='a', destination_conn_id='b')"
    ),
    "sql_beside_a_variable": change(
        "DELET FROM {{ var.value.schema }}.t WHERE a = '{{ var.value.a }}'", mark="# <- RL301"
    ),
    "sql_check_operator": saga("SQLCheckOperator(task_id='c', conn_id='db', sql='SELECT count(*')  # <- RL301"),
    "sql_line_on_a_warehouse": saga(
        "Change(task_id='a', conn_id='snow', checks=[CHECK], sql='''\n"
        "UPDATE t SET a = v:x.y\nWHERE b = = 1 -- <- RL301\n''')"
    ),
    "sql_verb": change("UPDAT orders SET amount = 0", mark="# <- RL301"),
    "sql_keyword": change("UPDATE orders SET amount = 0 WHER id = 1", mark="# <- RL301"),
    "sql_duckdb": change("INSERT INTO t SELECT a,, b FROM u", mark="# <- RL301", conn_id="duck"),
    "sql_third_line": saga("Change(task_id='a', **STEP, sql='''\nUPDATE t\nSET a = (1 -- <- RL301\n''')"),
    "sql_file": change("sql/broken.sql"),
    "sql_file_of_stock": saga("Stock(task_id='a', conn_id='db', sql='sql/stock.sql')", group="checks=[CHECK]"),
    "sql_select": backfill("SELECT * FORM landing", "# <- RL301"),
    "sql_slice": saga("Change(task_id='a', sql=FIX, **STEP,\n  writes=[Slice('orders', 'day = ')])  # <- RL301"),
    "sql_undo": saga(
        "MigrationOperator(task_id='a', sql='ALTER TABLE t ADD c int', **STEP,\n"
        "  undo_sql='ALTER TABLE t DROP (') # <- RL301"
    ),
    "sql_check": checked("SqlCheck('SELECT * FORM {slice}')", "# <- RL301"),
    "sql_mapped": saga("Change.partial(task_id='a', **STEP).expand(sql=[FIX, 'DELETE t FROM'])  # <- RL301"),
    "suite_json": checked("Expectations('suites/broken.json')"),
    "suite_missing": checked("Expectations('suites/gone.json')", "# <- RL302"),
    "suite_of_the_group": dag(GROUP.format("owner='dana', checks=[Expectations([])]", "# <- RL302")),
    "expectation_in_a_file": checked("Expectations('suites/unknown.json')"),
    "expectation_inline": checked("Expectations([{'type': 'expect_column_to_exists'}])", "# <- RL303"),
    "slice_other_table": fenced("DELETE FROM raw.totals WHERE day = '{{ ds }}'", STRAY),
    "slice_other_schema": fenced("DELETE FROM mart.orders WHERE day = '{{ ds }}'", STRAY),
    "slice_beside_a_variable": fenced("DELETE FROM raw.totals WHERE a = '{{ var.value.a }}'", STRAY),
    "slice_no_where": fenced("UPDATE raw.orders SET amount = 0", STRAY),
    "slice_truncate": fenced("TRUNCATE raw.orders", STRAY),
    "slice_other_day": fenced("DELETE FROM raw.orders o WHERE o.day = '{{ macros.ds_add(ds, -1) }}' AND id = 1", STRAY),
    "slice_wider": fenced("DELETE FROM raw.orders WHERE day >= DATE '{{ ds }}'", STRAY),
    "slice_moved_out": fenced("UPDATE raw.orders SET day = '2020-01-01' WHERE day = '{{ ds }}'", STRAY),
    "slice_inserted": fenced("INSERT INTO raw.orders (id, day) VALUES (1, '{{ ds }}'), (2, '2020-01-01')", STRAY),
    "slice_bound": saga(
        "Change(task_id='a', writes=[Slice('t', 'n = :n', parameters={'n': 1})], parameters={'n': 2}, **STEP,\n"
        f"  sql='DELETE FROM t WHERE n = :n')  {STRAY}"
    ),
    "slice_backfill": backfill("SELECT * FROM landing WHERE day >= '{{ ds }}'", STRAY),
    "param_plain": typed("'pending'", TEXT),
    "param_string": typed("Param(type='string', maxLength=8)", TEXT),
    "param_loose_pattern": typed("Param('a1', pattern='[0-9]+')", TEXT),
    "param_list": typed("Param(['a'], type='array')", TEXT, "'{{ params.p | join(\",\") }}'"),
    "param_upper": typed("'x'", TEXT, "'{{ params[\"p\"] | upper }}'"),
    "param_behind_a_flag": typed("'x', 'on': False", TEXT, "'{% if params.on %}{{ params.p }}{% endif %}'"),
    "param_conf": typed("1", TEXT, '\'{{ dag_run.conf.get("who", "me") }}\''),
    "param_in_a_loop": typed("'x'", TEXT, "'{% for name, value in params.items() %}{{ value }}{% endfor %}'"),
    "param_of_the_dag": saga(f"Change(task_id='a', sql=dag.param('sql', FIX), **STEP)  {TEXT}"),
    "template_only_when_deployed": change("x.sql", mark="# <~ RL306", args="template_searchpath='/no/such/include'"),
    "param_bare_number": typed("5", "# <~ RL305", "{{ params.p }}"),
    "template_typo": change("DELETE FROM t WHERE day = '{{ dss }}'", mark="# <- RL306"),
    "template_no_file": change("sql/gone.sql", mark="# <- RL306"),
    "template_no_value": change("DELETE FROM t WHERE a = :a AND b = :b", "parameters={'a': 1},", "# <- RL306"),
    "edge_from_an_undo": after("p = Empty(task_id='p')\ndag.get_task('s.undo_a') >> p  # <- RL401"),
    "edge_out_and_back": saga(
        f"{A}\nb = Change(task_id='b', sql=FIX, **STEP)", "p = Empty(task_id='p')\na >> p\np >> b  # <- RL401"
    ),
    "edge_from_begin": after("saga.begin >> Empty(task_id='p')  # <- RL401"),
    "edge_past_a_teardown": after("saga >> Empty(task_id='t').as_teardown() >> Empty(task_id='p')  # <- RL401"),
    "rule_all_done": after("saga >> Empty(task_id='p', trigger_rule='all_done')  # <- RL402"),
    "rule_of_the_next_saga": after(
        "with SagaTaskGroup('t', owner='dana') as t:\n"
        "    Change(task_id='b', sql=FIX, trigger_rule='all_done', **STEP)  # <- RL402\nsaga >> t"
    ),
    "rule_further_on": after(
        "saga >> Empty(task_id='p') >> Empty(task_id='q', trigger_rule='none_skipped')  # <- RL402"
    ),
    "rule_one_success": after(
        "[saga.commit, Empty(task_id='o')] >> Empty(task_id='p', trigger_rule='one_success') # <- RL402"
    ),
    "window": protected("", "# <- RL403"),
    "window_on_a_lake": protected("", "# <~ RL403", conn_id="lake"),
    "window_on_a_warehouse": saga("Change(task_id='a', conn_id='snow', sql='CALL fix()', checks=[CHECK])  # <- RL403"),
    "interval_trigger": scheduled("CronTriggerTimetable('@daily', timezone='UTC')", "# <- RL404"),
    "interval_manual": scheduled("None", "# <- RL404"),
    "interval_cron": scheduled("'@daily'", "# <~ RL404"),
    "interval_asset": scheduled("[Asset('x')]", "# <- RL404", "'sql/good.sql'"),
    "timeout": saga(A, args="dagrun_timeout=timedelta(hours=1)").replace("as dag:", "as dag:  # <- RL405"),
    "waiver_no_reason": saga(
        "Change(task_id='a', conn_id='db', sql=FIX)  # <- RL202 <- RL001 # rollback-lint: ignore[RL202]"
    ),
    "waiver_no_code": saga(f"{A}  # <- RL001 # rollback-lint: ignore all of it"),
    "waiver_of_another_code": saga(
        "Change(task_id='a', conn_id='db', sql=FIX)  # rollback-lint: ignore[RL301] it parses <- RL202 <~ RL002"
    ),
    "waiver_on_the_block": dag(
        "with SagaTaskGroup('s', owner='dana'):  # rollback-lint: ignore[RL202] not for the body <~ RL002\n"
        "    Change(task_id='a', conn_id='db', sql=FIX)  # <- RL202"
    ),
    "waiver_of_no_undo": saga(
        "BashOperator(task_id='b', bash_command='x')  # rollback-lint: ignore[RL201] no <- RL201"
    ),
}

NEAR = {
    "import_prints": saga(f"print('noise')\n{A}"),
    "import_variable_with_default": saga(f"Variable.get('region', default='eu')\n{A}"),
    "owner_and_domain_in_another_case": dag(GROUP.format("owner='Dana', domain='FINANCE'", "")),
    "route_of_its_own": dag(GROUP.format("owner='lee', notify=[print]", "")),
    "undo_read_only": saga("saga.read_only(Stock(task_id='a', conn_id='db', sql='SELECT 1 FROM t FOR UPDATE'))"),
    "undo_added_late": after("Change(task_id='b', sql=FIX, task_group=saga, **STEP)"),
    "check_on_the_group": saga("Change(task_id='a', conn_id='db', sql=FIX)", group="checks=[CHECK]"),
    "check_operator": saga(
        "Stock(task_id='a', conn_id='db', sql=FIX) >> SQLCheckOperator(task_id='c', sql='SELECT 1')"
    ),
    "check_of_a_later_step": saga(
        f"{A}\nMigrationOperator(task_id='m', conn_id='db', sql='ALTER TABLE orders ADD c int;'"
        " 'UPDATE orders SET c = 1') >> a"
    ),
    "check_not_for_a_query": saga("Stock(task_id='a', conn_id='db', sql='SELECT count(*) FROM orders')"),
    "irreversible_last": saga(f"{A}\n{MAIL}\na >> mail >> saga.irreversible(task(noop)(), 'that too')"),
    "irreversible_on_another_arm": saga(f"{A}\n{MAIL}\ntask.branch(noop)() >> [a, mail]"),
    "outside_query": dag(
        "Stock(task_id='a', conn_id='db', sql=\"SELECT replace(a, 'DELETE FROM t', '') FROM t -- UPDATE\")"
    ),
    "outside_scratch": dag(
        "Stock(task_id='a', conn_id='db', sql='CREATE TEMP TABLE t (a int); INSERT INTO t SELECT 1; DROP TABLE t')"
    ),
    "outside_export": dag("Stock(task_id='a', conn_id='duck', sql='LOAD httpfs; COPY (FROM t) TO STDOUT')"),
    "sql_check_on_another_engine": saga(
        "SQLCheckOperator(task_id='c', conn_id='my', sql='SELECT a SOUNDS LIKE b FROM t PROCEDURE ANALYSE()')"
    ),
    "sql_with_a_number_to_come": change("DELETE FROM t WHERE a > 0.{{ var.value.n }}", conn_id="duck"),
    "param_of_the_dag_bound": change("DELETE FROM t WHERE a = :a", "parameters={'a': dag.param('a', 'x')},"),
    "param_mapped": saga(f"{BY_PARAM}.expand(params=[{{'t': 'a'}}, {{'t': 'b'}}])"),
    "param_mapped_over_a_result": saga(f"{BY_PARAM}.expand(params=saga.read_only(task(noop)()))"),
    "edge_beside_a_teardown": after("p = Empty(task_id='p')\nsaga >> Empty(task_id='t').as_teardown() >> p\nsaga >> p"),
    "outside_temporary": dag("Stock(task_id='a', conn_id='db', sql='SET x = 1; CREATE TEMP TABLE t AS SELECT 1')"),
    "sql_file": change("sql/good.sql"),
    "sql_postgres": change(
        "WITH m AS (DELETE FROM t WHERE j @> '{}' RETURNING *) INSERT INTO u SELECT * FROM m ON CONFLICT DO NOTHING;"
        " DO $$ BEGIN UPDATE t SET a = 1; END $$;",
        conn_id="pg",
    ),
    "sql_duckdb": change("INSERT OR REPLACE INTO t BY NAME FROM u SELECT * EXCLUDE (b), [x FOR x IN l] AS c"),
    "sql_snowflake": change(
        "UPDATE t SET a = v:x.y::string FROM (SELECT * FROM u QUALIFY rank() OVER (ORDER BY b) = 1)"
    ),
    "sql_bigquery": change("DELETE `my-project.raw.t` WHERE d < DATE_SUB(CURRENT_DATE(), INTERVAL 1 DAY)"),
    "sql_from_a_result": saga("Change(task_id='a', sql=saga.read_only(task(noop)()), **STEP)"),
    "sql_mapped_over_a_result": saga("Change.partial(task_id='a', **STEP).expand(sql=saga.read_only(task(noop)()))"),
    "sql_with_a_variable": fenced(
        "DELETE FROM {{ var.value.schema }}.orders {{ ti.xcom_pull('x') }} WHERE {{ conn.a.b }}"
    ),
    "suite_file": checked("Expectations('suites/good.json')"),
    "suite_that_can_be_read_once": checked(f"Expectations([{NOT_NULL}].pop)"),
    "expectation_inline": checked("Expectations([{'type': 'expect_column_to_exist', 'kwargs': {'column': 'id'}}])"),
    "slice_narrower": fenced("UPDATE ORDERS SET amount = 0 WHERE day = CAST('{{ ds }}' AS date) AND status = 'x'"),
    "slice_by_key": fenced("DELETE FROM raw.orders WHERE id = 5"),
    "slice_by_join": fenced("UPDATE raw.orders SET amount = f.amount FROM fixes f WHERE f.day = '2020-01-01'"),
    "slice_in_other_words": fenced("DELETE FROM raw.orders WHERE n > 0 AND n < 10", where="n BETWEEN 1 AND 9"),
    "slice_to_the_days_end": fenced("DELETE FROM raw.orders WHERE day BETWEEN '{{ ds }}' AND '{{ ds }} 23:59:59'"),
    "slice_whole_table": fenced("TRUNCATE raw.orders", where="1 = 1"),
    "slice_inserted": fenced("INSERT INTO raw.orders (id, day) VALUES (1, '{{ ds }}'), (2, current_date)"),
    "slice_backfill_of_all": backfill("SELECT * FROM landing"),
    "slice_backfill_shifted": backfill("SELECT id, day + 1 AS day FROM landing WHERE day = '2024-02-29'"),
    "slice_backfill_replaced": backfill("SELECT * REPLACE (day + 1 AS day) FROM landing WHERE day = '2024-02-29'"),
    "param_bound": change(
        "DELETE FROM t WHERE a = :p", "parameters={'p': '{{ params.p }}'},", args="params={'p': 'x'}"
    ),
    "param_enum": typed("Param('a', enum=['a', 'b'])"),
    "param_integer": typed("Param(1, type='integer')"),
    "param_date": typed("Param('2024-01-01', type='string', format='date')"),
    "param_pattern": typed("Param('a1', type='string', pattern='^[a-z0-9]+$')"),
    "param_made_a_number": typed("'7'", use="{{ params.p | int }}"),
    "param_only_tested": typed("'x'", use='\'{{ "a" if params.p == "x" else "b" }}\''),
    "template_macro": change(
        "DELETE FROM t WHERE a = {{ f() }}", args="user_defined_macros={'f': lambda: Variable.get('a')}"
    ),
    "edge_from_a_step": after("a >> Empty(task_id='p')"),
    "edge_from_a_check": saga(
        f"{A}\nc = SQLCheckOperator(task_id='c', conn_id='db', sql='SELECT 1')\na >> c", "c >> Empty(task_id='p')"
    ),
    "rule_none_failed": after("saga >> Empty(task_id='p', trigger_rule='none_failed')"),
    "rule_for_an_alert": after("saga >> Empty(task_id='p', trigger_rule='one_failed')"),
    "rule_teardown": after("saga >> Empty(task_id='p').as_teardown()"),
    "rule_one_success": after("saga >> Empty(task_id='p', trigger_rule='one_success')"),
    "window_sole_writer": protected("sole_writer=True"),
    "window_triggers": protected("triggers=True"),
    "window_meant_to_be_held": protected("", group="on_failure='escalate'"),
    "interval_timetable": scheduled("CronDataIntervalTimetable('@daily', 'UTC')"),
    "interval_given": scheduled("CronTriggerTimetable('@daily', timezone='UTC', interval=timedelta(days=1))"),
    "interval_not_used": scheduled("'@daily'", sql="'sql/good.sql'"),
    "timeout_with_no_saga": dag("Empty(task_id='a')", "dagrun_timeout=timedelta(hours=1)"),
    "waiver_above": saga("# rollback-lint: ignore[RL202] a scratch table\nChange(task_id='a', conn_id='db', sql=FIX)"),
    "waiver_within": saga(
        "Change(task_id='a', conn_id='db', writes=[Slice('t', DAY)],\n"
        "  sql='DELETE FROM t',  # Rollback-Lint: ignore[rl202, RL304] it holds one day\n)"
    ),
    "waiver_in_the_sql": fenced("-- rollback-lint: ignore[RL304] it holds one day\nDELETE FROM raw.orders"),
    "waiver_on_a_function": saga(
        "# rollback-lint: ignore[RL202] it only logs\n@saga.step(undo=noop)\ndef log(): ...\nx = 1\nlog()"
    ),
}
