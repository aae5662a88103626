"""schemathesis generates valid and invalid requests from /openapi.json, and validates each response against it."""

import json
import os
import subprocess
import sys

import jsonschema
import pytest

from harness import assert_success, build_clean_env

MAX_EXAMPLES = os.environ.get("OPENAPI_EXAMPLES", "6")
CHECKS = "not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance"
# These routes are aliases of other routes, which are tested.
ALIAS_ROUTES = r"\{tenant\}|/a2a/v1|/jsonrpc$|/v0.3/?$|^/(a2a|message|tasks|extendedAgentCard)"
STREAMING_ROUTES = r"^/relay/(events|stream)|:subscribe|:stream"
# These routes would invalidate the credential that the other requests use.
REVOKING_ROUTES = r"/revoke$|^/relay/register"
REMOTE_ROUTE = "/relay/agents/{id}/remote"
# The `schemathesis` command with less frequent garbage collection.
SCHEMATHESIS_SCRIPT = "import gc; gc.set_threshold(200_000); from schemathesis.cli import schemathesis; schemathesis()"


@pytest.fixture(scope="module")
def hub(make_module_hub):
    # No agent processes the generated tasks, so they must time out immediately.
    return make_module_hub(A2A_QUEUE_TIMEOUT=0.01)


def remove_unsafe_parameters(document):
    """Removes `wait`, which blocks for up to 60 s, and the inputs with a URL that the hub would call."""
    del document["paths"][REMOTE_ROUTE]["put"]
    del document["components"]["schemas"]["Configuration"]["properties"]["taskPushNotificationConfig"]
    document["components"]["schemas"]["Claim"]["properties"].pop("wait")
    inbox_operation = document["paths"]["/relay/inbox/{id}"]["get"]
    inbox_operation["parameters"] = [
        parameter for parameter in inbox_operation["parameters"] if parameter["name"] != "wait"
    ]
    return document


def run_schemathesis(hub, directory, token, selection_options, parameters):
    document_path = directory / "openapi.json"
    document_path.write_text(json.dumps(remove_unsafe_parameters(assert_success(hub.get("/openapi.json")))))
    operations = [
        f"[[operations]]\ninclude-path-regex = {json.dumps(paths)}\n"
        f"parameters = {{ {', '.join(f'{json.dumps(name)} = {json.dumps(value)}' for name, value in values.items())} }}"
        for paths, values in parameters.items()
    ]
    (directory / "schemathesis.toml").write_text("\n".join(operations))
    command = [sys.executable, "-c", SCHEMATHESIS_SCRIPT, "run", document_path, "--url", hub.url, "--checks", CHECKS]
    command += ["--phases", "fuzzing", "--max-examples", MAX_EXAMPLES, "--seed", "1", "--suppress-health-check", "all"]
    command += ["--header", f"Authorization: Bearer {token}", "--generation-database", "none", *selection_options]
    result = subprocess.run(command, cwd=directory, env=build_clean_env(), capture_output=True, text=True)
    assert result.returncode == 0, result.stdout[-6000:] + result.stderr


def test_agent_routes_conform_to_the_document(hub, tmp_path):
    caller, executor = hub.register_pair()
    file = caller.upload(None, b"bytes", "notes.txt")
    task = caller.send(executor, parts=[{"text": "hello"}, {"url": file["url"]}, {"data": {"n": 1}}, {"raw": "AA=="}])
    caller.wait_for_state(task, "failed")
    request_id = assert_success(hub.register().post("/relay/contacts/requests", {"to": caller.id}))["id"]
    parameters = {
        "^/agents/": {"path.agent": executor.id, "path.id": task["id"]},
        "^/relay/tasks/": {"path.id": task["id"]},
        "^/relay/contexts/": {"path.id": task["contextId"]},
        "^/relay/(agents|inbox)/|^/.well-known": {"path.id": caller.id},
        "^/relay/contacts/requests/": {"path.id": request_id},
        "^/relay/artifacts/": {"path.id": file["artifactId"]},
    }
    excluded_routes = "|".join([ALIAS_ROUTES, STREAMING_ROUTES, REVOKING_ROUTES, "^/relay/admin"])
    run_schemathesis(hub, tmp_path, caller.token, ["--exclude-path-regex", excluded_routes], parameters)
    assert_success(caller.get("/relay/whoami"))


def test_admin_and_revoking_routes_conform_to_the_document(hub, tmp_path):
    agent = hub.register()
    assert_success(hub.post("/relay/accounts", json={"userId": "applicant", "password": "a long password"}))
    run_schemathesis(
        hub, tmp_path, agent.user_token, ["--include-path-regex", REVOKING_ROUTES], {"^/relay": {"path.id": agent.id}}
    )
    run_schemathesis(hub, tmp_path, hub.admin_token, ["--include-path-regex", "^/relay/admin"], {})


def test_every_json_response_has_a_schema(hub):
    paths = assert_success(hub.get("/openapi.json"))["paths"]
    response_contents = [
        operation["responses"]["2XX"]["content"] for methods in paths.values() for operation in methods.values()
    ]
    assert all(response_contents)
    assert all(
        "schema" in description
        for content in response_contents
        for media_type, description in content.items()
        if media_type in ("application/json", "application/a2a+json")
    )


def test_remote_server_responses_conform_to_the_document(hub):
    document, agent = assert_success(hub.get("/openapi.json")), hub.register()
    server_config = {"url": hub.register(visibility="public").url, "concurrency": 2, "cardOverrides": {"price": 1}}
    for method, body in (("put", server_config), ("get", None), ("delete", None)):
        response_body = assert_success(agent.request(method.upper(), REMOTE_ROUTE.format(id=agent.id), json=body))
        schema = document["paths"][REMOTE_ROUTE][method]["responses"]["2XX"]["content"]["application/json"]["schema"]
        jsonschema.validate(response_body, schema | {"components": document["components"]})
