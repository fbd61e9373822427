import time

import pytest

from airflow_rollback_provider.sql import mask


@pytest.mark.parametrize(
    "template",
    [
        "could not reach postgresql://dana:{}@db:5432/x",
        "postgresql://dana:p@s/s'{}@db/x",
        "postgresql://db/x?sslmode=require&password={}&a=b",
        "dblink('host=db password={} user=dana', 'SELECT 1')",
        "dblink('host=db password=''{}'' user=dana', 'SELECT 1')",
        "can't connect: host=db password = '{}' user=dana",
        "PGPASSWORD={} psql",
        "ALTER ROLE dana PASSWORD '{}'",
        "CREATE SECRET (TYPE s3, KEY_ID '{0}', SECRET '{0}', SESSION_TOKEN '{0}')",
        "SET s3_secret_access_key='{}'",
        "read_csv('https://b.example/f.csv?X-Amz-Credential={0}&X-Amz-Signature={0}&X-Amz-Security-Token={0}')",
        "az://c/f.csv?sv=1&sig={}",
        "AccountName=a;AccountKey={};",
        "f(api_key := '{0}', token => '{0}')",
        """{{"password": "{0}"}} {{'api_token': '{0}'}}""",
        "Authorization: Bearer {}",
    ],
)
def test_credentials_are_hidden(template):
    masked = mask(template.format("hunter2hunter2"))
    assert masked.replace("p@s/s'", "") == template.format("***").replace("p@s/s'", "")
    assert mask(masked) == masked


@pytest.mark.parametrize(
    "sql",
    [
        "UPDATE t SET token=s.token, password = other, secret=NULL FROM s WHERE key = 'a' AND order_key='b'",
        "SELECT 'token=' || id || 'x', 'top secret ', 'b' FROM tokens WHERE kind IN ('secret', 'password')",
        "SELECT 'http://a.example:80/x@y', 'http://a.example:80','dana@b.example', 'bearer instrument'",
        "UPDATE t SET token_count=3, token=md5(a), password=%(p)s",
    ],
)
def test_ordinary_sql_is_left_alone(sql):
    assert mask(sql) == sql


@pytest.mark.parametrize("piece", ["://a:", "a", " ", "token ", "token='", "token=''a", "token=$$", 'token="', "( "])
def test_time_is_linear(piece):
    text = "://a:b token " + piece * (100_000 // len(piece))
    started = time.process_time()
    mask(text)
    assert time.process_time() - started < 1
