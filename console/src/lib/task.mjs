// The relay API's task types, and values derived from them.

/**
 * @typedef {object} Part
 * @property {"text" | "data" | "file"} kind
 * @property {string} [text]
 * @property {unknown} [data]
 * @property {{ uri?: string, bytes?: string, name?: string, mimeType?: string }} [file]
 * @property {{ size?: unknown }} [metadata]
 */
/** @typedef {{ role: string, parts: Part[] }} Message */
/** @typedef {{ artifactId: string, name?: string, parts: Part[] }} Artifact */
/** @typedef {{ state: string, timestamp: string, message?: Message }} Status */
/** @typedef {Status & { seq: number }} LogEntry */
/** @typedef {{ from: string, to: string, skill?: string, traceparent?: string }} RelayMetadata */
/**
 * @typedef {object} Task
 * @property {string} id
 * @property {string} contextId
 * @property {Status} status
 * @property {Message[]} [history]
 * @property {Artifact[]} [artifacts]
 * @property {Record<string, unknown>} metadata
 * @property {{ createdAt: string, startedAt?: string }} timing
 */
/** @typedef {"waiting" | "working" | "interrupted"} Phase */

const RELAY_EXTENSION_URI = "https://a2adock.com/a2a/ext/relay/v1";
export const SUBMITTED = "TASK_STATE_SUBMITTED";
export const WORKING = "TASK_STATE_WORKING";
export const COMPLETED = "TASK_STATE_COMPLETED";

/** A state without a phase is terminal. @type {Record<string, { label: string, color: string, phase?: Phase }>} */
export const STATES = {
  [SUBMITTED]: { label: "Waiting", color: "amber", phase: "waiting" },
  [WORKING]: { label: "Working", color: "blue", phase: "working" },
  TASK_STATE_INPUT_REQUIRED: { label: "Needs input", color: "violet", phase: "interrupted" },
  TASK_STATE_AUTH_REQUIRED: { label: "Needs authorization", color: "violet", phase: "interrupted" },
  [COMPLETED]: { label: "Completed", color: "green" },
  TASK_STATE_FAILED: { label: "Failed", color: "red" },
  TASK_STATE_REJECTED: { label: "Rejected", color: "red" },
  TASK_STATE_CANCELED: { label: "Canceled", color: "grey" },
};

/** @param {string} state */
export const isOpenState = (state) => Boolean(STATES[state].phase);

/** Returns the task metadata that the hub verified. @param {Task} task */
export const getRelayMetadata = (task) => /** @type {RelayMetadata} */ (task.metadata[RELAY_EXTENSION_URI]);

/** @param {Task} task */
export const getTraceId = (task) => getRelayMetadata(task).traceparent?.split("-")[1];

/** @param {Part[]} parts */
export const getText = (parts) => parts.map((part) => part.text ?? "").join("");

/**
 * @param {Part} part A data part.
 * @param {number} [indent]
 */
export const formatData = (part, indent) => JSON.stringify(part.data ?? null, null, indent);

/** Returns the start of the task's first message, as one line. @param {Task} task */
export function getTitle(task) {
  const parts = task.history?.[0]?.parts ?? [];
  const text = parts.map((part) => part.text?.trim()).find(Boolean);
  const dataPart = parts.find((part) => part.kind === "data");
  const content = text || parts.find((part) => part.file)?.file?.name || (dataPart && formatData(dataPart));
  const title = Array.from((content || "No text").slice(0, 400).replace(/\s+/g, " "));
  return title.length > 120 ? `${title.slice(0, 120).join("")}…` : title.join("");
}

/** @type {WeakMap<Artifact[], Map<string, number>>} */
const indexMapByArtifacts = new WeakMap();

/**
 * Adds, replaces or extends an artifact in place, in time independent of the size of `artifacts`.
 * @param {Artifact[]} artifacts
 * @param {{ artifact: Artifact, append?: boolean }} update
 */
export function applyArtifactUpdate(artifacts, { artifact, append }) {
  const indexes =
    indexMapByArtifacts.get(artifacts) ?? new Map(artifacts.map(({ artifactId }, index) => [artifactId, index]));
  indexMapByArtifacts.set(artifacts, indexes);
  const index = indexes.get(artifact.artifactId) ?? artifacts.length;
  indexes.set(artifact.artifactId, index);
  if (append && artifacts[index]) for (const part of artifact.parts) artifacts[index].parts.push(part);
  else artifacts[index] = artifact;
}

/** Concatenates adjacent text parts, which are chunks of one text. @param {Part[]} parts */
export function mergeTextParts(parts) {
  /** @type {Part[]} */
  const mergedParts = [];
  for (const part of parts) {
    const previousPart = mergedParts.at(-1);
    if (previousPart?.kind === "text" && part.kind === "text")
      mergedParts[mergedParts.length - 1] = { ...previousPart, text: getText([previousPart, part]) };
    else mergedParts.push(part);
  }
  return mergedParts;
}

/**
 * Returns the task's phases in order. Without `log`, all time after `startedAt` counts as working.
 * @param {Task} task
 * @param {Status[]} log
 */
export function getPhaseSpans({ timing, status }, log = []) {
  const startEntries = timing.startedAt ? [{ state: WORKING, timestamp: timing.startedAt }] : [];
  const transitions = [
    { state: SUBMITTED, timestamp: timing.createdAt },
    ...log.slice(0, 1),
    ...startEntries,
    ...log.slice(1),
    status,
  ]
    .map(({ state, timestamp }) => ({ phase: STATES[state].phase, time: Date.parse(timestamp) }))
    .sort((left, right) => left.time - right.time);
  /** @type {{ phase: Phase, durationMs: number }[]} */
  const spans = [];
  transitions.forEach(({ phase, time }, index) => {
    if (!phase) return;
    const durationMs = Math.max(0, (transitions[index + 1]?.time ?? Date.now()) - time);
    const previousSpan = spans.at(-1);
    if (previousSpan?.phase === phase) previousSpan.durationMs += durationMs;
    else spans.push({ phase, durationMs });
  });
  return spans;
}

/** @param {{ durationMs: number }[]} spans */
export const sumDurations = (spans) => spans.reduce((total, span) => total + span.durationMs, 0);
