"""The client through which one agent serves and calls other agents."""

import asyncio
import os
from collections.abc import AsyncGenerator, Iterator, Sequence
from contextlib import aclosing, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Self, Unpack
from urllib.parse import quote

from . import files as transfers
from . import streaming, tracing
from .contacts import Contacts, Terms
from .credentials import Credentials
from .delegation import SendOptions, add_send_options, build_agent_key, track_child_wait
from .errors import HubError
from .files import PathLike
from .job import Handler
from .model import File, Json, State, Task, Update, create_message, omit_none_values, to_string_list
from .persona import PersonaLike, build_card, compose_next_message, run_persona
from .session import Session
from .store import DEFAULT_DIRECTORY, TokenStore
from .transport import Transport, fetch_all_pages
from .tree import TreeNode
from .usage import QueueStatus, Usage
from .worker import Worker

Attachments = Sequence[File | PathLike]

_CANCEL_TIMEOUT_SECONDS = 5


@contextmanager
def _record_task_id(task_id: str) -> Iterator[None]:
    """Sets `task_id` on a `HubError`, so that the caller can fetch the task instead of resending it."""
    try:
        yield
    except HubError as error:
        error.task_id = task_id
        raise


class AgentClient:
    """Serves and calls agents as `persona`. Use it with `async with`, or call `aclose`.

    `owner_token` (default `A2A_OWNER_TOKEN`) is required to join a tenant whose user token is not in `token_dir`.
    Replicas that do not share `token_dir` need distinct `instance` names. Calls retry for up to `retry_seconds`.
    `contacts` manages contacts with the agent's token, and `owner_contacts` with the owner's credential.
    """

    def __init__(
        self,
        hub_url: str,
        persona: PersonaLike,
        *,
        token_dir: PathLike = DEFAULT_DIRECTORY,
        owner_token: str | None = None,
        instance: str | None = None,
        public: bool = False,
        retry_seconds: float = 60,
    ) -> None:
        self.persona = persona
        self._transport = Transport(hub_url, retry_seconds)
        registration = {
            "agentId": persona.pid,
            "ownerUserId": persona.owner_user_id,
            "card": build_card(persona),
            "instance": instance,
            "visibility": "public" if public else "private",
        }
        self._credentials = Credentials(
            self._transport,
            TokenStore(Path(token_dir), self._transport.hub_url, persona.owner_user_id),
            omit_none_values(registration),
            owner_token or os.environ.get("A2A_OWNER_TOKEN"),
        )
        self._session = Session(self._transport, self._credentials)
        self._agent_key = build_agent_key(self._session, persona.pid)
        self.contacts = Contacts(self._session.send_request, persona.owner_user_id, persona.pid)
        self.owner_contacts = Contacts(self._session.send_owner_request, persona.owner_user_id, None)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()

    async def aclose(self) -> None:
        await self._credentials.aclose()
        await self._transport.aclose()

    @property
    def token(self) -> str:
        """The current token. Each renewal invalidates the previous one."""
        return self._credentials.token

    async def register(self, *, restore: bool = False, wait_for_resume: bool = False) -> None:
        """Publishes the card, stores a token and starts renewing it. Only `restore=True` restores a revoked agent.

        If the tenant is suspended it raises `TenantSuspended`, or with `wait_for_resume` retries until it is resumed.
        """
        register_once = partial(self._credentials.register_agent, restore=restore)
        await (self._transport.retry_while_suspended(register_once) if wait_for_resume else register_once())

    async def allow(self, principal: str, *, one_way: bool = False, **terms: Unpack[Terms]) -> None:
        """Grants `principal`, an agent or a user, access to this agent.

        Across tenants, both sides need a grant, unless it is `one_way`. Terms other than `expires_in` require that.
        """
        await self.contacts.create_grant(principal, one_way=one_way, **terms)

    async def agents(self, query: str | None = None) -> list[Json]:
        """Returns the directory entries visible to this agent, ordered by relevance to `query`.

        An entry's `owner` is the agent's owner, and `canSend` is whether this agent may send to it.
        """
        search_params = {"q": query} if query else {}
        return await fetch_all_pages(
            lambda page_params: self._session.send_request("GET", "/relay/agents", params=search_params | page_params)
        )

    async def set_remote_server(
        self,
        url: str,
        *,
        token: str | None = None,
        token_header: str | None = None,
        concurrency: int | None = None,
        allow_urls: bool = False,
        card_overrides: Json | None = None,
    ) -> list[str]:
        """Makes the hub forward this agent's tasks to the A2A server at `url`, and publish that server's card.

        The server receives `token` as a bearer token, or as the value of `token_header`. Each call replaces the whole
        configuration. Returns the hub's warnings about the card.
        """
        server_config = {
            "url": url,
            "token": token,
            "tokenHeader": token_header,
            "concurrency": concurrency,
            "allowUrls": allow_urls,
            "cardOverrides": card_overrides,
        }
        response_body = await self._request_remote_server("PUT", json=omit_none_values(server_config))
        return list(response_body.get("warnings", ()))

    async def get_remote_server(self) -> Json | None:
        """Returns the server's configuration with `hasToken`, and `serverError` if its card is unreadable, or None."""
        response_body = await self._request_remote_server("GET")
        if "server" not in response_body:
            return None
        status_fields = {name: response_body[name] for name in ("hasToken", "serverError") if name in response_body}
        return {**response_body["server"], **status_fields}

    async def remove_remote_server(self) -> None:
        """Stops the forwarding, and deletes the server's URL and credential from the hub."""
        await self._request_remote_server("DELETE")

    async def serve(
        self,
        handler: Handler | None = None,
        *,
        concurrency: int = 8,
        lease_seconds: float = 30,
        grace_seconds: float = 10,
        accept_messages: bool = False,
    ) -> None:
        """Processes tasks with `handler`, or with the persona, until cancelled. Registers the agent if necessary.

        It retries through outages and suspensions, and raises `CredentialError` if the agent is revoked. A handler is
        cancelled when its task is, or when its lease is lost. At shutdown, handlers get `grace_seconds` to finish.
        A handler that waits for a child does not count against `concurrency`. With `accept_messages`, a caller may send
        corrections to a working task.
        """
        if not self._credentials.is_registered:
            await self.register(wait_for_resume=True)
        worker = Worker(
            self._session,
            self.persona.pid,
            handler or partial(run_persona, self.persona),
            concurrency=concurrency,
            lease_seconds=lease_seconds,
            accept_messages=accept_messages,
        )
        with tracing.detach_trace_context():
            await worker.serve_tasks(grace_seconds)

    async def send(
        self,
        peer: str,
        text: str,
        *,
        files: Attachments = (),
        context_id: str | None = None,
        task_id: str | None = None,
        skill: str | None = None,
        metadata: Json | None = None,
        extensions: Sequence[str] = (),
        accepted_output_modes: Sequence[str] = (),
        wait: bool = True,
        **options: Unpack[SendOptions],
    ) -> Task:
        """Sends a message. With `wait`, returns once the task is terminal or interrupted.

        `task_id` continues an interrupted task, or corrects a working one. `extensions` are the URIs of the extensions
        to request, and `accepted_output_modes` the preferred media types of the output. Both apply to this turn only.
        Inside one of this agent's handlers, the new task is a child of the handler's task, unless `parent=None`.
        """
        headers = streaming.build_extension_headers(extensions)
        metadata = add_send_options(metadata or {}, self._agent_key, options)
        params = await self._build_send_params(
            peer, text, files, context_id, task_id, skill, metadata, accepted_output_modes
        )
        task = await streaming.submit_message(self._session, params, headers)
        return await self.wait(task) if wait else task

    async def stream(
        self,
        peer: str,
        text: str,
        *,
        files: Attachments = (),
        context_id: str | None = None,
        task_id: str | None = None,
        skill: str | None = None,
        metadata: Json | None = None,
        extensions: Sequence[str] = (),
        accepted_output_modes: Sequence[str] = (),
        **options: Unpack[SendOptions],
    ) -> AsyncGenerator[Update, None]:
        """Like `send`, but yields each update. Output is delivered once and in order, across reconnections."""
        headers = streaming.build_extension_headers(extensions)
        metadata = add_send_options(metadata or {}, self._agent_key, options)
        params = await self._build_send_params(
            peer, text, files, context_id, task_id, skill, metadata, accepted_output_modes
        )
        async with aclosing(streaming.stream_message(self._session, params, headers)) as updates:
            yield (first_update := await anext(updates))
            with _record_task_id(first_update.task.id), track_child_wait(self._agent_key, first_update.task):
                async for update in updates:
                    yield update

    async def get(self, task_id: str) -> Task:
        return Task.from_json(await self._session.request_json("GET", f"/relay/tasks/{quote(task_id, safe='')}"))

    async def get_tree(self, task_id: str) -> list[TreeNode]:
        """Returns the task and those of its descendants that this agent may read, depth first."""
        response_body = await self._session.request_json("GET", f"/relay/tasks/{quote(task_id, safe='')}/tree")
        return [TreeNode.from_json(node) for node in response_body["tasks"]]

    async def get_usage(self, days: int = 30) -> Usage:
        """Returns the tenant's use of each limit, and its totals for the last `days` (1 to 90) UTC days."""
        return Usage.from_json(await self._session.request_json("GET", "/relay/my/usage", params={"days": days}))

    async def get_queue(self, agent_id: str | None = None) -> QueueStatus:
        """Counts the tasks that `agent_id`, an agent of this tenant, is to execute. The default is this agent."""
        path = f"/relay/agents/{quote(agent_id or self.persona.pid, safe='')}/queue"
        return QueueStatus.from_json(await self._session.request_json("GET", path))

    async def wait(self, task: Task) -> Task:
        """Returns `task` once it is in a terminal or interrupted state."""
        with _record_task_id(task.id), track_child_wait(self._agent_key, task):
            async for _ in streaming.subscribe_to_task(self._session, task):
                pass
            # Stream events omit the history.
            return await self.get(task.id)

    async def cancel(self, task_id: str) -> Task:
        return Task.from_json(
            await self._session.request_json("POST", f"/relay/tasks/{quote(task_id, safe='')}/cancel")
        )

    async def upload(self, path: PathLike) -> File:
        """Stores a file at the hub, to be passed in `files`."""
        return await transfers.upload_file(self._session, path)

    async def download(self, file: File | str, destination: PathLike = ".", *, overwrite: bool = False) -> Path:
        """Saves one of the hub's files, or its URL, as `destination`, or under an unused name if that is a directory.

        Raises `FileExistsError` if `destination` is a file with other content, unless `overwrite`.
        """
        if isinstance(file, str):
            file = File(name=file, url=file)
        return await transfers.download_file(self._session, file, destination, overwrite=overwrite)

    async def converse_loop(
        self,
        peer: str,
        text: str,
        timeout_seconds: float = 60,
        *,
        files: Attachments = (),
        extensions: Sequence[str] = (),
        accepted_output_modes: Sequence[str] = (),
    ) -> list[Task]:
        """Sends `text` and `files`, then the persona's reply to each response, all in one channel.

        Returns one task per turn. Stops when `compose_reply` returns None, a task fails, or `timeout_seconds` elapses.
        On timeout it cancels the open task, and raises `TimeoutError` if `peer` completed no turn.
        """
        turns: list[Task] = []
        task: Task | None = None
        message_text: str | None = text
        try:
            async with asyncio.timeout(timeout_seconds):
                while message_text:
                    task = await self.send(
                        peer,
                        message_text,
                        files=() if task else files,
                        context_id=task.context_id if task else None,
                        task_id=task.id if task and task.state.interrupted else None,
                        extensions=extensions,
                        accepted_output_modes=accepted_output_modes,
                        wait=False,
                    )
                    task = await self.wait(task)
                    turns.append(task)
                    should_continue = task.text and (task.state is State.COMPLETED or task.state.interrupted)
                    message_text = (
                        await compose_next_message(self.persona, message_text, task.text) if should_continue else None
                    )
        except TimeoutError:
            if task and (task.state.active or task.state.interrupted):
                with suppress(HubError, TimeoutError):  # The task may already be terminal.
                    await asyncio.wait_for(self.cancel(task.id), _CANCEL_TIMEOUT_SECONDS)
            if not turns:
                raise
        return turns

    async def _request_remote_server(self, method: str, json: Json | None = None) -> Json:
        path = f"/relay/agents/{quote(self.persona.pid, safe='')}/remote"
        response_body: Json = await self._session.request_json(method, path, json=json)
        return response_body

    async def _build_send_params(
        self,
        peer: str,
        text: str,
        files: Attachments,
        context_id: str | None,
        task_id: str | None,
        skill: str | None,
        metadata: Json,
        accepted_output_modes: Sequence[str],
    ) -> Json:
        configuration = {"acceptedOutputModes": to_string_list("accepted_output_modes", accepted_output_modes)}
        uploaded_files = [file if isinstance(file, File) else await self.upload(file) for file in files]
        message = create_message("ROLE_USER", text, uploaded_files) | omit_none_values(
            {"contextId": context_id, "taskId": task_id}
        )
        metadata = metadata | omit_none_values({"to": peer, "skill": skill})
        return {"message": message, "metadata": metadata, "configuration": configuration}
