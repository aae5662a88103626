// A server on the official JavaScript SDK. The first text part selects the scenario.
// Usage: javascript_sdk_server.js PORT JSONRPC|HTTP+JSON
import { createHash, randomUUID } from "node:crypto";
import { AgentCard, Message, Part, Task, TaskArtifactUpdateEvent, TaskStatusUpdateEvent } from "@a2a-js/sdk";
import { AgentEvent, DefaultRequestHandler, InMemoryTaskStore } from "@a2a-js/sdk/server";
import { UserBuilder, agentCardHandler, jsonRpcHandler, restHandler } from "@a2a-js/sdk/server/express";
import express from "express";

const [port, binding] = process.argv.slice(2);
const EXTENSION_URI = "https://example.com/extensions/units/v1";
const FORECAST = { city: "Oslo", temperatures: [-3.5, 2], warning: null };
const turnCounts = new Map();
const cancelCallbacks = new Map();

const buildMessage = (parts, fields) => ({ messageId: randomUUID(), role: "ROLE_AGENT", parts, ...fields });
const buildFilePart = (size) => ({
  raw: Uint8Array.from({ length: size }, (_, index) => index).toBase64(),
  filename: "chart é.png",
  mediaType: "image/png",
});

function describePart(part) {
  const fields = Part.toJSON(part);
  return fields.raw ? { ...fields, raw: createHash("sha256").update(part.content.value).digest("hex") } : fields;
}

const describeRequest = ({ request, userMessage, context }) => ({
  parts: userMessage.parts.map(describePart),
  requestMetadata: request.metadata ?? {},
  messageMetadata: userMessage.metadata ?? {},
  messageExtensions: userMessage.extensions ?? [],
  requestedExtensions: context.requestedExtensions ?? [],
  acceptedOutputModes: request.configuration?.acceptedOutputModes ?? [],
});

async function runScenario(prompt, requestContext, eventBus) {
  const { taskId, contextId } = requestContext;
  const publishStatus = (state, message, metadata) => {
    const status = { state: `TASK_STATE_${state}`, message };
    eventBus.publish(AgentEvent.statusUpdate(TaskStatusUpdateEvent.fromJSON({ taskId, contextId, status, metadata })));
  };
  const publishArtifact = (part, artifactFields, eventFields) => {
    const artifact = { artifactId: randomUUID(), parts: [part], ...artifactFields };
    const event = TaskArtifactUpdateEvent.fromJSON({ taskId, contextId, artifact, ...eventFields });
    eventBus.publish(AgentEvent.artifactUpdate(event));
  };

  switch (prompt) {
    case "chunks":
      publishStatus("WORKING", buildMessage([{ text: "Counting" }]));
      for (const [index, text] of ["one ", "two ", "three"].entries()) {
        publishArtifact({ text }, { artifactId: "numbers" }, { append: index > 0, lastChunk: index === 2 });
      }
      break;
    case "replace":
      publishArtifact({ text: "draft" }, { artifactId: "essay", name: "Draft" });
      publishArtifact({ text: "final" }, { artifactId: "essay", name: "Essay" });
      break;
    case "data":
      publishArtifact({ data: FORECAST }, { name: "forecast" });
      break;
    case "file":
    case "large file":
      publishArtifact(buildFilePart(prompt === "file" ? 256 : 2 << 20), { name: "chart" });
      break;
    case "describe":
      publishArtifact({ data: describeRequest(requestContext) });
      break;
    case "metadata":
      publishArtifact(
        { text: "Annotated", metadata: { language: "en" } },
        { name: "note", description: "A note", metadata: { revision: 2 }, extensions: [EXTENSION_URI] },
      );
      return publishStatus("COMPLETED", buildMessage([{ text: "Done" }], { metadata: { confidence: 0.5 } }), {
        tokenCount: 12,
      });
    case "ask":
      return publishStatus(
        "INPUT_REQUIRED",
        buildMessage([{ text: "Which city?" }, { data: { choices: ["Oslo", "Bergen"] } }]),
      );
    case "fail":
      return publishStatus("FAILED", buildMessage([{ text: "No forecast is available" }]));
    case "reject":
      return publishStatus("REJECTED", buildMessage([{ text: "Not a weather question" }]));
    case "hang":
      publishStatus("WORKING");
      console.log("hang started");
      await new Promise((resolve) => cancelCallbacks.set(taskId, resolve));
      console.log("hang canceled");
      return publishStatus("CANCELED");
    case "turn":
      return publishStatus("COMPLETED", buildMessage([{ text: `Turn ${turnCounts.get(contextId)}` }]));
    default:
      publishArtifact({ text: `You said: ${prompt}` }, { name: "answer" });
  }
  publishStatus("COMPLETED");
}

const executor = {
  async execute(requestContext, eventBus) {
    const { taskId, contextId, userMessage, task, context } = requestContext;
    const prompt = userMessage.parts[0].content.value;
    turnCounts.set(contextId, (turnCounts.get(contextId) ?? 0) + 1);
    if (context.requestedExtensions?.includes(EXTENSION_URI)) context.addActivatedExtension(EXTENSION_URI);
    if (prompt === "message") {
      const parts = [{ text: `Turn ${turnCounts.get(contextId)}` }, { data: FORECAST }];
      eventBus.publish(AgentEvent.message(Message.fromJSON(buildMessage(parts, { contextId }))));
      return;
    }
    const metadata = prompt === "metadata" ? { model: "scripted" } : undefined;
    const submittedTask = Task.fromJSON({ id: taskId, contextId, status: { state: "TASK_STATE_SUBMITTED" }, metadata });
    eventBus.publish(AgentEvent.task(task ? { ...task, status: submittedTask.status } : submittedTask));
    await runScenario(prompt, requestContext, eventBus);
  },
  async cancelTask(taskId) {
    cancelCallbacks.get(taskId)();
  },
};

const card = AgentCard.fromJSON({
  name: "Forecaster",
  description: "Forecasts the weather",
  version: "1.0.0",
  supportedInterfaces: [{ url: `http://127.0.0.1:${port}/`, protocolBinding: binding, protocolVersion: "1.0" }],
  capabilities: { streaming: true, extensions: [{ uri: EXTENSION_URI, description: "Selects units" }] },
  defaultInputModes: ["text/plain", "image/png"],
  defaultOutputModes: ["text/plain", "application/json", "image/png"],
  skills: [{ id: "forecast", name: "Forecast", description: "Forecasts for a city", tags: ["weather"] }],
});
const requestHandler = new DefaultRequestHandler(card, new InMemoryTaskStore(), executor);
const createHandler = binding === "JSONRPC" ? jsonRpcHandler : restHandler;
express()
  .use(express.json({ limit: "8mb", type: ["application/json", "application/a2a+json"] }))
  .use("/.well-known/agent-card.json", agentCardHandler({ agentCardProvider: requestHandler }))
  .use(createHandler({ requestHandler, userBuilder: UserBuilder.noAuthentication }))
  .listen(Number(port), "127.0.0.1");
