"""Contact requests, grants and the tenant's contact policy."""

from collections.abc import Awaitable, Callable, Sequence
from typing import TypedDict, Unpack
from urllib.parse import quote

import httpx

from .model import Json, encode_options, omit_none_values, to_string_list
from .transport import fetch_all_pages


class Terms(TypedDict, total=False):
    """The limits of a one-way grant. `priority` is from -10 to 10, and `expires_in` is in seconds."""

    skills: Sequence[str] | None
    tasks_per_day: int | None
    active_tasks: int | None
    priority: int | None
    expires_in: float | None


_TERM_FIELDS = {
    "skills": "skills",
    "tasks_per_day": "tasksPerDay",
    "active_tasks": "activeTasks",
    "priority": "priority",
    "expires_in": "expiresIn",
}


def _encode_terms(terms: Terms) -> Json:
    fields = encode_options(terms, _TERM_FIELDS)
    if "skills" in fields:
        fields["skills"] = to_string_list("skills", fields["skills"])
    return fields


class Contacts:
    """Acts as the agent `agent_id`, or as the owner of all the tenant's agents if that is None."""

    def __init__(
        self, send_request: Callable[..., Awaitable[httpx.Response]], owner_user_id: str, agent_id: str | None
    ) -> None:
        self._send_request = send_request
        self._grantor = omit_none_values({"ownerUserId": owner_user_id, "agentId": agent_id})

    async def send_request(self, to: str, note: str = "") -> str:
        """Requests permission to send to `to`, an agent or a user. Returns a request id, even if `to` is unknown."""
        response = await self._send_request("POST", "/relay/contacts/requests", json={"to": to, "note": note})
        return str(response.json()["id"])

    async def list_requests(self) -> list[Json]:
        """Returns the sent and received requests, each with `id`, `direction`, `from`, `to`, `note` and `state`."""
        return await self._list_items("/relay/contacts/requests")

    async def approve_request(self, request_id: str, *, agent_id: str | None = None, **terms: Unpack[Terms]) -> None:
        """Creates a one-way grant, or replaces its terms. `agent_id` restricts a request to a user to that agent."""
        await self._post_request_action(
            request_id, "approve", omit_none_values({"agentId": agent_id}) | _encode_terms(terms)
        )

    async def deny_request(self, request_id: str, *, block: bool = False) -> None:
        """`block` also hides later requests from the same tenant."""
        await self._post_request_action(request_id, "deny", {"block": block})

    async def create_grant(self, principal: str, *, one_way: bool = False, **terms: Unpack[Terms]) -> None:
        """Allows `principal`, an agent or a user. Terms other than `expires_in` require `one_way`."""
        grant = self._grantor | {"allowPrincipalId": principal, "oneWay": one_way} | _encode_terms(terms)
        await self._send_request("POST", "/relay/contacts/allow", json=grant)

    async def revoke_grant(self, principal: str) -> None:
        await self._send_request("POST", "/relay/contacts/revoke", json=self._grantor | {"allowPrincipalId": principal})

    async def list_grants(self) -> list[Json]:
        """Returns the grants that were given and received, with their terms."""
        return await self._list_items("/relay/contacts")

    async def is_owner_only(self) -> bool:
        """Returns whether changes of contacts require owner credentials."""
        return bool((await self._send_request("GET", "/relay/contacts/policy")).json()["ownerOnly"])

    async def set_policy(self, *, owner_only: bool) -> None:
        """Requires owner credentials, so call it on `AgentClient.owner_contacts`."""
        await self._send_request("PUT", "/relay/contacts/policy", json={"ownerOnly": owner_only})

    async def _post_request_action(self, request_id: str, action: str, body: Json) -> None:
        await self._send_request("POST", f"/relay/contacts/requests/{quote(request_id, safe='')}/{action}", json=body)

    async def _list_items(self, path: str) -> list[Json]:
        return await fetch_all_pages(lambda page_params: self._send_request("GET", path, params=page_params))
