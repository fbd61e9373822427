import pytest

from airflow_rollback_provider.core.errors import Code, RollbackError
from airflow_rollback_provider.sql import left_out, read_migration, read_migrations


def fill(folder, names):
    for name in names.split():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(name)
    return folder


@pytest.mark.parametrize(
    ("names", "order"),
    [
        ("10_c.sql 2_b.SQL 01_2fa.sql seed.sql README.md .3_x.sql", "01_2fa.sql 2_b.SQL 10_c.sql seed.sql"),
        ("step10.sql step9.sql", "step9.sql step10.sql"),
        (
            "R__a.sql V1_10__c.sql v1.2__b.sql V1__a.sql U1_2__other.sql afterMigrate.sql",
            "V1__a.sql v1.2__b.sql<U1_2__other.sql V1_10__c.sql R__a.sql",
        ),
        ("10_b.up.sql 9_a.UP.sql 9_a.Down.sql", "9_a.UP.sql<9_a.Down.sql 10_b.up.sql"),
        ("1_jobs.up.sql 1_job.down.sql 2_x.up.go 2_x.down.sql", "1_jobs.up.sql<1_job.down.sql"),
        ("10_b/up.sql 9_a/up.sql 9_a/down.sql old/x.sql", "9_a/up.sql<9_a/down.sql 10_b/up.sql"),
        (
            "1600000000_b.up.sql 1600000000_a.up.sql 1600000000_b.down.sql",
            "1600000000_a.up.sql 1600000000_b.up.sql<1600000000_b.down.sql",
        ),
    ],
)
def test_order_and_pairs(tmp_path, names, order):
    files = read_migrations(fill(tmp_path, names))
    assert ["<".join(filter(None, [file.sql, file.undo_sql])) for file in files] == order.split()
    assert all(file.name == file.sql for file in files)


@pytest.mark.parametrize(
    ("names", "says"),
    [
        ("README.md", "no .sql file"),
        ("1_a.sql 01_b.sql", "one version twice"),
        ("V1__a.sql V1.0__b.sql", "one version twice"),
        ("1_a.up.sql 1_b.up.sql", "one version twice"),
        ("1_a.up.sql 1_a.down.sql 1_b.down.sql", "two undos"),
        ("1_a.up.sql 2_b.down.sql", "no migration for 2_b.down.sql"),
        ("V1__a.sql U2__b.sql", "no migration for U2__b.sql"),
        ("V1__a.sql 2_b.sql", "mixes layouts"),
    ],
)
def test_a_folder_with_no_clear_order(tmp_path, names, says):
    with pytest.raises(RollbackError, match=says) as caught:
        read_migrations(fill(tmp_path, names))
    assert caught.value.code is Code.BAD_FILE


def test_one_file_finds_its_undo(tmp_path):
    fill(tmp_path, "1_a.up.sql 1_a.down.sql 2_b.up.sql V1__a.sql U1__a.sql 3_c/up.sql 3_c/down.sql")
    undos = {"1_a.up.sql": "1_a.down.sql", "2_b.up.sql": None, "V1__a.sql": "U1__a.sql", "3_c/up.sql": "3_c/down.sql"}
    assert {name: read_migrations(tmp_path / name)[0].undo_sql for name in undos} == undos
    with pytest.raises(RollbackError, match="Cannot read"):
        read_migrations(tmp_path / "9_z.up.sql")


@pytest.mark.parametrize("marks", [("migrate:up transaction:false", "migrate:down"), ("+goose Up", "+GOOSE down")])
def test_sections_keep_their_line_numbers(tmp_path, marks):
    file = tmp_path / "1_a.sql"
    file.write_bytes(f"-- {marks[0]}\r\nDROP VIEW é;\r\n-- {marks[1]}\r\nDROP VIEW b;".encode("utf-16"))
    (found,) = read_migrations(tmp_path)
    statements = [s for sql in (found.sql, found.undo_sql) for s in read_migration(sql, None, "postgres")]
    assert [(s.text, s.said.line) for s in statements] == [("DROP VIEW é", 2), ("DROP VIEW b", 4)]
    file.write_text(f"-- {marks[1]}\nDROP VIEW b")
    with pytest.raises(RollbackError, match="one up section"):
        read_migrations(file)


def test_left_out(tmp_path):
    fill(tmp_path, "1_a.up.sql 2_b.up.go 2_b.down.go 3_c/up.py V4__D.java 5_notes.md main.go beforeMigrate.sql")
    assert set(left_out(tmp_path)) == {"2_b.up.go", "3_c/up.py", "V4__D.java", "beforeMigrate.sql"}
    assert left_out(tmp_path / "1_a.up.sql") == []
