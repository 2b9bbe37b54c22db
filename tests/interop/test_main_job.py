"""Pub/Sub to BigQuery against Google's emulator and `local-bigquery`, and against the sandbox."""

import json
import os
import subprocess
import uuid
from pathlib import Path

import pytest
from google.auth.credentials import AnonymousCredentials
from google.cloud import bigquery, pubsub_v1

PROJECT = "my-project"
FIRST = {"id": "tx-1001", "monto": 150.5, "timestamp": "2023-10-25T12:00:00Z"}


class Cloud:
    """Google's clients and Tidemill's programs, all pointed at the same servers."""

    def __init__(self, env, folder, monkeypatch):
        for name, value in env.items():
            monkeypatch.setenv(name, value)
        self.folder = folder
        self.publisher = pubsub_v1.PublisherClient(credentials=AnonymousCredentials())
        self.subscriber = pubsub_v1.SubscriberClient(credentials=AnonymousCredentials())
        self.warehouse = bigquery.Client(
            PROJECT,
            AnonymousCredentials(),
            client_options={"api_endpoint": env["BIGQUERY_EMULATOR_HOST"]},
        )

    def topic(self, name, subscription=None):
        topic = f"projects/{PROJECT}/topics/{name}"
        self.publisher.create_topic(name=topic)
        if subscription:
            self.subscriber.create_subscription(
                name=f"projects/{PROJECT}/subscriptions/{subscription}", topic=topic
            )
        return topic

    def publish(self, topic, records):
        payloads = [
            r if isinstance(r, bytes) else json.dumps(r).encode() for r in records
        ]
        for sent in [self.publisher.publish(topic, data) for data in payloads]:
            sent.result(60)

    def run(self, *command):
        """Runs a job over what its source holds, and gives its ledger."""
        options = ["--until-end", "--workers", "2", "--report", "report.json"]
        subprocess.run(
            [*command, *options], cwd=self.folder, env=os.environ, check=True
        )
        return json.loads((self.folder / "report.json").read_text())

    def rows(self, table):
        query = f"SELECT * FROM `{PROJECT}.{table}` ORDER BY id"
        return [dict(row) for row in self.warehouse.query(query).result()]


@pytest.fixture(
    params=[["pubsub_emulator", "local_bigquery"], ["sandbox"]],
    ids=["independent", "sandbox"],
)
def cloud(request, tmp_path, monkeypatch):
    servers = [request.getfixturevalue(name) for name in request.param]
    env = {name: value for server in servers for name, value in server.env.items()}
    return Cloud(env, tmp_path, monkeypatch)


def transactions(numbers):
    return [{**FIRST, "id": f"tx-{n}", "monto": n % 5 - 0.5} for n in numbers]


def test_the_example_program_loads_and_resumes(cloud, tidemill):
    program = Path(tidemill).parent / "examples/transactions"
    topic = cloud.topic("transacciones", "transacciones-sub")
    first, second = transactions(range(2000, 3000)), transactions(range(3000, 3500))

    cloud.publish(topic, [FIRST, b'{"id": "tx-1002", "monto": ', *first])
    cloud.run(program)
    cloud.publish(topic, second)
    ledger = cloud.run(program)

    positive = [row for row in [FIRST, *first, *second] if row["monto"] > 0]
    assert cloud.rows("dataset_streaming.transacciones") == positive
    assert (ledger["written"], ledger["filtered"], ledger["dead_letters"]) == (
        1201,
        300,
        1,
    )
    assert ledger["read"] - ledger["duplicates"] == 1502


def test_load_reads_a_topic_and_infers_a_growing_table(cloud, tidemill):
    name = f"t{uuid.uuid4().hex[:10]}"
    topic = cloud.topic(name)
    load = [
        tidemill,
        "load",
        "--from",
        f"pubsub:{topic}",
        "--to",
        f"bigquery:{PROJECT}:{name}.orders",
    ]
    load += ["--where", "monto > 0"]

    assert cloud.run(*load)["read"] == 0
    cloud.publish(topic, [FIRST, {**FIRST, "id": "tx-1002", "monto": -1}])
    cloud.run(*load)
    cloud.publish(
        topic,
        [{"id": "tx-1003", "monto": 2.5, "tags": ["a", "b"], "shop": {"city": "León"}}],
    )
    ledger = cloud.run(*load)

    first, third = cloud.rows(f"{name}.orders")
    assert (first["id"], float(first["monto"]), first["shop"]) == (
        "tx-1001",
        150.5,
        None,
    )
    assert (third["tags"], third["shop"]) == (["a", "b"], {"city": "León"})
    assert (ledger["written"], ledger["filtered"], ledger["dead_letters"]) == (2, 1, 0)
