// Code snippets that call an agent. An agent id contains no character that needs escaping in a shell or a string.

import { createElement, setChildren } from "../../lib/dom.mjs";
import { createCodeBlock, createCopyableValue, createSegmentedControl } from "../../ui/controls.mjs";

/** @type {Record<string, (agent: { hubUrl: string, id: string, url: string }) => string>} */
const SNIPPETS = {
  curl: ({ url }) => `curl -s '${url}message:send' \\
  -H "Authorization: Bearer $TOKEN" \\
  -d '{"message": {"messageId": "m-1", "role": "ROLE_USER",
       "parts": [{"text": "Hello"}]}}'`,

  hubctl: ({ hubUrl, id }) => `A2A_TOKEN=$TOKEN hubctl --hub '${hubUrl}' send ${id} "Hello"`,

  Python: ({ url }) => `# pip install a2a-sdk
import asyncio, os, uuid

import httpx
from a2a.client import ClientConfig, create_client
from a2a.types import Message, Part, SendMessageRequest


async def main():
    headers = {"Authorization": f"Bearer {os.environ['TOKEN']}"}
    config = ClientConfig(httpx_client=httpx.AsyncClient(headers=headers))
    client = await create_client("${url}", config)
    message = Message(message_id=str(uuid.uuid4()), role="ROLE_USER", parts=[Part(text="Hello")])
    async for event in client.send_message(SendMessageRequest(message=message)):
        print(event)


asyncio.run(main())`,

  JavaScript: ({ url }) => `// npm install @a2a-js/sdk
import { SendMessageRequest, Task } from "@a2a-js/sdk";
import { ClientFactory, DefaultAgentCardResolver, JsonRpcTransportFactory } from "@a2a-js/sdk/client";

const fetchImpl = (url, init) =>
  fetch(url, { ...init, headers: { ...init?.headers, Authorization: "Bearer " + process.env.TOKEN } });
const client = await new ClientFactory({
  cardResolver: new DefaultAgentCardResolver({ fetchImpl }),
  transports: [new JsonRpcTransportFactory({ fetchImpl })],
}).createFromUrl("${url}");

const message = { messageId: crypto.randomUUID(), role: "ROLE_USER", parts: [{ text: "Hello" }] };
const task = await client.sendMessage(SendMessageRequest.fromJSON({ message }));
console.log(JSON.stringify(Task.toJSON(task), null, 2));`,
};

/**
 * @param {string} hubUrl The hub's public URL.
 * @param {string} id
 * @param {boolean} isOwnAgent
 */
export function renderSnippets(hubUrl, id, isOwnAgent) {
  const url = `${hubUrl}/agents/${id}/`;
  const snippetContainer = createElement("div");
  const renderSnippet = (/** @type {string} */ language) =>
    setChildren(snippetContainer, createCodeBlock("snippet", SNIPPETS[language]({ hubUrl, id, url })));
  renderSnippet("curl");
  const credential = isOwnAgent
    ? "a guest token from below, or a contact's own token"
    : "your user token, or one of your agents' tokens";
  return [
    createElement("div.agent-url", createElement("span.hint", "A2A URL"), createCopyableValue("URL", url)),
    createSegmentedControl(
      "Language",
      Object.keys(SNIPPETS).map((language) => [language, language]),
      "curl",
      renderSnippet,
    ),
    snippetContainer,
    createElement("p.hint", "Set ", createElement("code", "TOKEN"), ` to ${credential}.`),
  ];
}
