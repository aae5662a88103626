// A task's messages, artifacts and status changes, in order.

import { createElement, reconcileChildren } from "../../lib/dom.mjs";
import { formatDateTime, formatTime } from "../../lib/format.mjs";
import {
  COMPLETED,
  STATES,
  SUBMITTED,
  WORKING,
  getRelayMetadata,
  getText,
  isOpenState,
  mergeTextParts,
} from "../../lib/task.mjs";
import { createAvatar } from "../../ui/display.mjs";
import { renderPart } from "./parts.mjs";

/** @import { LogEntry, Part } from "../../lib/task.mjs" */
/** @import { TaskRecord } from "./subscription.mjs" */

/**
 * A message or an artifact if it has an `author`, otherwise a status change or a progress note.
 * @typedef {{ key: string, parts: Part[], author?: string, isCaller?: boolean, label?: string, state?: string, time?: number }} ConversationItem
 */

// Equal to the maximum number of progress notes in the hub's task log.
const MAX_PROGRESS_NOTES = 200;

/**
 * Returns whether `log` has reached `MAX_PROGRESS_NOTES`. A status change without a message counts as a note.
 * @param {LogEntry[]} log
 */
function isAtNoteLimit(log) {
  const isHistoryMessage = (/** @type {LogEntry} */ { state, message }) =>
    message && ([SUBMITTED, COMPLETED].includes(state) || STATES[state].phase === "interrupted");
  return log.filter((entry) => !isHistoryMessage(entry)).length >= MAX_PROGRESS_NOTES;
}

/**
 * @param {TaskRecord} record
 * @returns {ConversationItem[]}
 */
function buildItems({ task, log }) {
  const { from, to } = getRelayMetadata(task);
  const artifactItems = (task.artifacts ?? []).map(({ artifactId, name, parts }) => {
    const label = parts.some((part) => name === part.file?.name) ? "" : name;
    return { key: `artifact ${artifactId}`, author: to, label, parts: mergeTextParts(parts) };
  });
  // Many agents repeat their output as their last message.
  const isDuplicate = (/** @type {Part[]} */ parts) =>
    parts.every((part) => part.kind === "text") &&
    artifactItems.some((output) => getText(output.parts).trim().startsWith(getText(parts).trim()));

  /** @type {(entry: LogEntry, index: number) => ConversationItem[]} */
  const convertLogEntry = ({ seq, state, timestamp, message }, index) => {
    const [key, time, parts] = [String(seq), Date.parse(timestamp), message?.parts ?? []];
    if (state === SUBMITTED && message) return [{ key, time, parts, author: from, isCaller: true }];
    const isStateChange = state !== log[index - 1]?.state;
    const statusItem = { key: `status ${seq}`, time, state, label: isStateChange ? STATES[state].label : "" };
    if (state === WORKING || ["red", "grey"].includes(STATES[state].color))
      return isStateChange || message ? [{ ...statusItem, parts }] : [];
    const messageItems =
      message && (isOpenState(state) || !isDuplicate(parts)) ? [{ key, time, parts, author: to }] : [];
    return [...messageItems, { ...statusItem, parts: [] }];
  };
  const items = log.flatMap(convertLogEntry);
  const omittedItems = new Set(
    items.filter((item) => item.state === WORKING && !item.label).slice(0, -MAX_PROGRESS_NOTES),
  );
  // Artifacts have no timestamp, so they are inserted before the status that ended the latest turn.
  const lastEntry = log.at(-1);
  const finalItemCount =
    lastEntry && ![SUBMITTED, WORKING].includes(lastEntry.state)
      ? convertLogEntry(lastEntry, log.length - 1).length
      : 0;
  return items.toSpliced(items.length - finalItemCount, 0, ...artifactItems).filter((item) => !omittedItems.has(item));
}

/**
 * @param {ConversationItem} item
 * @param {string} publicUrl
 */
function renderItem({ author, isCaller, label, state = WORKING, time, parts }, publicUrl) {
  const content = parts.map((part) => renderPart(part, publicUrl));
  const timeElement = time
    ? createElement("time", { datetime: new Date(time).toISOString(), title: formatDateTime(time) }, formatTime(time))
    : null;
  if (!author)
    return createElement(
      "li.status-entry",
      { class: STATES[state].color },
      createElement("div", label && createElement("strong", label), content),
      timeElement,
    );
  return createElement(
    "li.message",
    { class: isCaller && "caller" },
    createAvatar(author),
    createElement(
      "div",
      createElement(
        "p.message-header",
        createElement("strong", author),
        label && createElement("bdi.hint", label),
        timeElement,
      ),
      createElement("div.message-body", content),
    ),
  );
}

/** @param {string} publicUrl */
export function createConversationView(publicUrl) {
  const list = createElement("ol.conversation");
  const limitNotice = createElement("p.hint", `Only the latest ${MAX_PROGRESS_NOTES} progress notes are shown.`);
  /** @param {TaskRecord} record */
  function renderConversation(record) {
    limitNotice.hidden = !isAtNoteLimit(record.log);
    reconcileChildren(
      list,
      buildItems(record),
      (item) => item.key,
      (item) => renderItem(item, publicUrl),
    );
  }
  return { element: createElement("div.stack", limitNotice, list), renderConversation };
}
