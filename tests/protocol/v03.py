"""Translates between v1.0 and v0.3 JSON, and asserts that the hub's responses are valid v0.3."""

from harness import format_state

METHODS = {
    "SendMessage": "message/send",
    "SendStreamingMessage": "message/stream",
    "GetTask": "tasks/get",
    "CancelTask": "tasks/cancel",
    "SubscribeToTask": "tasks/resubscribe",
    "CreateTaskPushNotificationConfig": "tasks/pushNotificationConfig/set",
    "GetTaskPushNotificationConfig": "tasks/pushNotificationConfig/get",
    "ListTaskPushNotificationConfigs": "tasks/pushNotificationConfig/list",
    "DeleteTaskPushNotificationConfig": "tasks/pushNotificationConfig/delete",
    "GetExtendedAgentCard": "agent/getAuthenticatedExtendedCard",
}
ROLES = {"user": "ROLE_USER", "agent": "ROLE_AGENT"}
FILE_FIELDS = {"bytes": "raw", "uri": "url", "name": "filename", "mimeType": "mediaType"}
PAYLOAD_KEYS = {
    "task": "task",
    "message": "message",
    "status-update": "statusUpdate",
    "artifact-update": "artifactUpdate",
}
WRAPPED_DATA_KEY = "data_part_compat"


def omit_keys(value, *keys):
    return {key: item for key, item in value.items() if key not in keys}


def write_params(method, params):
    if method in ("SendMessage", "SendStreamingMessage"):
        configuration = dict(params.get("configuration", {}))
        if "returnImmediately" in configuration:
            configuration["blocking"] = not configuration.pop("returnImmediately")
        if "taskPushNotificationConfig" in configuration:
            configuration["pushNotificationConfig"] = write_push_config(configuration.pop("taskPushNotificationConfig"))
        return params | {"message": write_message(params["message"]), "configuration": configuration}
    if method == "CreateTaskPushNotificationConfig":
        return {"taskId": params["taskId"], "pushNotificationConfig": write_push_config(params)}
    if "PushNotification" in method:
        return {"id": params["taskId"]} | ({"pushNotificationConfigId": params["id"]} if "id" in params else {})
    return params


def write_push_config(config):
    v03_config = omit_keys(config, "taskId")
    if authentication := config.get("authentication"):
        v03_config["authentication"] = {"schemes": [authentication["scheme"]], **omit_keys(authentication, "scheme")}
    return v03_config


def write_message(message):
    v03_message = message | {"kind": "message", "parts": [write_part(part) for part in message["parts"]]}
    if "role" in message:
        v03_message["role"] = message["role"].removeprefix("ROLE_").lower()
    return v03_message


def write_part(part):
    if "text" in part:
        return {"kind": "text", **part}
    if "data" in part:
        if isinstance(part["data"], dict):
            return {"kind": "data", **part}
        return {
            "kind": "data",
            "data": {"value": part["data"]},
            "metadata": part.get("metadata", {}) | {WRAPPED_DATA_KEY: True},
        }
    file = {v03_key: part[v1_key] for v03_key, v1_key in FILE_FIELDS.items() if v1_key in part}
    return {"kind": "file", "file": file, **omit_keys(part, *FILE_FIELDS.values())}


def read_result(method, result):
    match method:
        case "SendMessage" | "SendStreamingMessage" | "SubscribeToTask":
            return read_event(result)
        case "GetTask" | "CancelTask":
            return read_event(result)["task"]
        case "CreateTaskPushNotificationConfig" | "GetTaskPushNotificationConfig":
            return read_push_config(result)
        case "ListTaskPushNotificationConfigs":
            assert isinstance(result, list)
            return {"configs": [read_push_config(config) for config in result]}
        case "DeleteTaskPushNotificationConfig":
            assert result is None
            return {}
        case "GetExtendedAgentCard":
            assert result["protocolVersion"].startswith("0.3")
            return {key: result[key] for key in ("name", "description", "skills")}


def read_push_config(result):
    config = result["pushNotificationConfig"] | {"taskId": result["taskId"]}
    if authentication := config.get("authentication"):
        config["authentication"] = {"scheme": authentication["schemes"][0], **omit_keys(authentication, "schemes")}
    return config


def read_event(event):
    if event["kind"] == "message":
        return {"message": read_message(event)}
    if event["kind"] == "status-update":
        assert isinstance(event["final"], bool)
    body = omit_keys(event, "kind", "final")
    if status := body.get("status"):
        assert status["state"].islower() and "_" not in status["state"]
        body["status"] = status | {"state": format_state(status["state"])}
        if "message" in status:
            body["status"]["message"] = read_message(status["message"])
    if "artifact" in body:
        body["artifact"] = read_parts(body["artifact"])
    for key, read_item in (("artifacts", read_parts), ("history", read_message)):
        if key in body:
            body[key] = [read_item(item) for item in body[key]]
    return {PAYLOAD_KEYS[event["kind"]]: body}


def read_message(message):
    assert message["kind"] == "message"
    return read_parts(omit_keys(message, "kind")) | {"role": ROLES[message["role"]]}


def read_parts(container):
    return container | {"parts": [read_part(part) for part in container["parts"]]}


def read_part(part):
    assert part["kind"] in part, part
    v1_part = omit_keys(part, "kind", "file") | {FILE_FIELDS[key]: value for key, value in part.get("file", {}).items()}
    if part.get("metadata", {}).get(WRAPPED_DATA_KEY):
        metadata = omit_keys(v1_part.pop("metadata"), WRAPPED_DATA_KEY)
        v1_part |= {"data": part["data"]["value"]} | ({"metadata": metadata} if metadata else {})
    return v1_part
