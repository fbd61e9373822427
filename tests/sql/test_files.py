import pytest

from airflow_rollback_provider.core.errors import Code, RollbackError
from airflow_rollback_provider.sql.files import read_text
from airflow_rollback_provider.sql.limits import MAX_FILE_BYTES

TEXT = "-- Zoë\nDELETE FROM t WHERE a = '東\n京';\n"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"])
def test_files_as_people_save_them(tmp_path, encoding):
    for mark in ["", "\ufeff"]:
        for line_end in ["\n", "\r\n", "\r"]:
            (tmp_path / "a.sql").write_bytes((mark + TEXT.replace("\n", line_end)).encode(encoding))
            assert read_text(tmp_path / "a.sql") == TEXT


@pytest.mark.parametrize(
    ("name", "code", "says"),
    [
        ("missing", Code.BAD_FILE, "No such file"),
        (".", Code.BAD_FILE, "directory"),
        ("latin", Code.BAD_FILE, "line 2"),
        ("binary", Code.BAD_FILE, "NUL"),
        ("huge", Code.PAST_LIMIT, "limit"),
    ],
)
def test_bad_files(tmp_path, name, code, says):
    (tmp_path / "latin").write_bytes("--\n-- Zoë\n".encode("cp1252"))
    (tmp_path / "binary").write_bytes(b"PAR1\0\0")
    (tmp_path / "huge").write_bytes(b" " * (MAX_FILE_BYTES + 1))
    with pytest.raises(RollbackError) as caught:
        read_text(tmp_path / name)
    assert (caught.value.code, says in caught.value.message) == (code, True)
