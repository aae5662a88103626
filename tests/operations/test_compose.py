"""Tests deploy/ without a container engine: Compose resolves its file, and the binaries run with the result."""

import json
import re
import subprocess
from contextlib import closing
from pathlib import Path
from types import SimpleNamespace
from urllib.parse import urlsplit

import pytest
import yaml

from harness import ROOT, Proxy, assert_success, build_clean_env, build_message, find_binary, find_free_port, wait_until
from harness.system import find_program
from operations.cluster import complete_file_task, start_services
from operations.monitoring import load_alert_rules, load_dashboard_queries, run_prometheus
from operations.ops_port import ROLES, OpsPort
from operations.otlp import OtlpReceiver
from protocol.webhook import Webhook

DEPLOY_DIRECTORY = ROOT / "deploy"
SELECTOR_PATTERN = re.compile(r"\w+\{[^}]*\}")


def generate_secrets(env_file):
    subprocess.run([DEPLOY_DIRECTORY / "make-secrets.sh", env_file], check=True, capture_output=True)
    return dict(line.split("=") for line in env_file.read_text().splitlines())


def run_compose_config(env_file):
    command = [find_program("docker-compose"), "--file", DEPLOY_DIRECTORY / "compose.yaml", "--env-file", env_file]
    minimal_env = {"PATH": build_clean_env()["PATH"]}
    return subprocess.run([*command, "config", "--format", "json"], env=minimal_env, capture_output=True, text=True)


@pytest.fixture(scope="module")
def compose(tmp_path_factory):
    env_file = tmp_path_factory.mktemp("compose") / ".env"
    secrets = generate_secrets(env_file)
    result = run_compose_config(env_file)
    assert (result.returncode, result.stderr) == (0, "")
    return SimpleNamespace(secrets=secrets, services=json.loads(result.stdout)["services"])


def build_container_command(*args):
    """Returns a command that runs `a2a-hub` as the image's user, on a read-only root equivalent to distroless/cc."""
    ldd_output = subprocess.run(["ldd", find_binary("a2a-hub")], check=True, capture_output=True, text=True).stdout
    libraries = [path for path in re.findall(r"/\S+", ldd_output) if re.search(r"/(ld-linux|lib(c|m|gcc_s)\.so)", path)]
    targets_by_source = {path: path for path in [*libraries, "/etc/ssl/certs/ca-certificates.crt"]}
    targets_by_source[find_binary("a2a-hub")] = "/usr/local/bin/a2a-hub"
    mounts = [argument for source, target in targets_by_source.items() for argument in ("--ro-bind", source, target)]
    [(user, group)] = re.findall(r"^USER (\d+):(\d+)$", (DEPLOY_DIRECTORY / "Dockerfile").read_text(), re.MULTILINE)
    sandbox_options = ["--die-with-parent", "--unshare-user", "--uid", user, "--gid", group, *mounts, "--dev", "/dev"]
    return [
        find_program("bwrap"),
        *sandbox_options,
        "--remount-ro",
        "/",
        "--setenv",
        "PATH",
        "/usr/local/bin",
        "a2a-hub",
        *args,
    ]


def test_secrets_are_random_private_and_generated_once(compose, tmp_path):
    env_file = tmp_path / ".env"
    initial_secrets = generate_secrets(env_file)
    assert env_file.stat().st_mode & 0o777 == 0o600
    assert len({*initial_secrets.values(), *compose.secrets.values()}) == 2 * len(initial_secrets)
    env_file.write_text(env_file.read_text().split("\n", 1)[1] + "A2A_ADMISSION=closed")
    regenerated_secrets = generate_secrets(env_file)
    assert {name for name in regenerated_secrets if regenerated_secrets[name] != initial_secrets.get(name)} == {
        "A2A_INTERNAL_TOKEN",
        "A2A_ADMISSION",
    }
    assert regenerated_secrets["A2A_ADMISSION"] == "closed"


def test_no_secret_has_a_default(compose, tmp_path):
    for missing_name in compose.secrets:
        (tmp_path / ".env").write_text(
            "".join(f"{key}={value}\n" for key, value in compose.secrets.items() if key != missing_name)
        )
        result = run_compose_config(tmp_path / ".env")
        assert result.returncode != 0
        assert missing_name in result.stderr and "make-secrets.sh" in result.stderr


def test_each_service_of_the_hub_gets_only_the_secrets_it_needs(compose):
    def get_secret_names(service):
        return {name for name, secret in compose.secrets.items() if secret in json.dumps(compose.services[service])}

    common_secrets = {"A2A_INTERNAL_TOKEN", "POSTGRES_PASSWORD"}
    assert get_secret_names("migrate") == {"POSTGRES_PASSWORD"}
    assert get_secret_names("gateway") == {"A2A_INTERNAL_TOKEN"}
    assert get_secret_names("identity") == common_secrets | {"A2A_SECRET_KEY", "A2A_ADMIN_TOKEN"}
    assert (
        get_secret_names("directory")
        == get_secret_names("router")
        == common_secrets | {"A2A_SECRET_KEY", "REDIS_PASSWORD"}
    )
    assert get_secret_names("artifacts") == common_secrets | {"MINIO_PASSWORD"}


def test_optional_settings_reach_the_services_that_read_them(tmp_path):
    env_file = tmp_path / ".env"
    generate_secrets(env_file)
    expected_services = {
        ("A2A_PUSH_ALLOW", "127.0.0.1/32"): {"gateway", "router"},
        ("A2A_CORS_ORIGINS", "none"): {"gateway"},
        ("A2A_IDLE_TIMEOUT", "75"): {"gateway"},
        ("A2A_MIGRATION_TIMEOUT", "60"): {"migrate"},
        ("A2A_RESET_SECRET_KEY", "0123456789abcdef"): {"identity", "directory", "router"},
        ("A2A_MAX_REMOTE_AGENTS_PER_USER", "3"): {"identity"},
        ("A2A_MAX_STORAGE_BYTES_PER_OWNER", "1000000"): {"router", "artifacts"},
        ("A2A_MAX_BUFFERED_RESPONSE_BYTES", "268435456"): {"gateway"},
        ("A2A_MAX_CONNECTIONS", "1000"): {"gateway"},
        ("A2A_MAX_STREAMS_PER_OWNER", "10"): {"gateway"},
    }
    env_file.write_text(env_file.read_text() + "".join(f"{name}={value}\n" for name, value in expected_services))
    services = json.loads(run_compose_config(env_file).stdout)["services"]
    assert {
        setting: {role for role in ("migrate", *ROLES) if setting in services[role]["environment"].items()}
        for setting in expected_services
    } == expected_services


def test_ports_are_published_on_loopback_only_and_every_mounted_file_exists(compose):
    published_ports = {
        (name, port["host_ip"]) for name, service in compose.services.items() for port in service.get("ports", [])
    }
    assert published_ports == {
        (name, "127.0.0.1") for name in ("gateway", "collector", "jaeger", "prometheus", "grafana")
    }
    mounts = [mount for service in compose.services.values() for mount in service.get("volumes", [])]
    mounted_paths = [Path(mount["source"]) for mount in mounts if mount["type"] == "bind"]
    assert mounted_paths
    for path in mounted_paths:
        assert yaml.safe_load(path.read_text())


@pytest.mark.parametrize("role", ROLES)
def test_compose_settings_pass_startup_validation(compose, role):
    """A process reports every invalid setting. Injecting one stops the startup and shows that the others are valid."""
    service = compose.services[role]
    env = service["environment"] | {"A2A_INTERNAL_TOKEN": "short"}
    result = subprocess.run(
        [find_binary("a2a-hub"), *service["command"]], env=env, capture_output=True, text=True, timeout=20
    )
    assert re.findall(r"^ +(\w+):", result.stderr, re.MULTILINE) == ["A2A_INTERNAL_TOKEN"], result.stderr


def map_to_loopback(compose, stores, s3_port, collector_port):
    """Returns each service's environment and addresses, with Compose's addresses and stores replaced by the test's."""
    services, test_settings = compose.services, stores.allocate_storage()
    postgres_env, minio_env = services["postgres"]["environment"], services["minio"]["environment"]
    redis_command = services["redis"]["command"]
    # The keys come from each server's own settings, so a client's value that does not match stays unmapped.
    database_url = "postgres://{POSTGRES_USER}:{POSTGRES_PASSWORD}@postgres:5432/{POSTGRES_DB}".format(**postgres_env)
    collector_config = yaml.safe_load((DEPLOY_DIRECTORY / "collector.yaml").read_text())["receivers"]["otlp"][
        "protocols"
    ]["grpc"]
    replacements = {
        database_url: test_settings["A2A_DATABASE_URL"],
        f"redis://:{redis_command[redis_command.index('--requirepass') + 1]}@redis:6379": test_settings[
            "A2A_REDIS_URL"
        ],
        "http://minio:9000": f"http://127.0.0.1:{s3_port}",
        minio_env["MINIO_ROOT_USER"]: test_settings["AWS_ACCESS_KEY_ID"],
        minio_env["MINIO_ROOT_PASSWORD"]: test_settings["AWS_SECRET_ACCESS_KEY"],
        f"http://{collector_config['endpoint'].replace('0.0.0.0', 'collector')}": f"http://127.0.0.1:{collector_port}",
    }
    addresses, environments = {}, {name: dict(services[name]["environment"]) for name in ("migrate", *ROLES)}
    for role in ROLES:
        for name in ("A2A_LISTEN", "A2A_OPS_LISTEN"):
            port = int(environments[role][name].removeprefix("0.0.0.0:"))
            environments[role][name] = addresses[role, port] = f"127.0.0.1:{find_free_port()}"
            replacements[f"http://{role}:{port}"] = f"http://{addresses[role, port]}"
    [published_port] = services["gateway"]["ports"]
    replacements[f"http://localhost:{published_port['published']}"] = (
        f"http://{addresses['gateway', published_port['target']]}"
    )

    environments = {
        name: {key: replacements.get(value, value) for key, value in env.items()} for name, env in environments.items()
    }
    urls = [value for env in environments.values() for value in env.values() if "://" in value]
    assert {urlsplit(url).hostname for url in urls} == {"127.0.0.1"}
    return environments, addresses


@pytest.fixture(scope="module")
def stack(compose, stores, make_module_hub, tmp_path_factory):
    with closing(OtlpReceiver("grpc")) as receiver, Proxy(stores.s3_port) as s3_proxy:
        environments, addresses = map_to_loopback(compose, stores, s3_proxy.port, receiver.port)
        environments["router"]["A2A_PUSH_ALLOW"] = "127.0.0.1/32"
        with run_prometheus(tmp_path_factory.mktemp("prometheus"), lambda *target: addresses[target]) as prometheus:
            migration_command = build_container_command(*compose.services["migrate"]["command"])
            subprocess.run(migration_command, env=environments["migrate"], check=True)
            services = {}
            for role in ROLES:
                env = environments[role] | {"OTEL_BSP_SCHEDULE_DELAY": 100}
                port, ops_port = (int(env[name].split(":")[1]) for name in ("A2A_LISTEN", "A2A_OPS_LISTEN"))
                service = services[role] = make_module_hub(own_stores=True, start=False, port=port, **env)
                service.command, service.ops_port = (
                    build_container_command(*compose.services[role]["command"]),
                    OpsPort(ops_port),
                )
            start_services(*services.values())
            yield SimpleNamespace(services=services, receiver=receiver, s3_proxy=s3_proxy, prometheus=prometheus)


def test_services_complete_a_task_and_export_spans_to_the_collector(stack):
    complete_file_task(*stack.services["gateway"].register_pair())
    wait_until(lambda: {span.service for span in stack.receiver.spans} == {f"a2a-hub-{role}" for role in ROLES})


def test_every_metric_and_label_of_the_dashboard_and_alerts_is_in_a_live_scrape(stack):
    hub, run_query = stack.services["gateway"], stack.prometheus.run_query
    caller, executor = hub.register_pair()
    with Webhook() as webhook:
        configuration = {"returnImmediately": True, "taskPushNotificationConfig": {"url": webhook.url}}
        params = {"message": build_message(), "configuration": configuration}
        task = assert_success(caller.call_a2a_method(executor, "SendMessage", params))["task"]
        executor.update_task(task, "working")
        executor.update_task(task, "completed")
        webhook.wait_for_completion()
    stack.s3_proxy.drop_connections()
    assert caller.try_upload_file(None, b"figures").status_code == 503
    stack.s3_proxy.restore_traffic()

    for expression in [*load_dashboard_queries(), *(rule["expr"] for rule in load_alert_rules().values())]:
        run_query(expression)
        grouping_labels = set(re.findall(r"\w+", " ".join(re.findall(r"by \((.*?)\)", expression))))
        assert SELECTOR_PATTERN.search(expression), expression
        for selector in SELECTOR_PATTERN.findall(expression):
            matched_series = wait_until(lambda selector=selector: run_query(selector), description=selector)
            # A matcher such as `label!="x"` also matches a series that lacks the label.
            used_labels = grouping_labels | set(re.findall(r'(\w+)[=!]~?=?"', selector))
            assert used_labels - {"namespace"} <= {label for series in matched_series for label in series["metric"]}, (
                expression
            )
    for expression in load_dashboard_queries():
        wait_until(lambda expression=expression: run_query(expression), description=expression)


def test_documentation_lists_every_scraped_metric(stack):
    complete_file_task(*stack.services["gateway"].register_pair())
    scrapes = "".join(service.ops_port.read_metrics() for service in stack.services.values())
    section = (ROOT / "docs/operations.md").read_text().split("\n## Metrics\n")[1].split("\n## ")[0]
    documented_metrics = re.findall(r"^\| `(\w+)` \|", section, re.MULTILINE)
    assert set(documented_metrics) == set(re.findall(r"^# TYPE (\w+)", scrapes, re.MULTILINE)) - {"target_info"}


def test_service_down_alert_is_raised_for_a_killed_service(stack):
    def get_down_services():
        return [
            series["metric"]["component"]
            for series in stack.prometheus.run_query('ALERTS{alertname="A2AHubServiceDown"}')
        ]

    wait_until(
        lambda: len(stack.prometheus.run_query("up == 1")) == len(ROLES) and not get_down_services(),
        description="every service to be up",
    )
    stack.services["artifacts"].kill(children=True)
    assert wait_until(get_down_services, description="the alert") == ["artifacts"]
    start_services(stack.services["artifacts"])
