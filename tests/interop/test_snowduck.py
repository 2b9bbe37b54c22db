"""The sandbox and `snowduck` agree on simple statements over the SQL API."""

import pytest
import requests


@pytest.mark.parametrize("name", ["sandbox", "snowduck"])
def test_a_table_is_made_filled_and_read(name, request):
    env = request.getfixturevalue(name).env
    url = f"http://{env['SNOWFLAKE_HOST']}:{env['SNOWFLAKE_PORT']}/api/v2/statements"

    def run(statement):
        reply = requests.post(
            url,
            json={"statement": statement, "warehouse": "COMPUTE_WH"},
            headers={"Authorization": f"Bearer {env['SNOWFLAKE_TOKEN']}"},
            timeout=60,
        )
        assert reply.status_code == 200, reply.text
        return reply.json()["data"]

    table = "agreement.raw.orders"
    run("CREATE DATABASE agreement")
    run("CREATE SCHEMA agreement.raw")
    run(f"CREATE TABLE {table} (id NUMBER, total NUMBER(10,2), name VARCHAR)")
    run(f"INSERT INTO {table} VALUES (1, 2.5, NULL)")
    assert run(f"SELECT * FROM {table}") == [["1", "2.50", None]]
