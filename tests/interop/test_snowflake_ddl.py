"""The Snowflake sink's own statements, run by `snowduck`.

No row is streamed, since `snowduck` does not read `endOffsetToken`.
"""

import json
import os
import subprocess
import urllib.request

import pytest


def sql(server, statement):
    env = server.env
    request = urllib.request.Request(
        f"http://{env['SNOWFLAKE_HOST']}:{env['SNOWFLAKE_PORT']}/api/v2/statements",
        json.dumps({"statement": statement}).encode(),
        {
            "Authorization": f"Bearer {env['SNOWFLAKE_TOKEN']}",
            "Content-Type": "application/json",
        },
    )
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with direct.open(request, timeout=60) as answer:
        return json.load(answer)["data"]


@pytest.mark.parametrize(
    ("table", "options", "rows", "columns"),
    [
        ("EVOLVING", [], "", ["KAFKAMETADATA"]),
        (
            "DECLARED",
            ["--schema=id:STRING, amount:NUMERIC, at:TIMESTAMP", "--new-fields=reject"],
            '{"other":1}\n',
            ["ID", "AMOUNT", "AT"],
        ),
    ],
)
def test_a_missing_table_is_created(
    tidemill, snowduck, tmp_path, table, options, rows, columns
):
    sql(snowduck, "CREATE DATABASE IF NOT EXISTS SINK_DDL")
    sql(snowduck, "CREATE SCHEMA IF NOT EXISTS SINK_DDL.RAW")
    (tmp_path / "in.jsonl").write_text(rows)
    load = ["load", "--from", "in.jsonl", "--to", f"snowflake:SINK_DDL.RAW.{table}"]
    subprocess.run(
        [tidemill, *load, "--max-dead-letters=1", *options],
        cwd=tmp_path,
        env={**os.environ, **snowduck.env, "SNOWFLAKE_HOME": str(tmp_path)},
        check=True,
        timeout=60,
    )
    described = sql(snowduck, f"DESCRIBE TABLE SINK_DDL.RAW.{table}")
    assert [row[0] for row in described] == columns
