"""The SDK's exceptions, and the parser for error responses."""

from http import HTTPStatus
from typing import Any

import httpx

_ERROR_INFO_TYPE = "type.googleapis.com/google.rpc.ErrorInfo"
# From a proxy, these statuses reject one request. Any other error status means that the hub is unavailable.
_REQUEST_ERROR_STATUSES = {400, 401, 403, 413, 429}
# JSON-RPC can report these with HTTP status 200.
_SERVER_ERROR_CODES = {"INTERNAL", "UNAVAILABLE"}


class HubError(Exception):
    """The hub rejected a call. Match on `error_code`, such as `CONTACT_REQUIRED`, because `message` may change.

    `status` is the HTTP status and `code` the JSON-RPC code, where there is one. `task_id` is set if `send` or
    `stream` failed after the hub had accepted the task: get that task instead of sending the message again.
    `request_id` is the response's `X-Request-Id`, which identifies the request in the hub's logs.
    """

    def __init__(
        self,
        message: str,
        *,
        status: int | None = None,
        code: int | None = None,
        error_code: str | None = None,
        hint: str = "",
        retry_after: float = 0,
        request_id: str | None = None,
    ) -> None:
        description = f"{message} ({hint})" if hint else message
        is_server_error = (status or 0) >= HTTPStatus.INTERNAL_SERVER_ERROR or error_code in _SERVER_ERROR_CODES
        super().__init__(f"{description} [request id {request_id}]" if request_id and is_server_error else description)
        self.message = message
        self.status = status
        self.code = code
        self.error_code = error_code
        self.hint = hint
        self.retry_after = retry_after
        self.request_id = request_id
        self.task_id: str | None = None

    @property
    def is_transient(self) -> bool:
        """Whether the same call may succeed later."""
        return self.status == HTTPStatus.TOO_MANY_REQUESTS or (self.status or 0) >= HTTPStatus.INTERNAL_SERVER_ERROR


class HubUnreachable(HubError):
    """No complete response was received, so the call may or may not have taken effect."""

    @property
    def is_transient(self) -> bool:
        return True


class CredentialError(HubError):
    """The agent's token is missing, expired or revoked."""


class TenantSuspended(HubError):
    """The hub's admin has suspended the agent's tenant. Its tokens work again once the tenant is resumed."""


_ERROR_CLASSES: dict[str | None, type[HubError]] = {
    "INVALID_CREDENTIAL": CredentialError,
    "TENANT_SUSPENDED": TenantSuspended,
}


def _get_error_metadata(rpc_error: dict[str, Any]) -> dict[str, Any]:
    """Returns `ErrorInfo.metadata` of a JSON-RPC error, which has the `code` and `hint` of a relay error."""
    details = rpc_error.get("data")
    for detail in details if isinstance(details, list) else []:
        if isinstance(detail, dict) and detail.get("@type") == _ERROR_INFO_TYPE:
            return detail.get("metadata") or {}
    return {}


def parse_error_response(response: httpx.Response) -> HubError:
    """Parses a relay error, a JSON-RPC error or a proxy's error response."""
    try:
        body = response.json()
    except ValueError:
        body = None
    fields: dict[str, Any] = body if isinstance(body, dict) else {}
    error = fields.get("error") or f"HTTP {response.status_code}"
    if isinstance(error, dict):
        message, rpc_code, metadata = error.get("message", ""), error.get("code"), _get_error_metadata(error)
    else:
        message, rpc_code, metadata = error, None, fields
    error_code = metadata["code"] if isinstance(metadata.get("code"), str) else None
    retry_after = response.headers.get("Retry-After", "")
    error_class = _ERROR_CLASSES.get(error_code, HubError)
    if "error" not in fields and response.is_error and response.status_code not in _REQUEST_ERROR_STATUSES:
        error_class = HubUnreachable
    return error_class(
        str(message),
        status=response.status_code,
        code=rpc_code,
        error_code=error_code,
        hint=metadata.get("hint") or "",
        retry_after=int(retry_after) if retry_after.isdecimal() else 0,
        request_id=response.headers.get("X-Request-Id") or metadata.get("requestId"),
    )
