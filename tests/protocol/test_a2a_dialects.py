"""A message sent in one dialect is read unchanged in every other."""

import base64
import json

import pytest
from hypothesis import HealthCheck, Phase, example, given, settings
from hypothesis import strategies as st

from harness import assert_success, build_message, build_rpc_body, get_state, make_unique_name
from protocol import v03
from protocol.bindings import ALL_BINDINGS, V03, V1_BINDINGS, Grpc, JsonRpc, Rest


class Relay:
    """The dialect of `/rpc`: v1.0 enum values with v0.3 parts."""

    def __init__(self, caller, target):
        self.caller, self.target = caller, target

    def call_method(self, _method, params):
        relay_message = params["message"] | {"parts": [v03.write_part(part) for part in params["message"]["parts"]]}
        return {
            "task": assert_success(
                self.caller.call_rpc_method(
                    "message/send", {"message": relay_message, "metadata": {"to": self.target.id}}
                )
            )
        }

    def get_task(self, task):
        relay_task = self.caller.get_task(task)
        return relay_task | {
            key: [v03.read_parts(entry) for entry in relay_task.get(key, [])] for key in ("history", "artifacts")
        }


DIALECTS = [*ALL_BINDINGS, Relay]
JSON_DIALECTS = [JsonRpc, Rest, V03, Relay]

text_strategy = st.text(st.characters(codec="utf-8") | st.sampled_from('\0\u2028\r\n"\\\ufeff😀'), max_size=12)
name_strategy = st.text("abcXYZ019-_.é", min_size=1, max_size=8)
# gRPC carries numbers as doubles, so these are the values that every dialect represents exactly.
number_strategy = st.integers(-(2**53), 2**53) | st.floats(-1e15, 1e15).filter(lambda number: not number.is_integer())
key_strategy = text_strategy | st.sampled_from(["kind", "snake_case", "text", "parts", "value"])
value_strategy = st.recursive(
    st.none() | st.booleans() | number_strategy | text_strategy,
    lambda child_strategy: (
        st.lists(child_strategy, max_size=3) | st.dictionaries(key_strategy, child_strategy, max_size=3)
    ),
    max_leaves=6,
)
metadata_field = {"metadata": st.dictionaries(key_strategy, value_strategy, min_size=1, max_size=3)}
file_attributes = {"filename": name_strategy, "mediaType": st.sampled_from(["image/png", "text/csv; header=present"])}
base64_strategy = st.binary(max_size=20).map(lambda raw_bytes: base64.b64encode(raw_bytes).decode())
part_strategy = st.one_of(
    st.fixed_dictionaries({"text": text_strategy}, optional=metadata_field),
    st.fixed_dictionaries({"data": value_strategy}, optional=metadata_field),
    st.fixed_dictionaries({"raw": base64_strategy}, optional=metadata_field | file_attributes),
    st.fixed_dictionaries(
        {"url": name_strategy.map("urn:example:{}".format)}, optional=metadata_field | file_attributes
    ),
)
content_strategy = st.fixed_dictionaries(
    {"parts": st.lists(part_strategy, min_size=1, max_size=4)},
    optional=metadata_field
    | {"extensions": st.lists(name_strategy.map("urn:example:{}".format), min_size=1, max_size=2)},
)


def submit_message(dialect, pair, sent_message):
    return dialect(*pair).call_method(
        "SendMessage", {"message": sent_message, "configuration": {"returnImmediately": True}}
    )["task"]


def dump_canonical_json(value, dialect=None):
    """Returns `value` as JSON, in which 1, 1.0 and true differ. For gRPC, which has only doubles, 1.0 becomes 1."""
    text = json.dumps(value, sort_keys=True)
    if dialect is Grpc:
        return json.dumps(
            json.loads(
                text, parse_float=lambda literal: int(float(literal)) if float(literal).is_integer() else float(literal)
            )
        )
    return text


@pytest.mark.parametrize("sender", DIALECTS)
@settings(
    max_examples=25,
    derandomize=True,
    database=None,
    deadline=None,
    phases=[Phase.explicit, Phase.generate],
    suppress_health_check=[HealthCheck.too_slow],
)
@given(content=content_strategy)
@example(content={"parts": [{"text": ""}, {"data": None}, {"data": {}}, {"raw": ""}, {"text": "\0\u2028"}]})
@example(content={"parts": [{"data": {"whole": 1, "half": 0.5, "\0": [True, None]}, "metadata": {"page": 1}}]})
def test_a_message_and_its_echo_read_the_same_in_every_dialect(pair, sender, content):
    sent_message = build_message(**content)
    task = submit_message(sender, pair, sent_message)
    echo_artifact = {"artifactId": "echo", **content}
    pair[1].update_task(task, "completed", artifacts=[echo_artifact])
    expected_values = [sent_message | {"taskId": task["id"], "contextId": task["contextId"]}, echo_artifact]
    for reader in DIALECTS:
        received_task = reader(*pair).get_task(task)
        assert dump_canonical_json(
            [received_task["history"][0], received_task["artifacts"][0]], reader
        ) == dump_canonical_json(expected_values), reader.__name__


@pytest.mark.parametrize("sender", JSON_DIALECTS)
def test_64_bit_integers_pass_between_the_json_dialects(pair, sender):
    data = {"max": 2**64 - 1, "min": -(2**63), "odd": 2**53 + 1, "float": 1.0}
    task = submit_message(sender, pair, build_message(parts=[{"data": data}], metadata=data))
    for reader in JSON_DIALECTS:
        [received_message] = reader(*pair).get_task(task)["history"]
        assert (
            dump_canonical_json(received_message["parts"][0]["data"])
            == dump_canonical_json(received_message["metadata"])
            == dump_canonical_json(data)
        )


def test_text_and_data_keep_filename_and_media_type_between_v1_bindings(pair, v1_binding):
    annotated_parts = [
        {"text": "# Hi", "mediaType": "text/markdown", "filename": "a.md"},
        {"data": [1], "filename": "b.json"},
    ]
    task = submit_message(v1_binding, pair, build_message(parts=annotated_parts))
    assert [reader(*pair).get_task(task)["history"][0]["parts"] for reader in V1_BINDINGS] == [annotated_parts] * 3


@pytest.mark.parametrize("binding", [JsonRpc, Rest])
def test_every_protojson_field_name_and_encoding_is_accepted(client):
    part = {"raw": "-_8", "media_type": "image/png", "filename": None}
    sent_message = {
        "message_id": make_unique_name("m"),
        "role": 1,
        "context_id": "snake-case",
        "task_id": None,
        "parts": [part],
        "new": 1,
    }
    params = {
        "message": sent_message,
        "configuration": {"return_immediately": True, "history_length": "1"},
        "newer": {},
    }
    [received_message] = client.call_method("SendMessage", params)["task"]["history"]
    assert (received_message["messageId"], received_message["role"], received_message["contextId"]) == (
        sent_message["message_id"],
        "ROLE_USER",
        "snake-case",
    )
    assert received_message["parts"] == [{"raw": "+/8=", "mediaType": "image/png"}]


def test_blocking_is_read_as_the_inverse_of_return_immediately(pair, scripted_pair):
    assert get_state(JsonRpc(*pair).send_message(configuration={"blocking": False})) == "SUBMITTED"
    assert get_state(JsonRpc(*scripted_pair).send_message(configuration={"blocking": True})) == "COMPLETED"


@pytest.mark.parametrize("content_type", [None, "application/x-www-form-urlencoded", "application/a2a+json"])
def test_an_older_client_needs_no_version_and_no_json_content_type(scripted_pair, content_type):
    caller, executor = scripted_pair
    body = json.dumps(build_rpc_body("SendMessage", {"message": build_message()}))
    response = caller.post(executor.url, content=body, headers={"Content-Type": content_type} if content_type else {})
    assert get_state(assert_success(response)["task"]) == "COMPLETED"


def test_rest_responds_with_the_a2a_media_type_unless_only_json_is_accepted(pair):
    caller, executor = pair
    for accept_header, expected_type in (
        ("*/*", "application/a2a+json"),
        ("application/a2a+json", "application/a2a+json"),
        ("application/json, */*", "application/a2a+json"),
        ("application/json", "application/json"),
    ):
        assert (
            caller.get(f"{executor.url}tasks", headers={"Accept": accept_header}).headers["Content-Type"]
            == expected_type
        )
