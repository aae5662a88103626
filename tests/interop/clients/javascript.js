// Calls an agent with the official JavaScript SDK, and prints the results as JSON.
import { randomUUID } from "node:crypto";
import { AgentCard, ListTasksRequest, SendMessageRequest, taskStateToJSON, verifyAgentCardSignature } from "@a2a-js/sdk";
import {
  ClientFactory,
  DefaultAgentCardResolver,
  JsonRpcTransportFactory,
  RestTransportFactory,
} from "@a2a-js/sdk/client";
import { GrpcTransportFactory } from "@a2a-js/sdk/client/grpc";
import { TaskNotFoundError } from "@a2a-js/sdk/errors";
import { importJWK } from "jose";

const [url, transport] = process.argv.slice(2);
const authorization = { Authorization: `Bearer ${process.env.TOKEN}` };
const callOptions = { serviceParameters: authorization };

const cardResolver = new DefaultAgentCardResolver({
  fetchImpl: (address, init) => fetch(address, { ...init, headers: { ...init?.headers, ...authorization } }),
});
const Transport = { JSONRPC: JsonRpcTransportFactory, "HTTP+JSON": RestTransportFactory, GRPC: GrpcTransportFactory }[
  transport
];
const client = await new ClientFactory({ transports: [new Transport()], cardResolver }).createFromUrl(url);

const getText = (container) => container.parts.map((part) => part.content.value).join("");
const getState = (task) => taskStateToJSON(task.status.state).replace("TASK_STATE_", "");
const summarizeTask = (task) => [getState(task), getText(task.status.message)];
const buildRequest = (text, fields) =>
  SendMessageRequest.fromJSON({
    message: { messageId: randomUUID(), role: "ROLE_USER", parts: [{ text }], ...fields },
    configuration: { returnImmediately: text === "hang" },
  });
const sendMessage = (text, fields) => client.sendMessage(buildRequest(text, fields), callOptions);
const results = {};

const sentTask = await sendMessage("good morning");
results.send = summarizeTask(sentTask);
results.get = getText((await client.getTask({ id: sentTask.id }, callOptions)).artifacts[0]);

const events = [];
for await (const event of client.sendMessageStream(buildRequest("count"), callOptions)) events.push(event.payload);
const chunks = events.filter((event) => event.$case === "artifactUpdate").map((event) => getText(event.value.artifact));
results.stream = [...chunks, ...summarizeTask(events.at(-1).value)];

const interruptedTask = await sendMessage("ask");
const resumedTask = await sendMessage("Oslo", { taskId: interruptedTask.id });
results.question = [...summarizeTask(interruptedTask), ...summarizeTask(resumedTask)];

results.cancel = getState(await client.cancelTask({ id: (await sendMessage("hang")).id }, callOptions));

await client.getTask({ id: "no-such-task" }, callOptions).catch((error) => {
  results.missing = error instanceof TaskNotFoundError ? "not found" : String(error);
});

const listResponse = await client.listTasks(ListTasksRequest.fromJSON({}), callOptions);
results.list = listResponse.tasks.map((task) => getText(task.history[0])).sort();

const { keys } = await (await fetch(new URL("/.well-known/jwks.json", url))).json();
const verifySignature = verifyAgentCardSignature((keyId) => importJWK(keys.find((key) => key.kid === keyId)));
// The verifier omits `securitySchemes` from a parsed card, so pass the JSON form.
const card = AgentCard.toJSON(await cardResolver.resolve(url));
await verifySignature(card);
console.debug = () => {}; // The SDK logs an invalid signature to stdout.
await verifySignature({ ...card, description: "Modified after signing" }).catch(() => {
  results.signature = "invalid after the card is modified";
});

console.log(JSON.stringify(results));
