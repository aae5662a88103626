// The timeline subscription, and the indicator of a stream's connection state.

import { createElement, setChildren } from "../lib/dom.mjs";
import { readStream, retryWithBackoff } from "../lib/stream.mjs";
import { createBadge } from "./display.mjs";

/**
 * @typedef {object} TimelineEvent
 * @property {"registered" | "online" | "offline" | "task_new" | "task_update"} type
 * @property {number} time Epoch seconds.
 * @property {string} [agentId]
 * @property {string} [taskId]
 * @property {string} [from]
 * @property {string} [to]
 * @property {string} [state]
 */

const COLOR_BY_STATE = { Connecting: "grey", Live: "green", Reconnecting: "amber", Disconnected: "red" };

export function createConnectionIndicator() {
  const element = createElement("span.connection", { role: "status" });
  /** @param {keyof typeof COLOR_BY_STATE} state */
  const renderState = (state) => {
    if (element.textContent !== state) setChildren(element, createBadge(COLOR_BY_STATE[state], state));
  };
  renderState("Connecting");
  return { element, renderState };
}

/**
 * The timeline has no replay, so `resynchronizeState` runs at each connection to fetch the current state.
 * @param {AbortSignal} signal
 * @param {{ resynchronizeState: () => unknown, onEvent: (event: TimelineEvent) => unknown }} handlers
 * @returns {HTMLElement} The connection indicator.
 */
export function subscribeToTimeline(signal, handlers) {
  const indicator = createConnectionIndicator();
  const onOpen = async () => {
    await handlers.resynchronizeState();
    indicator.renderState("Live");
  };
  const readTimeline = async () => {
    await readStream("relay/events", { signal }, { onOpen, onEvent: ({ data }) => void handlers.onEvent(data) });
    indicator.renderState("Reconnecting");
    return false;
  };
  retryWithBackoff(signal, readTimeline, () => indicator.renderState("Reconnecting")).catch(() =>
    indicator.renderState("Disconnected"),
  );
  return indicator.element;
}

/**
 * Creates a button that pauses and resumes a page's live updates.
 * @param {() => unknown} onResume
 */
export function createPauseButton(onResume) {
  const control = { element: createElement("button.small", { type: "button" }, "Pause"), isPaused: false };
  control.element.addEventListener("click", () => {
    control.isPaused = !control.isPaused;
    setChildren(control.element, control.isPaused ? "Resume" : "Pause");
    if (!control.isPaused) onResume();
  });
  return control;
}
