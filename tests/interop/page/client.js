// Calls a hub agent with `fetch`. The URL's fragment has the `agentUrl` and the guest `token`.
const parameters = new URLSearchParams(location.hash.slice(1));
const agentUrl = parameters.get("agentUrl");
const defaultHeaders = { Authorization: `Bearer ${parameters.get("token")}`, "A2A-Version": "1.0" };

const fetchWithToken = (path, options) =>
  fetch(new URL(path, agentUrl), { ...options, headers: { ...defaultHeaders, ...options?.headers } });
const postJson = (path, body) =>
  fetchWithToken(path, { method: "POST", headers: { "Content-Type": "application/json" }, body: JSON.stringify(body) });
const buildRequest = (parts) => ({ message: { messageId: crypto.randomUUID(), role: "ROLE_USER", parts } });

async function fetchCard() {
  return (await fetchWithToken(".well-known/agent-card.json")).json();
}

async function sendMessage(parts) {
  const { url } = (await fetchCard()).supportedInterfaces.find(({ protocolBinding }) => protocolBinding === "JSONRPC");
  const response = await postJson(url, { jsonrpc: "2.0", id: 1, method: "SendMessage", params: buildRequest(parts) });
  return (await response.json()).result.task;
}

async function streamMessage(text) {
  const response = await postJson("./message:stream", buildRequest([{ text }]));
  const lines = (await response.text()).split("\n");
  return lines.filter((line) => line.startsWith("data:")).map((line) => JSON.parse(line.slice("data:".length)));
}

// Uploads `bytes`, sends the file to an agent that echoes its parts, and downloads the file in the response.
async function echoFile(bytes) {
  const form = new FormData();
  form.append("file", new File([Uint8Array.from(bytes)], "map.png", { type: "image/png" }));
  const hubFile = await (await fetchWithToken("/relay/artifacts", { method: "POST", body: form })).json();
  const task = await sendMessage([{ text: "echo" }, { url: hubFile.absoluteUrl, filename: hubFile.filename }]);
  const response = await fetchWithToken(task.artifacts[0].parts[1].url);
  return { mediaType: response.headers.get("Content-Type"), bytes: [...(await response.bytes())] };
}

async function getTaskError(taskId) {
  const response = await fetchWithToken(`tasks/${taskId}`);
  return [response.status, (await response.json()).error.status];
}

Object.assign(window, { fetchCard, sendMessage, streamMessage, echoFile, getTaskError });
