"""The resources that the chart renders from values, and the values that it rejects."""

import re
from urllib.parse import urlsplit

import pytest
import yaml

from chart.helm import (
    CHART_DIRECTORY,
    COMPONENT_LABEL,
    EXAMPLE_NAMES,
    GENERATE_OFFLINE_FLAG,
    SERVICES,
    get_container,
    get_env,
    get_labels,
    get_ports,
    render_chart,
    run_helm,
)

# Each entry overrides ci/minimal-values.yaml.
MALFORMED_VALUES = {
    "replicaCount": "replicaCount: 3",
    "routr": "services: {routr: {}}",
    "replica": "services: {router: {replica: 3}}",
    "admission.mode": "admission: {mode: anyone}",
    "publicUrl": "publicUrl: hub.example.com",
    "trustedProxies.0": "trustedProxies: [ingress]",
    "image.digest": "image: {digest: latest}",
    "A2A_RETENTION": "settings: {A2A_RETENTION: forever}",
    "A2A_SECRET_KEY": "settings: {A2A_SECRET_KEY: plaintext}",
    "restore.backup": "restore: {backup: ../other}",
    "maxUnavailable": "defaults: {disruptionBudget: {maxUnavailable: 0}}",
    "sampleRatio": "telemetry: {otlp: {sampleRatio: 10}}",
}
CONTRADICTORY_VALUES = {
    "postgres: {existingSecret: ''}": ["postgres.existingSecret is required, unless trial.enabled"],
    "{trial: {enabled: true}, postgres: {ca: {secret: ca}}}": [
        "redis.existingSecret would be ignored",
        "s3.bucket would be ignored",
        "postgres.ca requires TLS",
    ],
    "restore: {enabled: true}": ["restore needs backup.enabled"],
    "restore: {inPlace: true, backup: 20270110T030000.000Z}": ["a backup or inPlace, not both"],
    "services: {router: {autoscaling: {enabled: true, maxReplicas: 10}}}": [
        f"postgres.maxConnections is 200, but a rollout at the maximum replica count can open "
        f"{2 * (10 * 17 + 2 * 27) + 5}"
    ],
    "services: {gateway: {autoscaling: {enabled: true, minReplicas: 5}}}": ["gateway: autoscaling.minReplicas exceeds"],
    "defaults: {autoscaling: {enabled: true}, resources: {requests: null}}": ["needs resources.requests.cpu"],
    "admission: {mode: allowlist}": ["admission.allowlist is required"],
    "admission: {allowlist: [ana]}": ["admission.allowlist is set, but admission.mode is jwt; expected allowlist"],
    "secrets: {adminToken: {key: A2A_SECRET_KEY}}": ["names the key A2A_SECRET_KEY twice"],
    "internalTLS: {existingSecret: tls, certManager: {enabled: true}}": ["existingSecret or certManager, not both"],
    "internalTLS: {certManager: {issuerRef: {name: ca}}}": ["issuerRef has no effect"],
    "{extraCA: &ca {configMap: ca, secret: ca}, postgres: {ca: *ca}}": [
        "extraCA accepts a configMap or a secret, not both",
        "postgres.ca accepts",
    ],
    "publicUrl: http://localhost:8123": ["publicUrl is on loopback"],
    "{publicUrl: 'http://0.0.0.0', settings: {A2A_ALLOW_LOOPBACK_URL: true}}": ["not a wildcard address"],
    "ingress: {enabled: true}": ["ingress needs a publicUrl", "ingress needs trustedProxies"],
    "{publicUrl: 'http://hub.example.com', ingress: {enabled: true, tlsSecret: tls}}": ["must start with https://"],
    "{publicUrl: 'https://192.0.2.1', httpRoute: {enabled: true}}": ["with a host name", "must name a Gateway"],
    "service: {type: LoadBalancer}": ["service.type LoadBalancer needs a publicUrl"],
    "service: {externalTrafficPolicy: Local, loadBalancerSourceRanges: [192.0.2.0/24]}": [
        "externalTrafficPolicy needs service.type",
        "loadBalancerSourceRanges needs service.type",
    ],
    "serviceMonitor: {enabled: true}": ["serviceMonitor needs networkPolicy.metricsFrom"],
    "{networkPolicy: {egress: {enabled: true}}, telemetry: {otlp: {endpoint: 'http://collector:4318'}}}": [
        "egress.postgres needs a rule",
        "egress.otlp needs a rule",
    ],
    "networkPolicy: {enabled: false, egress: {enabled: true}}": ["egress.enabled has no effect"],
    "telemetry: {otlp: {headersSecret: otlp}}": ["headersSecret has no effect"],
    "defaults: {serviceAccount: {create: false}}": ["serviceAccount.name is required"],
    "defaults: {serviceAccount: {name: hub}}": ["another service creates the account hub"],
    "services: {identity: {extraEnv: [{name: A2A_ADMISSION, value: open}]}}": ["identity sets A2A_ADMISSION"],
}


@pytest.fixture(scope="module")
def production_manifest():
    return render_chart("production")


def get_render_error(values):
    arguments = ["template", "hub", CHART_DIRECTORY, GENERATE_OFFLINE_FLAG]
    result = run_helm(*arguments, example="minimal", values=yaml.safe_load(values))
    assert result.returncode == 1
    return result.stderr


@pytest.mark.parametrize("name", MALFORMED_VALUES)
def test_schema_error_reports_the_malformed_value(name):
    message = get_render_error(MALFORMED_VALUES[name])
    assert "schema" in message
    assert re.search(name, message)


@pytest.mark.parametrize("values", CONTRADICTORY_VALUES)
def test_contradictory_values_are_rejected_with_their_causes(values):
    message = get_render_error(values)
    assert [cause for cause in CONTRADICTORY_VALUES[values] if cause not in message] == []


@pytest.mark.parametrize("example", EXAMPLE_NAMES)
def test_an_example_passes_lint(example):
    result = run_helm("lint", "--strict", CHART_DIRECTORY, GENERATE_OFFLINE_FLAG, example=example)
    assert result.returncode == 0, result.stdout


@pytest.mark.parametrize(("example", "values"), [("minimal", {}), ("trial", {"secrets": {"existingSecret": "own"}})])
def test_secrets_are_not_generated_without_cluster_access(example, values):
    result = run_helm("template", "hub", CHART_DIRECTORY, example=example, values=values)
    assert (result.returncode, result.stdout) == (1, "")
    assert "every render would replace them: set secrets.existingSecret" in result.stderr


def test_each_pod_has_only_the_secrets_it_needs():
    manifest = render_chart("production", {"s3": {"existingSecret": "hub-stores"}})
    secret_names = {}
    for component, pod in manifest.get_pods().items():
        assert "envFrom" not in get_container(pod)
        assert pod["spec"]["automountServiceAccountToken"] is False
        secret_names[component] = {
            name for name, entry in get_env(pod).items() if "secretKeyRef" in entry.get("valueFrom", {})
        }
        secret_names[component] |= {
            volume["secret"]["secretName"] for volume in pod["spec"].get("volumes", []) if "secret" in volume
        }

    token_name, key_name, postgres_url_name, redis_url_name = (
        "A2A_INTERNAL_TOKEN",
        "A2A_SECRET_KEY",
        "A2A_DATABASE_URL",
        "A2A_REDIS_URL",
    )
    assert secret_names == {
        "gateway": {"hub-a2a-hub-gateway-tls", token_name},
        "identity": {
            "hub-a2a-hub-identity-tls",
            token_name,
            key_name,
            postgres_url_name,
            "A2A_OWNER_JWT_SECRET",
            "A2A_ADMIN_TOKEN",
        },
        "directory": {"hub-a2a-hub-directory-tls", token_name, key_name, postgres_url_name, redis_url_name},
        "router": {"hub-a2a-hub-router-tls", token_name, key_name, postgres_url_name, redis_url_name},
        "artifacts": {
            "hub-a2a-hub-artifacts-tls",
            token_name,
            postgres_url_name,
            "AWS_ACCESS_KEY_ID",
            "AWS_SECRET_ACCESS_KEY",
        },
        "migrate": {postgres_url_name},
        "backup": {
            token_name,
            key_name,
            postgres_url_name,
            "A2A_OWNER_JWT_SECRET",
            "A2A_ADMIN_TOKEN",
            "AWS_ACCESS_KEY_ID",
            "AWS_SECRET_ACCESS_KEY",
        },
        "bind-volume": set(),
        "test": set(),
    }


def test_only_artifacts_and_backups_have_the_workload_identity(production_manifest):
    def has_role(service):
        account = production_manifest.get_resource(
            "ServiceAccount", production_manifest.get_pods()[service]["spec"]["serviceAccountName"]
        )
        return "eks.amazonaws.com/role-arn" in account["metadata"].get("annotations", {})

    assert list(filter(has_role, [*SERVICES, "backup"])) == ["artifacts", "backup"]
    assert "AWS_ACCESS_KEY_ID" not in get_env(production_manifest.get_pods()["artifacts"])


def test_network_policies_allow_only_a_services_callers():
    policy_values = {"gatewayFrom": [{"ipBlock": {"cidr": "192.0.2.0/24"}}]}
    manifest = render_chart("trial", {"networkPolicy": policy_values, "backup": {"enabled": True}})
    pods = manifest.get_pods()
    callers = {
        f"{callee} {name}": {caller for caller in pods if manifest.allows_connection(caller, callee, port)}
        for callee, pod in pods.items()
        for name, port in get_ports(pod).items()
    }
    assert {port: allowed_callers for port, allowed_callers in callers.items() if allowed_callers} == {
        "gateway api": {"test"},
        "identity api": {"gateway", "directory", "router"},
        "directory api": {"gateway", "router"},
        "router api": {"gateway", "artifacts"},
        "artifacts api": {"gateway"},
        "postgres store": {"identity", "directory", "router", "artifacts", "migrate", "backup"},
        "redis store": {"directory", "router"},
        "s3 store": {"artifacts", "backup"},
    }


def test_a_pod_may_connect_only_to_the_stores_that_it_uses(production_manifest):
    def find_components_with_egress(port):
        return {
            get_labels(policy)[COMPONENT_LABEL]
            for policy in production_manifest.filter_by_kind("NetworkPolicy")
            for rule in policy["spec"]["egress"]
            if {"port": port} in rule.get("ports", []) or (port is None and "ports" not in rule)
        }

    assert all(
        "Egress" in policy["spec"]["policyTypes"] for policy in production_manifest.filter_by_kind("NetworkPolicy")
    )
    # The rule for webhooks and remote agents has no ports: it excludes private addresses instead.
    assert find_components_with_egress(None) == {"gateway", "router"}
    assert find_components_with_egress(5432) == {"identity", "directory", "router", "artifacts", "migrate", "backup"}
    assert find_components_with_egress(6379) == {"directory", "router"}
    assert find_components_with_egress(25) == set()
    assert find_components_with_egress(443) == {"artifacts", "backup"}
    assert find_components_with_egress(4317) == set(SERVICES)


def test_the_grace_period_exceeds_the_drain_time(production_manifest):
    for service in SERVICES:
        pod = production_manifest.get_pods()[service]
        # After the delay the hub takes up to 7.5 s to stop, and 1 s to export its spans.
        assert pod["spec"]["terminationGracePeriodSeconds"] > int(get_env(pod)["A2A_DRAIN_DELAY"]["value"]) + 8.5


@pytest.mark.parametrize("service", SERVICES[1:])
def test_a_service_has_a_headless_url_and_a_fallback_url_that_its_certificate_covers(production_manifest, service):
    variable = get_env(production_manifest.get_pods()["gateway"])[f"A2A_{service.upper()}_URL"]
    urls = [urlsplit(url) for url in variable["value"].split(",")]
    names = [url.hostname.partition(".")[0] for url in urls]
    cluster_ips = [production_manifest.get_resource("Service", name)["spec"].get("clusterIP") for name in names]
    assert cluster_ips == ["None", None]
    assert {production_manifest.resolve_endpoint(name, urls[0].port)[0] for name in names} == {service}
    certificate = production_manifest.get_resource("Certificate", f"hub-a2a-hub-{service}")
    assert certificate["spec"]["dnsNames"] == [url.hostname for url in urls]


def test_images_have_a_full_version_or_a_digest():
    images = {get_container(pod)["image"] for pod in render_chart("trial").get_pods().values()}
    assert [image for image in images if not re.search(r"@sha256:|:\d+\.\d+", image)] == []


def test_the_backup_volume_is_retained_on_uninstall(production_manifest):
    claim = production_manifest.get_resource("PersistentVolumeClaim", "hub-a2a-hub-backup")
    assert claim["metadata"]["annotations"]["helm.sh/resource-policy"] == "keep"


def test_a_backup_can_use_an_existing_claim_and_omit_the_secrets():
    manifest = render_chart("production", {"backup": {"includeSecrets": False, "volume": {"existingClaim": "own"}}})
    pod = manifest.get_pods()["backup"]
    assert manifest.filter_by_kind("PersistentVolumeClaim") == []
    assert {"name": "backups", "persistentVolumeClaim": {"claimName": "own"}} in pod["spec"]["volumes"]
    assert "--no-secrets" in get_container(pod)["args"]
    assert "A2A_SECRET_KEY" not in get_env(pod)


@pytest.mark.parametrize(
    ("values", "expected_arguments"),
    [
        ({"backup": "20270110T030000.000Z"}, ["restore", "/var/backups/a2a-hub/20270110T030000.000Z"]),
        ({"inPlace": True, "keepTokens": True}, ["restore", "--in-place", "--keep-tokens"]),
    ],
)
def test_a_restore_removes_every_other_client_of_the_database(values, expected_arguments):
    pods = render_chart("production", {"restore": {"enabled": True, **values}}).get_pods()
    assert [component for component, pod in pods.items() if "A2A_DATABASE_URL" in get_env(pod)] == ["restore"]
    assert get_container(pods["restore"])["args"] == expected_arguments


def test_prometheus_scrapes_each_service_once_with_the_labels_of_the_alerts(production_manifest):
    monitor = production_manifest.get_resource("ServiceMonitor", "hub-a2a-hub")["spec"]
    selector, (scrape_endpoint,) = monitor["selector"]["matchLabels"].items(), monitor["endpoints"]
    names = [
        resource["metadata"]["name"]
        for resource in production_manifest.filter_by_kind("Service")
        if selector <= get_labels(resource).items()
    ]
    assert sorted(production_manifest.resolve_endpoint(name, scrape_endpoint["port"])[0] for name in names) == sorted(
        SERVICES
    )
    assert {
        rule["targetLabel"]: rule.get("replacement") or rule["sourceLabels"] for rule in scrape_endpoint["relabelings"]
    } == {
        "job": "a2a-hub",
        "component": ["__meta_kubernetes_pod_label_" + re.sub(r"\W", "_", COMPONENT_LABEL)],
    }
    alerts = yaml.safe_load((CHART_DIRECTORY / "files/alerts.yaml").read_text())
    assert production_manifest.get_resource("PrometheusRule", "hub-a2a-hub")["spec"] == alerts


def test_proxies_route_the_public_url_and_grpc_to_the_gateway():
    manifest = render_chart("gitops", {"httpRoute": {"enabled": True, "parentRefs": [{"name": "public"}]}})
    routes = []
    for (rule,) in (ingress["spec"]["rules"] for ingress in manifest.filter_by_kind("Ingress")):
        (path,) = rule["http"]["paths"]
        service = path["backend"]["service"]
        routes.append((rule["host"], path["path"].rstrip("/"), service["name"], service["port"]["number"]))
    route = manifest.get_resource("HTTPRoute", "hub-a2a-hub")["spec"]
    for rule in route["rules"]:
        (match,), (backend,) = rule["matches"], rule["backendRefs"]
        routes.append((*route["hostnames"], match["path"]["value"], backend["name"], backend["port"]))

    http_route = ("api.example.com", "/hub", "hub-a2a-hub", 80)
    grpc_route = ("api.example.com", "/lf.a2a.v1.A2AService", "hub-a2a-hub-grpc", 80)
    assert routes == [http_route, grpc_route] * 2
    assert {manifest.resolve_endpoint(name, port) for *_, name, port in routes} == {("gateway", 8123)}


def test_a_service_overrides_the_defaults_with_false_zero_or_an_empty_list():
    overrides = {"autoscaling": {"enabled": False}, "replicas": 0, "topologySpreadConstraints": []}
    manifest = render_chart("production", {"services": {"identity": overrides}})
    autoscaled_names = {
        resource["spec"]["scaleTargetRef"]["name"] for resource in manifest.filter_by_kind("HorizontalPodAutoscaler")
    }
    for service in SERVICES:
        name, is_default = f"hub-a2a-hub-{service}", service != "identity"
        spec = manifest.get_resource("Deployment", name)["spec"]
        assert (name in autoscaled_names) == is_default
        assert spec.get("replicas") == (None if is_default else 0)
        assert ("topologySpreadConstraints" in spec["template"]["spec"]) == is_default
        assert manifest.select_components(
            manifest.get_resource("PodDisruptionBudget", name)["spec"]["selector"]["matchLabels"]
        ) == {service}


def test_large_numbers_are_rendered_without_an_exponent(production_manifest):
    assert (
        get_env(production_manifest.get_pods()["artifacts"])["A2A_MAX_STORAGE_BYTES_PER_OWNER"]["value"]
        == "10737418240"
    )


def test_long_release_names_produce_short_and_distinct_names():
    values = {"backup": {"enabled": True}}
    first_names, second_names = (
        {resource["metadata"]["name"] for resource in render_chart("trial", values, release="x" * 52 + suffix)}
        for suffix in "ab"
    )
    assert max(map(len, first_names)) <= 63
    assert not first_names & second_names


def test_rendering_with_existing_secrets_is_deterministic():
    assert render_chart("gitops") == render_chart("gitops")
