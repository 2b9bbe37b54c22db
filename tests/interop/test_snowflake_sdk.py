"""Snowflake's own streaming SDK against the sandbox.

The SDK insists on https and knows of cloud storage, so a test runs this file again as a program in
a network namespace that has only loopback. There it starts a sandbox behind a TLS proxy.
"""

import datetime
import http.client
import http.server
import ipaddress
import json
import os
import ssl
import subprocess
import sys
import threading
from pathlib import Path

from conftest import LOOPBACK, serving_sandbox
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import rsa

ROWS = 1000
SET_UP = """
    CREATE USER loader TYPE = SERVICE RSA_PUBLIC_KEY = '{public_key}';
    CREATE TABLE orders (id NUMBER) ENABLE_SCHEMA_EVOLUTION = TRUE ERROR_LOGGING = TRUE;
    CREATE TABLE renamed (order_id VARCHAR);
    CREATE PIPE renaming AS COPY INTO renamed
        FROM (SELECT $1:id::STRING FROM TABLE(DATA_SOURCE(TYPE => 'STREAMING')))
"""


def test_the_sdk_loads_rows(tidemill, tmp_path):
    isolated = ["unshare", "--map-root-user", "--net", "--pid", "--kill-child"]
    isolated += ["--mount-proc", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]
    subprocess.run(
        [*isolated, sys.executable, __file__, tidemill, tmp_path],
        check=True,
        timeout=240,
    )
    assert json.loads((tmp_path / "seen.json").read_text()) == {
        "status": ["SUCCESS", "bad", ROWS, 1],
        "token on reopening": "bad",
        "token after a drop": None,
        "orders": [{"N": ROWS, "IDS": ROWS, "CITIES": 1, "TOTAL": ROWS * 1.5}],
        "rejected": [{"LINE": {"id": "no number"}}],
        "renamed": [{"ORDER_ID": "7"}],
    }


def load(tidemill, folder):
    """Streams rows with the SDK, and gives what it and the tables then say."""
    key = rsa.generate_private_key(public_exponent=65537, key_size=2048)
    private_key = key.private_bytes(
        serialization.Encoding.PEM,
        serialization.PrivateFormat.PKCS8,
        serialization.NoEncryption(),
    ).decode()
    public_key = key.public_key().public_bytes(
        serialization.Encoding.PEM, serialization.PublicFormat.SubjectPublicKeyInfo
    )
    (folder / "key.pem").write_text(private_key)
    (folder / "cert.pem").write_bytes(certificate(key))
    os.environ["SSL_CERT_FILE"] = str(folder / "cert.pem")
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(folder / "cert.pem", folder / "key.pem")

    # Imported only here, where it cannot reach a network.
    from snowflake.ingest.streaming import StreamingIngestClient

    with serving_sandbox(tidemill, folder) as sandbox:

        def sql(statement):
            command = [tidemill, "sandbox", "sql", "--dir", sandbox.dir, "snowflake"]
            lines = subprocess.check_output([*command, statement]).splitlines()
            return [json.loads(line) for line in lines]

        sql(SET_UP.format(public_key=public_key.decode()))
        port = start_proxy(tls, int(sandbox.env["SNOWFLAKE_PORT"]))

        def client(pipe):
            properties = {
                "account": sandbox.env["SNOWFLAKE_ACCOUNT"],
                "user": "loader",
                "private_key": private_key,
                "scheme": "https",
                "host": LOOPBACK,
                "port": port,
            }
            return StreamingIngestClient(
                "test", "SANDBOX", "PUBLIC", pipe, properties=properties
            )

        seen = {}
        with client("ORDERS-STREAMING") as orders:
            channel, _ = orders.open_channel("first")
            rows = [
                {"id": n, "total": 1.5, "address": {"city": "Málaga"}}
                for n in range(ROWS)
            ]
            channel.append_rows(rows, "0", str(ROWS - 1))
            channel.append_row({"id": "no number"}, "bad")
            channel.wait_for_commit(lambda token: token == "bad", 120)
            status = channel.get_channel_status()
            seen["status"] = [
                status.status_code,
                status.latest_committed_offset_token,
                status.rows_inserted_count,
                status.rows_error_count,
            ]
            channel.close()
            channel, status = orders.open_channel("first")
            seen["token on reopening"] = status.latest_committed_offset_token
            channel.close(drop=True)
            _, status = orders.open_channel("first")
            seen["token after a drop"] = status.latest_committed_offset_token
        with client("RENAMING") as renaming:
            channel, _ = renaming.open_channel("second")
            channel.append_row({"id": 7}, "0")
            channel.wait_for_commit(lambda token: token == "0", 120)

        seen["orders"] = sql(
            """SELECT COUNT(*) AS n, COUNT(DISTINCT id) AS ids, SUM(total) AS total,
                      COUNT(DISTINCT address:city::STRING) AS cities FROM orders"""
        )
        seen["rejected"] = sql(
            'SELECT PARSE_JSON(error_data:"$1"::STRING) AS line FROM ERROR_TABLE(orders)'
        )
        seen["renamed"] = sql("SELECT * FROM renamed")
        return seen


def certificate(key):
    """A self-signed certificate for the loopback address."""
    name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, LOOPBACK)])
    now, day = datetime.datetime.now(datetime.UTC), datetime.timedelta(days=1)
    address = x509.IPAddress(ipaddress.ip_address(LOOPBACK))
    return (
        x509.CertificateBuilder(
            name,
            name,
            key.public_key(),
            x509.random_serial_number(),
            now - day,
            now + day,
        )
        .add_extension(x509.SubjectAlternativeName([address]), critical=False)
        .sign(key, hashes.SHA256())
        .public_bytes(serialization.Encoding.PEM)
    )


def start_proxy(tls, account_port):
    """Puts TLS before the sandbox, and gives the port.

    The SDK uses one port for both hosts. So the proxy takes the port out of the answer that names
    the ingest host, puts it back into a token's scope, and sends the calls about pipes to it.
    """
    ingest_port = None

    class Forward(http.server.BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"

        def forward(self):
            nonlocal ingest_port
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            del self.headers["Content-Length"]
            if self.path.startswith("/oauth/token"):
                host = LOOPBACK.encode()
                body = body.replace(host, host + b":" + ingest_port)
            port = int(ingest_port) if "/pipes/" in self.path else account_port
            upstream = http.client.HTTPConnection(LOOPBACK, port)
            upstream.request(self.command, self.path, body, dict(self.headers))
            reply = upstream.getresponse()
            answer = reply.read()
            upstream.close()
            if self.path.startswith("/v2/streaming/hostname") and reply.status == 200:
                answer, ingest_port = answer.split(b":")
            self.send_response(reply.status)
            self.send_header("Content-Type", reply.getheader("Content-Type"))
            self.send_header("Content-Length", len(answer))
            self.end_headers()
            self.wfile.write(answer)

        do_GET = do_POST = do_PUT = do_DELETE = forward

    server = http.server.ThreadingHTTPServer((LOOPBACK, 0), Forward)
    server.socket = tls.wrap_socket(server.socket, server_side=True)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    return server.server_port


if __name__ == "__main__":
    folder = Path(sys.argv[2])
    (folder / "seen.json").write_text(json.dumps(load(sys.argv[1], folder)))
