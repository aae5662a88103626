"""`A2A_DATABASE_URL` behaves as in psql, against a real server with TLS and a real PgBouncer."""

import os
import subprocess
from contextlib import ExitStack
from datetime import UTC, datetime, timedelta

import psycopg
import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.serialization import Encoding, load_pem_private_key

from harness import build_clean_env
from harness.stores import build_scram_verifier
from harness.system import find_program
from operations.certificates import CertificateAuthority
from operations.cluster import complete_file_task

from .hubs import create_serve_hub, retry_until_available, run_migrate, start_migrated_hub
from .postgres_servers import PostgresServer, find_postgres_program
from .server import Server

HBA_RULES = b"""
hostssl   all tls_only    127.0.0.1/32 scram-sha-256
hostnossl all plain_only  127.0.0.1/32 scram-sha-256
hostssl   all certificate 127.0.0.1/32 cert
host      all hub         127.0.0.1/32 scram-sha-256
"""
TLS, PLAINTEXT, REJECTED = "TLS", "plaintext", "rejected"
# The server's certificate names only `localhost`. Each value is the URL after `postgres://`, and the expected outcome.
URL_CASES = {
    "default": ("hub:{password}@127.0.0.1:{port}/postgres", TLS),
    "disable": ("hub:{password}@127.0.0.1:{port}/postgres?sslmode=disable", PLAINTEXT),
    "disable, TLS required": ("tls_only:{password}@127.0.0.1:{port}/postgres?sslmode=disable", REJECTED),
    "allow, TLS required": ("tls_only:{password}@127.0.0.1:{port}/postgres?sslmode=allow", TLS),
    "prefer, TLS forbidden": ("plain_only:{password}@127.0.0.1:{port}/postgres?sslmode=prefer", PLAINTEXT),
    "require": ("hub:{password}@127.0.0.1:{port}/postgres?sslmode=require&channel_binding=require", TLS),
    "require, TLS forbidden": ("plain_only:{password}@127.0.0.1:{port}/postgres?sslmode=require", REJECTED),
    "require with the CA": ("hub:{password}@127.0.0.1:{port}/postgres?sslmode=require&sslrootcert={ca}", TLS),
    "require with another CA": (
        "hub:{password}@127.0.0.1:{port}/postgres?sslmode=require&sslrootcert={other_ca}",
        REJECTED,
    ),
    "verify-ca, wrong host name": ("hub:{password}@127.0.0.1:{port}/postgres?sslmode=verify-ca&sslrootcert={ca}", TLS),
    "verify-ca with another CA": (
        "hub:{password}@localhost:{port}/postgres?sslmode=verify-ca&sslrootcert={other_ca}",
        REJECTED,
    ),
    "verify-full": ("hub:{password}@localhost:{port}/postgres?sslmode=verify-full&sslrootcert={ca}", TLS),
    "verify-full, wrong host name": (
        "hub:{password}@127.0.0.1:{port}/postgres?sslmode=verify-full&sslrootcert={ca}",
        REJECTED,
    ),
    "verify-full without a CA": ("hub:{password}@localhost:{port}/postgres?sslmode=verify-full", REJECTED),
    "client certificate": ("certificate@127.0.0.1:{port}/postgres?sslcert={certificate}&sslkey={key}", TLS),
    "no client certificate": ("certificate@127.0.0.1:{port}/postgres?sslmode=require", REJECTED),
    "parameters in the query": ("/postgres?host=127.0.0.1&port={port}&user=hub&password={password}", TLS),
}


@pytest.fixture(scope="module")
def authority():
    return CertificateAuthority()


@pytest.fixture(scope="module")
def postgres(stores, authority):
    server = PostgresServer(stores.directory, stores.password)
    server.initialize_data()
    key, certificate = authority.issue_certificate("localhost")
    files = {"server.key": key, "server.crt": certificate, "ca.crt": authority.pem, "pg_hba.conf": HBA_RULES}
    for name, content in files.items():
        server.write_file(server.data_directory / name, content)
    try:
        server.start("ssl=on", "ssl_ca_file=ca.crt", "log_connections=on")
        verifier = build_scram_verifier(stores.password)
        for user in ("tls_only", "plain_only", "certificate"):
            server.execute_sql(f"CREATE ROLE {user} LOGIN SUPERUSER PASSWORD '{verifier}'")
        result = run_migrate(server.build_url())
        assert result.returncode == 0, result.stderr
        yield server
    finally:
        server.close()


def write_private_files(directory, **contents):
    """Returns the path of each file by its name."""
    for name, content in contents.items():
        (directory / name).touch(0o600)
        (directory / name).write_bytes(content)
    return {name: directory / name for name in contents}


@pytest.fixture
def parameters(postgres, authority, tmp_path):
    """The values of the placeholders in a connection string."""
    key, certificate = authority.issue_certificate("certificate")
    other_ca = CertificateAuthority().pem
    paths = write_private_files(tmp_path, ca=authority.pem, other_ca=other_ca, key=key, certificate=certificate)
    return paths | {"password": postgres.password, "port": postgres.port}


@pytest.fixture
def get_outcome(postgres, tmp_path):
    """`get_outcome(connection_string, **env)` runs `migrate`, or psql with `uses_psql=True`."""

    def run_client(connection_string, uses_psql=False, **env):
        log_offset, env = postgres.log_path.stat().st_size, {"HOME": tmp_path} | env
        if uses_psql:
            command = [find_postgres_program("psql"), "--no-password", "--command=SELECT", connection_string]
            result = subprocess.run(command, env=build_clean_env(**env), capture_output=True, text=True)
        else:
            # Without a time limit, the command would not exit if it retried a rejected connection.
            result = run_migrate(connection_string, A2A_MIGRATION_TIMEOUT=0, **env)
        assert postgres.password not in result.stderr
        if result.returncode != 0:
            print(result.stderr)
            return REJECTED
        log_lines = postgres.log_path.read_bytes()[log_offset:].splitlines()
        [outcome] = {TLS if b"SSL enabled" in line else PLAINTEXT for line in log_lines if b"authorized:" in line}
        return outcome

    return run_client


@pytest.mark.parametrize("case_name", URL_CASES)
def test_a_url_has_the_same_outcome_as_in_psql(get_outcome, parameters, case_name):
    location, expected_outcome = URL_CASES[case_name]
    url = f"postgres://{location.format(**parameters)}"
    assert (get_outcome(url), get_outcome(url, uses_psql=True)) == (expected_outcome, expected_outcome)


@pytest.mark.parametrize("uses_psql", [False, True], ids=["hub", "psql"])
def test_keywords_variables_and_the_default_root_certificate_apply(get_outcome, parameters, tmp_path, uses_psql):
    keywords = "host=localhost hostaddr=127.0.0.1 port = {port} dbname='postgres'".format(**parameters)
    verified_keywords = "{} user=hub password={password} sslmode=verify-full".format(keywords, **parameters)
    variables = {"PGPASSWORD": parameters["password"], "PGSSLMODE": "verify-ca"}
    client_variables = {"PGSSLCERT": parameters["certificate"], "PGSSLKEY": parameters["key"]}

    assert get_outcome(f"{verified_keywords} sslrootcert='{parameters['ca']}'", uses_psql) == TLS
    assert get_outcome(f"{keywords} user=hub", uses_psql, **variables, PGSSLROOTCERT=parameters["ca"]) == TLS
    assert get_outcome(f"{keywords} user=hub", uses_psql, **variables, PGSSLROOTCERT=parameters["other_ca"]) == REJECTED
    assert get_outcome(f"{keywords} user=hub sslmode=disable", uses_psql, **variables) == PLAINTEXT
    assert get_outcome(f"{keywords} user=certificate", uses_psql, **client_variables) == TLS

    (tmp_path / ".postgresql").mkdir()
    parameters["ca"].rename(tmp_path / ".postgresql/root.crt")
    assert get_outcome(verified_keywords, uses_psql) == TLS


@pytest.mark.parametrize("query", ["sslrootcert=system", "sslmode=verify-full"])
def test_the_system_roots_verify_the_certificate_and_the_host_name(get_outcome, parameters, query):
    def get_outcome_with_roots(host, ca_name):
        url = "postgres://hub:{password}@{}:{port}/postgres?{}".format(host, query, **parameters)
        return get_outcome(url, SSL_CERT_FILE=parameters[ca_name], SSL_CERT_DIR=None)

    assert get_outcome_with_roots("localhost", "ca") == TLS
    assert get_outcome_with_roots("127.0.0.1", "ca") == REJECTED
    assert get_outcome_with_roots("localhost", "other_ca") == REJECTED


@pytest.mark.parametrize("tls_version", ["TLSv1.2", "TLSv1.3"])
def test_a_certificate_without_extensions_is_verified_against_its_issuer(postgres, get_outcome, tmp_path, tls_version):
    # These are the Postgres manual's commands. OpenSSL before 3.2 makes the server's certificate X.509 v1.
    for arguments in [
        "req -x509 -nodes -subj /CN=root -keyout other.key -out other.crt",
        "req -x509 -nodes -subj /CN=root -keyout root.key -out root.crt",
        f"req -new -subj /CN=localhost -key {postgres.data_directory / 'server.key'} -out server.csr",
        "x509 -req -in server.csr -CA root.crt -CAkey root.key -out server.crt",
    ]:
        subprocess.run(["openssl", *arguments.split()], cwd=tmp_path, check=True, capture_output=True)
    postgres.write_file(postgres.data_directory / f"{tls_version}.crt", (tmp_path / "server.crt").read_bytes())

    postgres.change_setting("ssl_cert_file", f"{tls_version}.crt")
    postgres.change_setting("ssl_max_protocol_version", tls_version)
    try:
        for host, root_name, expected_outcome in [
            ("localhost", "root.crt", TLS),
            ("127.0.0.1", "root.crt", REJECTED),
            ("localhost", "other.crt", REJECTED),
        ]:
            query = f"sslmode=verify-full&sslrootcert={tmp_path / root_name}"
            url = f"{postgres.build_url().replace('127.0.0.1', host)}?{query}"
            assert (get_outcome(url), get_outcome(url, uses_psql=True)) == (expected_outcome, expected_outcome)
    finally:
        postgres.change_setting("ssl_cert_file", "server.crt")
        postgres.change_setting("ssl_max_protocol_version", "")


def test_a_self_signed_certificate_with_only_a_common_name_is_its_own_root(postgres, get_outcome, parameters, tmp_path):
    # The Postgres manual creates such a certificate with `openssl req -x509`.
    key = load_pem_private_key((postgres.data_directory / "server.key").read_bytes(), None)
    name, now, one_day = x509.Name.from_rfc4514_string("CN=localhost"), datetime.now(UTC), timedelta(days=1)
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, now - one_day, now + one_day)
    builder = builder.add_extension(x509.BasicConstraints(ca=True, path_length=None), critical=True)
    certificate = builder.sign(key, hashes.SHA256()).public_bytes(Encoding.PEM)
    postgres.write_file(postgres.data_directory / "self-signed.crt", certificate)
    root_path = write_private_files(tmp_path, root=certificate)["root"]

    postgres.change_setting("ssl_cert_file", "self-signed.crt")
    try:
        for host, path, expected_outcome in [
            ("localhost", root_path, TLS),
            ("127.0.0.1", root_path, REJECTED),
            ("localhost", parameters["ca"], REJECTED),
        ]:
            url = f"{postgres.build_url().replace('127.0.0.1', host)}?sslmode=verify-full&sslrootcert={path}"
            assert (get_outcome(url), get_outcome(url, uses_psql=True)) == (expected_outcome, expected_outcome)
    finally:
        postgres.change_setting("ssl_cert_file", "server.crt")


def test_require_fails_at_once_on_a_server_without_tls(stores):
    result = run_migrate(stores.build_database_url("postgres") + "?sslmode=require", A2A_MIGRATION_TIMEOUT=0)
    assert result.returncode == 1 and "TLS" in result.stderr


@pytest.mark.parametrize(
    ("query", "expected_text"),
    [
        ("sslmode=strict", "sslmode"),
        ("sslcrl={ca}", "sslcrl"),
        ("no_such_parameter=1", "no_such_parameter"),
        ("sslmode=verify-ca&sslrootcert={ca}.missing", "ca.missing"),
        ("sslcert={certificate}&sslkey={key}.missing", "key.missing"),
    ],
)
def test_an_invalid_parameter_is_named_without_the_password(postgres, parameters, query, expected_text):
    result = run_migrate(f"{postgres.build_url()}?{query.format(**parameters)}")
    assert result.returncode == 1
    assert "A2A_DATABASE_URL" in result.stderr and expected_text in result.stderr
    assert postgres.password not in result.stderr


def test_a_replaced_client_certificate_applies_without_a_restart(postgres, authority, parameters, make_hub, tmp_path):
    def replace_certificate(issuer):
        key, certificate = issuer.issue_certificate("certificate")
        write_private_files(tmp_path, key=key, certificate=certificate)

    query = "sslmode=verify-full&sslrootcert={ca}&sslcert={certificate}&sslkey={key}".format(**parameters)
    hub = create_serve_hub(
        make_hub, A2A_DATABASE_URL=f"postgres://certificate@localhost:{postgres.port}/postgres?{query}"
    )
    caller, executor = hub.start().register_pair()

    replace_certificate(CertificateAuthority())
    postgres.execute_sql("SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE usename = 'certificate'")
    hub.ops_port.wait_for_metric("a2a_postgres_up", 0)
    assert caller.try_send_task(executor).status_code == 503

    replace_certificate(authority)
    assert retry_until_available(lambda: caller.try_send_task(executor)).status_code == 200
    hub.kill()


@pytest.fixture
def start_pooler(stores):
    """`start_pooler(hub, *settings)` puts a PgBouncer between the unstarted `hub` and its database."""

    def start_pgbouncer(hub, *settings):
        pooler = Server(stores.directory, "pgbouncer")
        (pooler.directory / "users.txt").write_text(f'"hub" "{stores.password}"\n')
        lines = [
            "[databases]",
            f"* = host=127.0.0.1 port={stores.postgres_port}",
            "[pgbouncer]",
            "listen_addr = 127.0.0.1",
            f"listen_port = {pooler.port}",
            "unix_socket_dir =",
            "auth_type = plain",
            "auth_file = users.txt",
            *settings,
        ]
        (pooler.directory / "pgbouncer.ini").write_text("\n".join([*lines, ""]))
        stack.callback(pooler.crash)
        pooler.spawn([find_program("pgbouncer"), *["--user=nobody"] * (os.geteuid() == 0), "pgbouncer.ini"])
        url = hub.settings["A2A_DATABASE_URL"].replace(f"127.0.0.1:{stores.postgres_port}", pooler.address)
        pooler.wait_for_probe(lambda: psycopg.connect(url).close(), psycopg.OperationalError)
        return url

    with ExitStack() as stack:
        yield start_pgbouncer


@pytest.mark.parametrize("round_robin", [0, 1])
def test_every_command_refuses_a_pooler_in_transaction_mode(make_hub, start_pooler, round_robin):
    hub = make_hub(start=False)
    url = start_pooler(hub, "pool_mode = transaction", f"server_round_robin = {round_robin}")
    # Several idle server connections, as on a pooler that other applications use.
    with ExitStack() as stack:
        for _ in range(4):
            stack.enter_context(psycopg.connect(url)).execute("SELECT")

    for arguments in (["migrate"], ["serve", "all"], hub.command[1:]):
        process = make_hub(replica_of=hub, start=False, A2A_DATABASE_URL=url, A2A_LISTEN=hub.address)
        process.command[1:] = arguments
        assert process.spawn().wait(60) == 1, arguments
        assert "transaction mode" in process.read_log() and "A2A_DATABASE_URL" in process.read_log()


def test_a_hub_works_behind_a_pooler_in_session_mode(make_hub, start_pooler):
    direct_hub = make_hub(start=False)
    url = start_pooler(direct_hub, "pool_mode = session", "default_pool_size = 50")
    hub = start_migrated_hub(make_hub, replica_of=direct_hub, A2A_DATABASE_URL=url)
    complete_file_task(*hub.register_pair())
    hub.ops_port.wait_for_metric("a2a_postgres_up", 1)
    hub.kill()
