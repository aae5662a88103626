// Synchronizes a local copy of one task and its log with the hub.

import { createRpcRequest, encodePath, fetchJson, unwrapRpcResult } from "../../lib/api.mjs";
import { readStream, retryWithBackoff } from "../../lib/stream.mjs";
import { SUBMITTED, applyArtifactUpdate, isOpenState } from "../../lib/task.mjs";

/** @import { StreamEvent } from "../../lib/stream.mjs" */
/** @import { LogEntry, Task } from "../../lib/task.mjs" */
/** @typedef {{ task: Task, log: LogEntry[] }} TaskRecord */

/**
 * @param {string} id
 * @param {AbortSignal} signal
 * @returns {Promise<LogEntry[]>}
 */
const fetchLog = (id, signal) => fetchJson(encodePath`relay/tasks/${id}/log`, { signal });

/**
 * @param {string} id
 * @param {AbortSignal} signal
 * @returns {Promise<TaskRecord>}
 */
export async function fetchTaskRecord(id, signal) {
  // The log is read second, so it is never older than the task.
  const task = await fetchJson(encodePath`relay/tasks/${id}`, { signal });
  return { task, log: await fetchLog(id, signal) };
}

/**
 * Applies the task's events to `record`, and resolves when the task is terminal.
 * @param {TaskRecord} record
 * @param {AbortSignal} signal
 * @param {{ onChange: () => unknown, onOpen: () => void, onDisconnect: () => void }} handlers
 */
export function subscribeToTask(record, signal, handlers) {
  const { id } = record.task;

  /** @param {StreamEvent} event */
  async function applyEvent({ id: seq, data }) {
    const update = unwrapRpcResult(data);
    if (update.kind === "artifact-update") {
      applyArtifactUpdate((record.task.artifacts ??= []), update);
    } else if (update.kind === "status-update" && update.status.state !== SUBMITTED) {
      record.task.status = update.status;
      if (seq > (record.log.at(-1)?.seq ?? 0)) record.log.push({ ...update.status, seq });
    } else {
      // Only the log has the entries before a snapshot, and the content of the caller's follow-up.
      record.log = await fetchLog(id, signal);
      record.task =
        update.kind === "status-update" ? { ...record.task, status: update.status } : { ...record.task, ...update };
    }
    handlers.onChange();
  }

  let isFirstAttempt = true;
  async function readUpdates() {
    // A subscription is rejected if the task became terminal while disconnected.
    if (!isFirstAttempt) Object.assign(record, await fetchTaskRecord(id, signal));
    isFirstAttempt = false;
    handlers.onChange();
    if (isOpenState(record.task.status.state)) {
      await readStream(
        "rpc",
        { body: createRpcRequest("tasks/resubscribe", { id }), signal },
        { onOpen: handlers.onOpen, onEvent: applyEvent },
      );
    }
    return !isOpenState(record.task.status.state);
  }
  return retryWithBackoff(signal, readUpdates, handlers.onDisconnect);
}
