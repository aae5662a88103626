"""The chart on a real API server."""

import pytest

from chart.helm import CHART_DIRECTORY, EXAMPLE_NAMES, SERVICES, get_container, get_env, render_chart


def fetch_resources(release, manifest, *kinds):
    return {
        resource["metadata"]["name"]: release.server.get_resource(resource).raise_for_status().json()
        for resource in manifest.filter_by_kind(*kinds)
    }


def fetch_secrets(release, manifest):
    return {name: secret["data"] for name, secret in fetch_resources(release, manifest, "Secret").items()}


def find_restarted_services(old_manifest, new_manifest):
    return {name for name in SERVICES if old_manifest.get_pods()[name] != new_manifest.get_pods()[name]}


def build_pod(release, template):
    """Returns the pod that a controller would create from `template`, with a stub for a StatefulSet's claim."""
    spec = template["spec"]
    volumes = [*spec.get("volumes", []), {"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]
    metadata = {"name": "pod", "namespace": release.namespace, "labels": template["metadata"]["labels"]}
    return {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec | {"volumes": volumes}}


@pytest.mark.parametrize("example", EXAMPLE_NAMES)
def test_an_example_installs_and_upgrades_at_the_restricted_level(release, example):
    initial_manifest = release.deploy_example(example)
    for resource in initial_manifest + [
        build_pod(release, template) for template in initial_manifest.get_pods().values()
    ]:
        response = release.server.apply_resource(resource, dry_run=True)
        assert response.is_success, response.text
        assert "Warning" not in response.headers
    generated_secrets = fetch_secrets(release, initial_manifest)
    assert bool(generated_secrets) == (example in ("minimal", "trial"))

    upgraded_manifest = release.deploy_example(example, {"image": {"tag": "next"}})

    hook = upgraded_manifest.get_resource("Job", "hub-a2a-hub-await-migration")
    upgraded_manifest.remove(hook)
    assert fetch_secrets(release, upgraded_manifest) == generated_secrets
    workloads = fetch_resources(release, upgraded_manifest, "Deployment", "Job").values()
    assert {get_container(workload["spec"]["template"])["image"].split(":")[-1] for workload in workloads} == {"next"}
    assert {release.server.get_resource(job).status_code for job in initial_manifest.filter_by_kind("Job")} == {404}
    release.server.apply_resource(hook, dry_run=True).raise_for_status()


def test_server_rejects_a_pod_security_violation_and_an_unknown_field(release):
    insecure_values = {"services": {"router": {"securityContext": {"allowPrivilegeEscalation": True}}}}
    assert "would violate PodSecurity" in release.try_deploy("minimal", insecure_values).stderr

    response = release.server.apply_resource(
        build_pod(release, render_chart("minimal", insecure_values).get_pods()["router"])
    )
    assert response.status_code == 403
    assert "violates PodSecurity" in response.text

    manifest = render_chart("production")
    for resource in manifest.filter_by_kind("Deployment")[0], *manifest.filter_by_kind("ServiceMonitor"):
        resource["metadata"]["namespace"] = release.namespace
        resource["spec"]["selectr"] = {}
        response = release.server.apply_resource(resource, dry_run=True)
        assert response.is_error
        assert "selectr" in response.text


def test_generated_secrets_persist_after_uninstall_and_are_never_silently_replaced(release):
    initial_manifest = release.deploy_example("trial")
    generated_secrets = fetch_secrets(release, initial_manifest)
    values = [value for data in generated_secrets.values() for value in data.values()]
    assert len(set(values)) == len(values) == 10

    assert release.run_helm("uninstall", "hub").returncode == 0
    assert fetch_secrets(release, initial_manifest) == generated_secrets
    assert release.deploy_example("trial").get_pods() == initial_manifest.get_pods()
    assert fetch_secrets(release, initial_manifest) == generated_secrets

    release.server.http.delete(
        release.server.build_path(release.build_secret("hub-a2a-hub-generated"))
    ).raise_for_status()
    assert "the generated Secret hub-a2a-hub-generated cannot be read" in release.try_deploy("trial").stderr


def test_secrets_are_generated_for_a_namespace_that_does_not_exist_yet(release):
    release.namespace += "-new"
    result = release.run_helm("install", "hub", CHART_DIRECTORY, "--create-namespace", example="trial")
    assert result.returncode == 0, result.stderr
    assert release.server.get_resource(release.build_secret("hub-a2a-hub-generated")).is_success


def test_a_changed_secret_restarts_only_the_pods_that_use_it(release):
    def apply_secret(data):
        release.server.apply_resource(release.build_secret("hub-stores", stringData=data)).raise_for_status()

    data = dict.fromkeys(["A2A_DATABASE_URL", "A2A_REDIS_URL", "AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"], "old")
    apply_secret(data)
    initial_manifest = release.deploy_example("minimal")

    apply_secret(data | {"A2A_REDIS_URL": "new"})
    assert find_restarted_services(initial_manifest, release.deploy_example("minimal")) == {"directory", "router"}

    result = release.try_deploy("minimal", {"postgres": {"key": "uri"}})
    assert "the Secret hub-stores has no key uri, which is needed for A2A_DATABASE_URL" in result.stderr


def test_a_generated_secret_rotates_in_three_upgrades(release):
    def build_key_values(key, secondary_key=""):
        return {"secrets": {"secretKey": {"key": key, "secondaryKey": secondary_key}}}

    def get_router_keys(manifest):
        stored_keys, env = (
            fetch_secrets(release, manifest)["hub-a2a-hub-generated"],
            get_env(manifest.get_pods()["router"]),
        )
        names = [name for name in ("A2A_SECRET_KEY", "A2A_SECRET_KEY_SECONDARY") if name in env]
        return [stored_keys[env[name]["valueFrom"]["secretKeyRef"]["key"]] for name in names]

    initial_manifest = release.deploy_example("minimal")
    (old_key,) = get_router_keys(initial_manifest)
    assert "first add it as secondaryKey" in release.try_deploy("minimal", build_key_values("NEXT")).stderr

    upgraded_manifest = release.deploy_example("minimal", build_key_values("A2A_SECRET_KEY", "NEXT"))
    signing_key, new_key = get_router_keys(upgraded_manifest)
    assert signing_key == old_key != new_key
    assert find_restarted_services(initial_manifest, upgraded_manifest) == {"identity", "directory", "router"}
    assert get_router_keys(release.deploy_example("minimal", build_key_values("NEXT", "A2A_SECRET_KEY"))) == [
        new_key,
        old_key,
    ]
    assert get_router_keys(release.deploy_example("minimal", build_key_values("NEXT"))) == [new_key]
    assert old_key not in fetch_secrets(release, initial_manifest)["hub-a2a-hub-generated"].values()
