"""CORS applies to the A2A, card and file routes, and to no other route (issue 174 of a2a-go)."""

import re

from harness import assert_success, build_message, build_rpc_body

ORIGIN = "https://planner.example"
ALLOW_ORIGIN = "Access-Control-Allow-Origin"
REQUEST_HEADERS = "a2a-extensions,a2a-version,authorization,content-type"
FILE_ROUTES = ("/relay/artifacts", "/relay/artifacts/x", "/relay/tasks/x/artifacts")


def send_preflight(hub, path="/agents/x/", method="POST", origin=ORIGIN):
    headers = {"Access-Control-Request-Method": method, "Access-Control-Request-Headers": REQUEST_HEADERS}
    return hub.request("OPTIONS", path, headers={"Origin": origin, **headers})


def list_routes(hub):
    """Returns the method and a matching path of every documented operation."""
    paths = assert_success(hub.get("/openapi.json"))["paths"]
    return [(method.upper(), re.sub(r"\{.*?\}", "x", path)) for path in paths for method in paths[path]]


def is_cors_route(path):
    is_private_route = re.match(r"/(rpc|relay/|healthz|readyz|openapi)|(/agents/x)?/a2a/tasks", path)
    return path in FILE_ROUTES or not is_private_route


def test_a_preflight_succeeds_for_exactly_the_a2a_card_and_file_routes(hub):
    routes = list_routes(hub)
    assert {("POST", "/rpc"), ("POST", "/relay/register"), ("GET", "/relay/admin/tenants")} < set(routes)
    assert {("POST", "/agents/x/message:send"), ("GET", "/relay/artifacts/x")} < set(routes)
    mismatched_routes = []
    for method, path in routes:
        response = send_preflight(hub, path, method)
        if (ALLOW_ORIGIN in response.headers) != is_cors_route(path):
            mismatched_routes.append((method, path, response.status_code))
        elif is_cors_route(path):
            assert (response.is_success, response.headers[ALLOW_ORIGIN]) == (True, "*"), path
            assert response.headers["Access-Control-Allow-Methods"] == method
            assert response.headers["Access-Control-Allow-Headers"] == REQUEST_HEADERS
            assert "Access-Control-Allow-Credentials" not in response.headers
    assert mismatched_routes == []


def test_results_errors_streams_and_files_are_readable(hub):
    (caller, executor), headers = hub.register_pair(), {"Origin": ORIGIN}
    file_url = caller.upload(None, b"timetable")["url"]
    stream_body = build_rpc_body("SendStreamingMessage", {"message": build_message()})
    with hub.stream(executor.url, caller.token, stream_body, headers=headers) as stream:
        responses = [
            stream.response,
            caller.get(executor.url, headers=headers),
            caller.get(file_url, headers=headers),
            caller.get(f"{executor.url}tasks/unknown", headers=headers),
            hub.call_a2a_method(executor.id, "GetTask", {"id": "unknown"}, "forged", headers=headers),
        ]
    assert [response.status_code for response in responses] == [200, 200, 200, 404, 401]
    for response in responses:
        assert response.headers[ALLOW_ORIGIN] == "*"
        exposed_headers = set(response.headers["Access-Control-Expose-Headers"].split(","))
        assert {"a2a-extensions", "content-disposition", "retry-after"} <= exposed_headers


def test_relay_responses_are_not_readable(hub):
    (caller, executor), headers = hub.register_pair(), {"Origin": ORIGIN}
    for response in (
        caller.try_send_task(executor, headers=headers),
        hub.post("/relay/register", json={}, headers=headers),
        hub.get("/relay/admin/tenants", hub.admin_token, headers=headers),
        hub.get("/console/", headers=headers),
    ):
        assert ALLOW_ORIGIN not in response.headers, response.url


def test_the_setting_restricts_or_disables_cors_and_anonymous_access_disables_it(hub, make_hub):
    restricted_hub, disabled_hub, anonymous_hub, invalid_hub = test_hubs = [
        make_hub(replica_of=hub, start=False, **settings)
        for settings in (
            {"A2A_CORS_ORIGINS": "https://Planner.example:443/, http://localhost:5173"},
            {"A2A_CORS_ORIGINS": "none"},
            {"A2A_ALLOW_ANONYMOUS": True, "A2A_PUBLIC_URL": None},
            {"A2A_CORS_ORIGINS": "https://planner.example/app"},
        )
    ]
    for test_hub in test_hubs:
        test_hub.spawn()
    assert invalid_hub.process.wait(60) != 0 and "A2A_CORS_ORIGINS" in invalid_hub.read_log()
    origins = [ORIGIN, "http://localhost:5173", "http://planner.example", f"{ORIGIN}.other.example", "null"]
    for test_hub, expected_origins in [(restricted_hub, origins[:2]), (disabled_hub, []), (anonymous_hub, [])]:
        test_hub.wait_until_ready()
        for origin in origins:
            card_response = test_hub.get("/.well-known/agent-card.json", headers={"Origin": origin})
            for response in (send_preflight(test_hub, origin=origin), card_response):
                assert response.headers.get(ALLOW_ORIGIN) == (origin if origin in expected_origins else None), origin
    card_response = restricted_hub.get("/.well-known/agent-card.json", headers={"Origin": ORIGIN})
    assert {"origin", "authorization"} <= set(card_response.headers["Vary"].lower().replace(" ", "").split(","))
