// The recent tasks that the live view counts.

import { MAX_PAGE_SIZE, fetchPage } from "../../lib/api.mjs";
import { MINUTE_MS } from "../../lib/format.mjs";
import { STATES, getRelayMetadata, isOpenState } from "../../lib/task.mjs";

/** @import { Task } from "../../lib/task.mjs" */
/** @import { TimelineEvent } from "../../ui/connection.mjs" */

/** @typedef {{ id: string, from: string, to: string, state: string, createdAt: number, updatedAt: number }} TaskSummary */
/**
 * @typedef {object} AgentPairStatistics
 * @property {string} from
 * @property {string} to
 * @property {number} taskCount
 * @property {number} lastMinuteCount
 * @property {boolean} hasWorkingTask
 */

export const WINDOW_MINUTES = 15;
const WINDOW_MS = WINDOW_MINUTES * MINUTE_MS;

export class TrafficTracker {
  /** @type {Map<string, TaskSummary>} */
  #tasks = new Map();
  /** Tasks from before this time may be missing, because only `MAX_PAGE_SIZE` tasks are fetched. */
  #completeSince = 0;

  /**
   * Fetches the latest tasks, and returns those whose state differs from the cached one.
   * @param {AbortSignal} signal
   */
  async resynchronizeState(signal) {
    const query = { limit: MAX_PAGE_SIZE, historyLength: 0, includeArtifacts: false };
    const { items, nextCursor } = await fetchPage("relay/tasks", { query, signal });
    const summaries = items.map((/** @type {Task} */ task) => {
      const { from, to } = getRelayMetadata(task);
      const [createdAt, updatedAt] = [Date.parse(task.timing.createdAt), Date.parse(task.status.timestamp)];
      return { id: task.id, from, to, state: task.status.state, createdAt, updatedAt };
    });
    const changedTasks = summaries.filter(({ id, state }) => this.#tasks.get(id)?.state !== state);
    this.#completeSince = nextCursor ? (summaries.at(-1)?.updatedAt ?? 0) : 0;
    this.#tasks = new Map(summaries.map((summary) => [summary.id, summary]));
    return changedTasks;
  }

  /**
   * Applies `event`. Returns the task if its state changed, or null otherwise, as for a progress note.
   * @param {TimelineEvent} event
   */
  applyEvent({ type, time, taskId: id = "", from = "", to = "", state = "" }) {
    const [previousSummary, updatedAt] = [this.#tasks.get(id), Math.round(time * 1000)];
    if (previousSummary && (updatedAt < previousSummary.updatedAt || !isOpenState(previousSummary.state))) return null;
    const summary = {
      id,
      from,
      to,
      state,
      updatedAt,
      createdAt: previousSummary?.createdAt ?? (type === "task_new" ? updatedAt : 0),
    };
    this.#tasks.set(id, summary);
    return previousSummary?.state === state ? null : summary;
  }

  computeStatistics(now = Date.now()) {
    const windowStartMs = (Math.floor(now / MINUTE_MS) - WINDOW_MINUTES + 1) * MINUTE_MS;
    const minuteBuckets = Array.from({ length: WINDOW_MINUTES }, (_, index) => ({
      start: windowStartMs + index * MINUTE_MS,
      taskCount: 0,
    }));
    /** @type {Map<string, AgentPairStatistics>} */
    const pairs = new Map();
    let [lastMinuteCount, openCount, failedCount] = [0, 0, 0];
    for (const { id, from, to, state, createdAt, updatedAt } of this.#tasks.values()) {
      const isRecent = updatedAt > now - WINDOW_MS;
      if (isOpenState(state)) openCount++;
      else if (!isRecent) this.#tasks.delete(id);
      if (isRecent && STATES[state].color === "red") failedCount++;
      if (createdAt < windowStartMs) continue;
      // The hub's clock may be ahead of the browser's.
      minuteBuckets[Math.min(Math.floor((createdAt - windowStartMs) / MINUTE_MS), WINDOW_MINUTES - 1)].taskCount++;
      const pair = pairs.get(`${from} ${to}`) ?? { from, to, taskCount: 0, lastMinuteCount: 0, hasWorkingTask: false };
      pairs.set(`${from} ${to}`, pair);
      pair.taskCount++;
      pair.hasWorkingTask ||= STATES[state].phase === "working";
      if (createdAt <= now - MINUTE_MS) continue;
      pair.lastMinuteCount++;
      lastMinuteCount++;
    }
    const sortedPairs = [...pairs.values()].sort((left, right) => right.taskCount - left.taskCount);
    return {
      minuteBuckets,
      pairs: sortedPairs,
      lastMinuteCount,
      openCount,
      failedCount,
      // The tasks that were not fetched may include open tasks of any age.
      openPartialBefore: this.#completeSince,
      partialBefore: this.#completeSince > windowStartMs ? this.#completeSince : 0,
    };
  }
}
