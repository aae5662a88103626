"""Runs the binaries with the commands, variables and volumes of the rendered manifests."""

import secrets
from contextlib import ExitStack, closing
from urllib.parse import urlsplit

import psycopg
import pytest
import trustme
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from chart.dependencies import build_tls_secret, count_redis_keys, proxy_stores_with_tls, run_collector
from chart.helm import SERVICES, get_ports, render_chart
from chart.node import Node
from harness import assert_success, build_message, connect_agents, get_state, make_unique_name, wait_until
from harness.hub import SECRET_SETTING_NAMES
from operations.otlp import OtlpReceiver, convert_attributes
from protocol.webhook import Webhook

INTERNAL_SERVICES = SERVICES[1:]
FAST_EXPORT_VALUES = {"extraEnv": [{"name": "OTEL_BSP_SCHEDULE_DELAY", "value": "50"}]}


@pytest.fixture
def enter_context():
    """`enter_context(manager)` enters `manager`, and exits it when the test ends."""
    with ExitStack() as stack:
        yield stack.enter_context


@pytest.fixture
def make_node(enter_context, tmp_path):
    return lambda example, values=None: enter_context(closing(Node(tmp_path, render_chart(example, values))))


def build_s3_values(store_settings):
    return {
        "endpoint": store_settings["A2A_S3_ENDPOINT"],
        "bucket": store_settings["A2A_S3_BUCKET"],
        "existingSecret": "hub-stores",
    }


def generate_secrets():
    return {name: secrets.token_hex(32) for name in SECRET_SETTING_NAMES}


def install_release(node):
    node.run_to_completion("migrate")
    node.restart_pods(*SERVICES)
    node.run_to_completion("test")


def register_approved_pair(node):
    """Registers two connected agents under admission mode `jwt`, each with an approved owner account."""
    hub, agents = node.hub, []
    unapproved_registration = {
        "agentId": make_unique_name("agent"),
        "ownerUserId": make_unique_name("owner"),
        "card": {"name": "unapproved"},
    }
    assert hub.post("/relay/register", json=unapproved_registration).status_code == 403
    for owner in make_unique_name("owner"), make_unique_name("owner"):
        account = {"userId": owner, "password": secrets.token_hex(16)}
        assert_success(hub.post("/relay/accounts", json=account))
        assert_success(
            hub.post(f"/relay/admin/accounts/{owner}/approve", node.resolve_env("identity")["A2A_ADMIN_TOKEN"])
        )
        token = assert_success(hub.post("/relay/accounts/login", json=account))["ownerToken"]
        agents.append(hub.register(owner=owner, ownerToken=token))
    connect_agents(*agents)
    return agents


def complete_task(node, caller, executor, public_url, **configuration):
    """Completes a task that uses all five services, with a sampled traceparent. Returns the trace id."""
    trace_id = secrets.token_hex(16)
    trace_headers = {"traceparent": f"00-{trace_id}-{secrets.token_hex(8)}-01"}
    card = assert_success(caller.get(f"/agents/{executor.id}/.well-known/agent-card.json", headers=trace_headers))
    assert card["supportedInterfaces"][0]["url"].startswith(f"{public_url}/agents/")

    params = {"message": build_message(), "configuration": {"returnImmediately": True, **configuration}}
    task = assert_success(caller.call_a2a_method(executor, "SendMessage", params, headers=trace_headers))["task"]
    (claim,) = executor.claim_tasks()
    executor.upload(claim["task"], b"120,135,150", lease=claim["lease"])
    executor.update_task(claim["task"], "completed", lease=claim["lease"])

    completed_task = assert_success(caller.call_a2a_method(executor, "GetTask", {"id": task["id"]}))
    assert get_state(completed_task) == "COMPLETED"
    url = completed_task["artifacts"][0]["parts"][0]["url"]
    assert url.startswith(f"{public_url}/")
    assert caller.get(urlsplit(url).path, headers=trace_headers).text == "120,135,150"
    return trace_id


def test_a_trial_release_waits_for_its_migration_and_completes_a_task_on_its_own_stores(make_node, stores):
    node = make_node("trial")
    # Simulates the entry point of the Postgres image.
    user, password, database = (node.resolve_env("postgres")[f"POSTGRES_{name}"] for name in ("USER", "PASSWORD", "DB"))
    with psycopg.connect(stores.build_database_url("postgres"), autocommit=True) as admin_connection:
        admin_connection.execute(f"CREATE USER {user} PASSWORD '{password}'")
        admin_connection.execute(f"CREATE DATABASE {database} OWNER {user}")
    node.redirect_to_port("postgres", stores.postgres_port)
    for service in SERVICES:
        node.start_pod(service)
    node.restart_pods("redis", "s3")

    for service in SERVICES:
        node.wait_for_probe(service, "startup")
        assert node.run_probe(service, "liveness")
    assert [service for service in INTERNAL_SERVICES if node.run_probe(service, "readiness")] == []
    assert node.hub.get("/readyz").status_code == 503

    node.run_to_completion("migrate")
    for service in SERVICES:
        node.wait_for_probe(service, "readiness")
        assert node.get_listening_ports(service) == set(get_ports(node.manifest.get_pods()[service]).values())
    node.run_to_completion("test")
    complete_task(node, *node.hub.register_pair(), "http://127.0.0.1:8123")
    # Tasks also complete without Redis, so check separately that the hub connected to it.
    redis_address = node.hosts["redis"], node.ports["redis", 6379]
    wait_until(
        lambda: count_redis_keys(redis_address, node.resolve_env("redis")["PASSWORD"]), description="a key in Redis"
    )


def test_production_completes_a_task_and_a_backup_with_tls_on_every_connection_and_drains(
    make_node, enter_context, stores
):
    store_ca, postgres_ca, internal_ca = trustme.CA(), trustme.CA(), trustme.CA()
    store_settings, receiver, webhook = (
        enter_context(proxy_stores_with_tls(stores, store_ca, postgres_ca)),
        enter_context(closing(OtlpReceiver("grpc"))),
        enter_context(Webhook()),
    )
    values = {
        "s3": build_s3_values(store_settings),
        "postgres": {"clientCertificateSecret": "postgres-client"},
        "telemetry": {"otlp": {"endpoint": f"http://127.0.0.1:{receiver.port}"}},
        "settings": {"A2A_PUSH_ALLOW": "127.0.0.1"},
        "defaults": FAST_EXPORT_VALUES,
        # Longer than any test, so the pods are still draining when probed on a slow machine.
        "services": {"gateway": {"drainSeconds": 3600}, "router": {"drainSeconds": 3600}},
    }
    node = make_node("production", values)
    ca_bundle = {"ca.crt": store_ca.cert_pem.bytes().decode()}
    node.external_data |= {"hub-stores": store_settings, "hub-secrets": generate_secrets(), "store-ca": ca_bundle}
    node.external_data |= dict.fromkeys(["postgres-ca", "postgres-client"], build_tls_secret(postgres_ca, "hub"))
    # Simulates cert-manager.
    for spec in (certificate["spec"] for certificate in node.manifest.filter_by_kind("Certificate")):
        if not spec.get("isCA"):
            node.external_data[spec["secretName"]] = build_tls_secret(
                internal_ca, *map(node.resolve_host, spec["dnsNames"])
            )
    install_release(node)

    agent_pair, public_url = register_approved_pair(node), "https://hub.example.com"
    trace_id = complete_task(node, *agent_pair, public_url, taskPushNotificationConfig={"url": webhook.url})
    webhook.wait_for_completion()
    redis_address, database = ("127.0.0.1", stores.redis_port), store_settings["A2A_REDIS_URL"].rpartition("/")[2]
    wait_until(lambda: count_redis_keys(redis_address, stores.password, database), description="a key in Redis")
    expected_services = {f"a2a-hub-{service}" for service in ("gateway", "directory", "router", "artifacts")}
    wait_until(
        lambda: expected_services <= {span.service for span in receiver.get_trace_spans(trace_id)},
        description="the services' spans",
    )
    resource = receiver.resources["a2a-hub-router"]
    assert (resource["k8s.pod.name"], resource["k8s.namespace.name"]) == ("router-pod", "a2a")

    node.run_to_completion("backup")
    assert len(list(node.directory.glob("backup-*/a2a-hub/*/files/*"))) == 1

    (scrape_endpoint,) = node.manifest.get_resource("ServiceMonitor", "hub-a2a-hub")["spec"]["endpoints"]
    for service in SERVICES:
        component, port = node.manifest.resolve_endpoint(f"hub-a2a-hub-{service}", scrape_endpoint["port"])
        assert "_duration_seconds_count" in node.send_pod_request(component, port, scrape_endpoint["path"]).text
    assert node.hub.get(scrape_endpoint["path"]).status_code == 404

    for service in "gateway", "router":
        node.processes[service].terminate()
        wait_until(
            lambda service=service: not node.run_probe(service, "readiness"), description=f"{service} to be unready"
        )
        assert node.run_probe(service, "liveness")
    complete_task(node, *agent_pair, public_url)


def test_gitops_completes_a_task_under_a_prefix_without_generated_secrets(make_node, enter_context, stores):
    store_settings, (endpoint, post_requests), ca = (
        stores.allocate_storage(),
        enter_context(run_collector()),
        trustme.CA(),
    )
    otlp = {"endpoint": endpoint, "resourceAttributes": {"deployment.environment.name": "staging"}}
    node = make_node(
        "gitops", {"s3": build_s3_values(store_settings), "telemetry": {"otlp": otlp}, "defaults": FAST_EXPORT_VALUES}
    )
    node.external_data |= {
        "hub-stores": store_settings,
        "hub-postgres": {"uri": store_settings.pop("A2A_DATABASE_URL")},
        "hub-secrets": generate_secrets(),
        "hub-internal-tls": build_tls_secret(ca, *(node.hosts[service] for service in INTERNAL_SERVICES)),
        "hub-otlp": {"OTEL_EXPORTER_OTLP_HEADERS": "x-api-key=for-the-collector"},
        "store-ca": {"ca.crt": ca.cert_pem.bytes().decode()},
    }
    install_release(node)

    complete_task(node, *register_approved_pair(node), "https://api.example.com/hub")

    export = wait_until(
        lambda: [request for request in post_requests if request.path == "/v1/traces"], description="spans"
    )[0]
    assert export.headers["x-api-key"] == "for-the-collector"
    resource = ExportTraceServiceRequest.FromString(export.body).resource_spans[0].resource
    assert convert_attributes(resource.attributes)["deployment.environment.name"] == "staging"


def test_pods_of_consecutive_rotation_steps_interoperate(make_node, stores):
    store_settings, public_url = stores.allocate_storage(), "http://hub-a2a-hub.a2a.svc.cluster.local"

    def build_rotation_values(key, secondary_key=""):
        names = {"internalToken": "token", "secretKey": "key", "ownerJwtSecret": "jwt"}
        keys = {
            secret: {"key": f"{key}-{name}", "secondaryKey": secondary_key and f"{secondary_key}-{name}"}
            for secret, name in names.items()
        }
        return {"s3": build_s3_values(store_settings), "secrets": keys | {"existingSecret": "rotating"}}

    def run_rollout(values, *services):
        node.manifest = render_chart("minimal", values)
        node.restart_pods(*services)
        node.run_to_completion("test")
        complete_task(node, caller, executor, public_url)

    def get_token_validity():
        return [node.hub.get("/relay/whoami", token).is_success for token in issued_tokens]

    node = make_node("minimal", build_rotation_values("old", "new"))
    rotated_secrets = {
        f"{version}-{name}": secrets.token_hex(32) for version in ("old", "new") for name in ("token", "key", "jwt")
    }
    node.external_data |= {"hub-stores": store_settings, "rotating": generate_secrets() | rotated_secrets}
    install_release(node)
    caller, executor = register_approved_pair(node)
    node.hub.settings["A2A_OWNER_JWT_SECRET"] = rotated_secrets["old-jwt"]
    issued_tokens = executor.create_guest_token(), node.hub.sign_owner_jwt(executor.owner)

    run_rollout(build_rotation_values("new", "old"), "identity", "router")
    assert get_token_validity() == [True, True]
    run_rollout(build_rotation_values("new"), "gateway", "directory", "artifacts")
    assert get_token_validity() == [True, True]
    node.restart_pods("identity", "gateway")
    node.run_to_completion("test")
    assert get_token_validity() == [False, False]
