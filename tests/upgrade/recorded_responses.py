"""Sends a recorded request, and compares its response with the recorded one."""

from collections.abc import Iterator
from typing import Any

import httpx

from harness import Hub

# Presence depends on earlier requests, a page token is encrypted with a random nonce, and a card's signature covers
# the fields that a later release may add.
VARYING_FIELDS = {"online", "lastSeen", "nextPageToken", "signatures"}


def send_request(hub: Hub, tokens: dict[str, str], request: dict) -> httpx.Response:
    """`request["credential"]` is a key of `tokens`, or None for an anonymous request."""
    token = request["credential"] and tokens[request["credential"]]
    return hub.request(
        request["method"], request["path"], token, json=request.get("body"), headers=request.get("headers")
    )


def summarize_response(response: httpx.Response) -> dict:
    """Omits the body of an error, because error texts are not part of the stored format."""
    summary = {"status": response.status_code}
    if response.is_success:
        summary["body"] = remove_varying_fields(response.json())
    return summary


def remove_varying_fields(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: remove_varying_fields(item) for name, item in value.items() if name not in VARYING_FIELDS}
    return [remove_varying_fields(item) for item in value] if isinstance(value, list) else value


def find_differences(expected: Any, actual: Any, path: str) -> Iterator[str]:
    """Yields one line for each difference. An object in `actual` may have additional fields."""
    if isinstance(expected, dict) and isinstance(actual, dict):
        for name, value in expected.items():
            if name in actual:
                yield from find_differences(value, actual[name], f"{path}.{name}")
            else:
                yield f"{path}.{name}: missing"
    elif isinstance(expected, list) and isinstance(actual, list):
        if len(expected) != len(actual):
            yield f"{path}: expected {len(expected)} items, got {len(actual)}"
        for index, (expected_item, actual_item) in enumerate(zip(expected, actual, strict=False)):
            yield from find_differences(expected_item, actual_item, f"{path}[{index}]")
    elif expected != actual or isinstance(expected, bool) != isinstance(actual, bool):
        yield f"{path}: expected {expected!r}, got {actual!r}"
