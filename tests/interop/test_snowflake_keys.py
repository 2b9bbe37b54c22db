"""The Snowflake sink signs in with a key pair in each form that OpenSSL writes."""

import json
import os
import subprocess

FORMS = {
    "aes": "pkcs8 -topk8 -in plain -v2 aes256 -passout pass:sesame",
    "des": "pkcs8 -topk8 -in plain -v2 des3 -passout pass:sesame",
    "pkcs1": "pkey -in plain -traditional",
}


def test_each_form_of_key_signs_in(tidemill, sandbox, tmp_path):
    def openssl(arguments):
        """Gives the base64 text without its header and footer."""
        text = subprocess.check_output(
            ["openssl", *arguments.split()], cwd=tmp_path, text=True
        )
        return "".join(line for line in text.splitlines() if not line.startswith("-"))

    def sql(statement):
        return subprocess.check_output(
            [tidemill, "sandbox", "sql", "--dir", sandbox.dir, "snowflake", statement]
        )

    def load(key, passphrase="sesame", role="loader"):
        where = {
            name: sandbox.env[name]
            for name in (
                "SNOWFLAKE_ACCOUNT",
                "SNOWFLAKE_HOST",
                "SNOWFLAKE_PORT",
                "SNOWFLAKE_PROTOCOL",
                "SNOWFLAKE_WAREHOUSE",
            )
        }
        env = {
            "PATH": os.environ["PATH"],
            "SNOWFLAKE_HOME": str(tmp_path),
            "PRIVATE_KEY_PASSPHRASE": passphrase,
            **where,
        }
        command = [
            tidemill,
            "load",
            "--from",
            "row.jsonl",
            "--to",
            "snowflake:SANDBOX.PUBLIC.KEYS",
            "--fresh",
        ]
        command += [
            "--snowflake-user",
            "robot",
            "--snowflake-role",
            role,
            "--snowflake-private-key-file",
            key,
        ]
        return subprocess.run(
            command, cwd=tmp_path, env=env, capture_output=True, text=True, check=False
        )

    (tmp_path / "row.jsonl").write_text('{"id": 1}\n')
    openssl("genpkey -algorithm RSA -pkeyopt rsa_keygen_bits:2048 -out plain")
    for name, arguments in FORMS.items():
        openssl(f"{arguments} -out {name}")
    (tmp_path / "bare").write_text(openssl("pkey -in plain"))
    sql("CREATE ROLE loader")
    sql(
        f"CREATE USER robot TYPE = SERVICE RSA_PUBLIC_KEY = '{openssl('pkey -in plain -pubout')}'"
    )
    sql("GRANT ROLE loader TO USER robot")

    for key in ["plain", "bare", *FORMS]:
        loaded = load(key)
        assert loaded.returncode == 0, loaded.stderr
    assert json.loads(sql("SELECT COUNT(*) AS n FROM SANDBOX.PUBLIC.KEYS")) == {"N": 5}
    assert "passphrase does not decrypt" in load("aes", passphrase="wrong").stderr
    assert "not granted" in load("plain", role="sysadmin").stderr
