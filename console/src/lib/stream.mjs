// Server-sent events, read with fetch because EventSource could only send the credential in the URL.

import { HubError, hasCode, parseJson, sendRequest, unwrapRpcResult } from "./api.mjs";
import { sleep } from "./timers.mjs";

/** @import { RequestOptions } from "./api.mjs" */
/** @typedef {{ id: number, data: any }} StreamEvent */

// The hub sends a keep-alive comment every 3 s, so a connection that is idle for this long has failed.
const IDLE_TIMEOUT_MS = 15_000;
const MIN_RETRY_DELAY_MS = 500;
const MAX_RETRY_DELAY_MS = 6000;

/**
 * @param {Response} response
 * @param {() => void} onChunk Called for every chunk, comments included.
 */
async function* readLines(response, onChunk) {
  const reader = /** @type {ReadableStream} */ (response.body).pipeThrough(new TextDecoderStream()).getReader();
  let partialLine = "";
  for (let chunk = await reader.read(); !chunk.done; chunk = await reader.read()) {
    onChunk();
    const lines = chunk.value.split("\n");
    lines[0] = partialLine + lines[0];
    partialLine = lines.pop() ?? "";
    yield* lines;
  }
}

/**
 * Reads a stream to its end. Throws if the request is rejected, or the connection fails or times out.
 * @param {string} route
 * @param {RequestOptions & { signal: AbortSignal }} options
 * @param {{ onOpen: () => unknown, onEvent: (event: StreamEvent) => unknown }} handlers
 */
export async function readStream(route, options, handlers) {
  const connectionController = new AbortController();
  let idleTimer = 0;
  const resetIdleTimer = () => {
    clearTimeout(idleTimer);
    idleTimer = setTimeout(() => connectionController.abort(), IDLE_TIMEOUT_MS);
  };
  try {
    resetIdleTimer();
    const response = await sendRequest(route, {
      ...options,
      signal: AbortSignal.any([options.signal, connectionController.signal]),
    });
    // JSON-RPC rejects a stream request with a JSON response.
    if (!response.headers.get("Content-Type")?.includes("event-stream")) return unwrapRpcResult(await response.json());
    await handlers.onOpen();
    let [id, data] = [0, ""];
    for await (const line of readLines(response, resetIdleTimer)) {
      if (line.startsWith("id:")) id = Number(line.slice(3));
      else if (line.startsWith("data:")) data += line.slice(5);
      else if (!line.trim() && data) {
        await handlers.onEvent({ id, data: parseJson(data) });
        data = "";
      }
    }
  } finally {
    clearTimeout(idleTimer);
    connectionController.abort();
  }
}

/**
 * Calls `operation` until it returns true, with jittered exponential back-off and no sooner than `Retry-After`. Throws
 * on status 403 or 404, except for TENANT_SUSPENDED, which is retried.
 * @param {AbortSignal} signal
 * @param {() => Promise<boolean>} operation
 * @param {() => void} onDisconnect
 */
export async function retryWithBackoff(signal, operation, onDisconnect) {
  for (let delayMs = MIN_RETRY_DELAY_MS; !signal.aborted; delayMs = Math.min(delayMs * 2, MAX_RETRY_DELAY_MS)) {
    const startedAt = Date.now();
    let retryAfterMs = 0;
    try {
      if (await operation()) return;
    } catch (error) {
      if (signal.aborted) return;
      const isRejected = error instanceof HubError && [403, 404].includes(error.status);
      if (isRejected && !hasCode(error, "TENANT_SUSPENDED")) throw error;
      if (error instanceof HubError) retryAfterMs = error.retryAfterSeconds * 1000;
      onDisconnect();
    }
    if (Date.now() - startedAt > MAX_RETRY_DELAY_MS) delayMs = MIN_RETRY_DELAY_MS;
    await sleep(retryAfterMs + delayMs * (0.5 + Math.random() / 2), signal);
  }
}
