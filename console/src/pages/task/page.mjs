// The task page, with live updates.

import { encodePath, fetchJson, hasStatus } from "../../lib/api.mjs";
import { createElement, reconcileChildren, setChildren, setFraction } from "../../lib/dom.mjs";
import { formatDateTime, formatDuration } from "../../lib/format.mjs";
import { createThrottle, runPeriodically } from "../../lib/timers.mjs";
import { buildHref } from "../../lib/route.mjs";
import {
  STATES,
  getPhaseSpans,
  getRelayMetadata,
  getTitle,
  getTraceId,
  isOpenState,
  sumDurations,
} from "../../lib/task.mjs";
import { createComposer } from "../../ui/composer.mjs";
import { createConnectionIndicator } from "../../ui/connection.mjs";
import { createButton, createCopyableValue } from "../../ui/controls.mjs";
import {
  createBackLink,
  createPageHeader,
  createPanel,
  createPartiesLabel,
  createPropertyList,
  createStateBadge,
} from "../../ui/display.mjs";
import { confirmAction, reportFailure } from "../../ui/feedback.mjs";
import { createConversationView } from "./conversation.mjs";
import { fetchTaskRecord, subscribeToTask } from "./subscription.mjs";

/** @import { PageContext } from "../../lib/route.mjs" */
/** @import { Phase, Task } from "../../lib/task.mjs" */
/** @import { TaskRecord } from "./subscription.mjs" */

/** @type {Record<Phase, { label: string, color: string }>} */
const PHASES = {
  waiting: { label: "Waiting for the agent", color: "amber" },
  working: { label: "Working", color: "blue" },
  interrupted: { label: "Waiting for the caller", color: "violet" },
};

/** @param {TaskRecord} record */
function renderPhaseDurations({ task, log }) {
  const spans = getPhaseSpans(task, log);
  const totalMs = sumDurations(spans);
  const barSegments = spans.map(({ phase, durationMs }) =>
    setFraction(createElement("span", { class: PHASES[phase].color }), totalMs ? durationMs / totalMs : 1),
  );
  const rows = Object.entries(PHASES).flatMap(([phase, { label, color }]) => {
    const phaseSpans = spans.filter((span) => span.phase === phase);
    return phaseSpans.length
      ? createElement(
          "div",
          createElement("dt.legend-label", { class: color }, label),
          createElement("dd", formatDuration(sumDurations(phaseSpans))),
        )
      : [];
  });
  const totalRow = createElement(
    "div.total",
    createElement("dt", isOpenState(task.status.state) ? "Elapsed" : "Total"),
    createElement("dd", formatDuration(totalMs)),
  );
  return [
    createElement("div.time-bar", { "aria-hidden": "true" }, barSegments),
    createElement("dl.phase-durations", rows, totalRow),
  ];
}

/** @param {Task} task */
function renderDetails(task) {
  const traceId = getTraceId(task);
  return createPropertyList([
    ["Sent", formatDateTime(Date.parse(task.timing.createdAt))],
    ["Skill", getRelayMetadata(task).skill],
    ["Task id", createCopyableValue("task id", task.id)],
    [
      "Channel",
      createElement(
        "a",
        { href: buildHref("tasks", "", { contextId: task.contextId }), title: "All its tasks" },
        createElement("code", task.contextId),
      ),
    ],
    [
      "Trace id",
      traceId
        ? createCopyableValue("trace id", traceId)
        : createElement("span.hint", "None: neither the hub nor the caller was tracing."),
    ],
  ]);
}

/** Returns the composer options for the sender of `task`. @param {Task} task */
function getReplyOptions(task) {
  const { id, contextId, status } = task;
  const { to } = getRelayMetadata(task);
  if (STATES[status.state].phase === "interrupted") return [{ to, taskId: id, label: "Your answer" }];
  return isOpenState(status.state) ? [] : [{ to, contextId, label: "Follow up with a new task" }];
}

/** @param {string} id */
async function cancelTask(id) {
  if (
    await confirmAction(
      "Cancel this task?",
      "The agent is notified to stop. The task cannot be resumed.",
      "Cancel task",
    )
  ) {
    await fetchJson(encodePath`relay/tasks/${id}/cancel`, { method: "POST" });
  }
}

/** @param {PageContext} context */
export async function renderTaskPage({ id, session, signal }) {
  const backLink = createBackLink("tasks", "Tasks");
  const record = await fetchTaskRecord(id, signal).catch((error) => {
    if (!hasStatus(error, 404)) throw error;
  });
  if (!record)
    return [
      backLink,
      createPageHeader(
        "No such task",
        "It does not exist, has passed the hub's retention time, or is not yours to read.",
      ),
    ];

  const { from, to } = getRelayMetadata(record.task);
  const [stateContainer, durationsContainer, replyContainer] = [
    createElement("span", { role: "status", tabindex: -1 }),
    createElement("div.stack"),
    createElement("div.reply", { tabindex: -1 }),
  ];
  const [indicator, conversationView] = [createConnectionIndicator(), createConversationView(session.publicUrl)];
  const actions = createElement(
    "div.actions",
    indicator.element,
    createButton("Cancel", () => cancelTask(id), { class: "danger" }),
  );

  const renderTask = () => {
    const { task } = record;
    reconcileChildren(stateContainer, [task.status.state], String, createStateBadge);
    conversationView.renderConversation(record);
    setChildren(durationsContainer, renderPhaseDurations(record));
    reconcileChildren(
      replyContainer,
      from.toLowerCase() === session.name.toLowerCase() ? getReplyOptions(task) : [],
      (options) => options.label,
      createComposer,
    );
    if (isOpenState(task.status.state)) return;
    if (actions.contains(document.activeElement)) stateContainer.focus();
    actions.remove();
  };
  const header = createElement(
    "header.page-header",
    createElement(
      "div",
      createElement("h1.task-title", getTitle(record.task)),
      createElement(
        "p.header-metadata",
        stateContainer,
        createPartiesLabel(from, createElement("a", { href: buildHref("agents", to) }, to)),
      ),
    ),
    actions,
  );
  renderTask();
  runPeriodically(
    500,
    signal,
    () => isOpenState(record.task.status.state) && setChildren(durationsContainer, renderPhaseDurations(record)),
  );
  const handlers = {
    onChange: createThrottle(100, signal, renderTask),
    onOpen: () => indicator.renderState("Live"),
    onDisconnect: () => indicator.renderState("Reconnecting"),
  };
  subscribeToTask(record, signal, handlers).catch((error) => {
    indicator.renderState("Disconnected");
    reportFailure(error);
  });

  return [
    backLink,
    header,
    createElement(
      "div.columns",
      createPanel("Conversation", createElement("div", { role: "log" }, conversationView.element), replyContainer),
      createElement(
        "div.stack",
        createPanel("Time by phase", durationsContainer),
        createPanel("Details", renderDetails(record.task)),
      ),
    ),
  ];
}
