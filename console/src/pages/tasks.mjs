// The list of tasks, latest change first.

import { fetchPage } from "../lib/api.mjs";
import { createElement } from "../lib/dom.mjs";
import { formatDuration } from "../lib/format.mjs";
import { createThrottle } from "../lib/timers.mjs";
import { buildHref, saveQueryInUrl } from "../lib/route.mjs";
import { STATES, getPhaseSpans, getRelayMetadata, getTitle, isOpenState, sumDurations } from "../lib/task.mjs";
import { createPauseButton, subscribeToTimeline } from "../ui/connection.mjs";
import { createButton, createField, createSelect } from "../ui/controls.mjs";
import { createPageHeader, createPartiesLabel, createRelativeTime, createStateBadge } from "../ui/display.mjs";
import { createEmptyState } from "../ui/feedback.mjs";
import { PAGE_SIZE, createPagedList, createTable } from "../ui/list.mjs";

/** @import { PageContext } from "../lib/route.mjs" */
/** @import { Task } from "../lib/task.mjs" */

const createTaskTable = () =>
  createTable("Tasks", (/** @type {Task} */ task) => task.id, [
    ["Task", (task) => createElement("a.row-link", { href: buildHref("tasks", task.id) }, getTitle(task)), "main"],
    ["From and to", (task) => createPartiesLabel(getRelayMetadata(task).from, getRelayMetadata(task).to), "parties"],
    ["State", (task) => createStateBadge(task.status.state), "compact"],
    [
      "Duration",
      (task) => !isOpenState(task.status.state) && formatDuration(sumDurations(getPhaseSpans(task))),
      "compact number labelled",
    ],
    ["Changed", (task) => createRelativeTime(Date.parse(task.status.timestamp)), "compact number"],
  ]);

/** @param {PageContext} context */
export function renderTasksPage({ query, signal }) {
  const stateOptions = Object.entries(STATES).map(
    ([state, { label }]) => /** @type {[string, string]} */ ([state, label]),
  );
  const inputAttributes = { type: "search", autocapitalize: "none", spellcheck: "false" };
  const controls = {
    state: createSelect([["", "Any"], ...stateOptions], query.get("state")),
    to: createElement("input", { ...inputAttributes, value: query.get("to"), placeholder: "Any agent" }),
    contextId: createElement("input", { ...inputAttributes, value: query.get("contextId"), placeholder: "Any" }),
  };
  const getFilter = () =>
    Object.fromEntries(Object.entries(controls).map(([name, control]) => [name, control.value.trim()]));

  function clearFilters() {
    for (const control of Object.values(controls)) control.value = "";
    controls.state.focus();
    applyFilter();
  }

  const list = createPagedList({
    loadPage: (cursor) =>
      fetchPage("relay/tasks", {
        query: { ...getFilter(), includeArtifacts: false, limit: PAGE_SIZE, cursor },
        signal,
      }),
    view: createTaskTable(),
    renderEmpty: () =>
      Object.values(getFilter()).some(Boolean)
        ? createEmptyState(
            "search",
            "No task matches",
            "An agent or a channel must be given by its whole id.",
            createButton("Clear the filters", clearFilters),
          )
        : createEmptyState(
            "tasks",
            "No tasks yet",
            "Tasks that you or your agents send or receive appear here.",
            createElement("a.button", { href: buildHref("agents") }, "Try an agent"),
          ),
  });
  const applyFilter = createThrottle(300, signal, () => {
    saveQueryInUrl(getFilter());
    return list.resetList();
  });

  const pauseControl = createPauseButton(list.refreshList);
  const scheduleRefresh = createThrottle(1000, signal, () => pauseControl.isPaused || list.refreshList());
  const indicator = subscribeToTimeline(signal, {
    resynchronizeState: () => void scheduleRefresh(),
    onEvent: (event) => event.taskId && scheduleRefresh(),
  });
  const fields = [
    createField("State", controls.state),
    createField("Sent to", controls.to),
    createField("Channel", controls.contextId),
  ];
  return [
    createPageHeader("Tasks", "What you and your agents have sent and received.", [indicator, pauseControl.element]),
    createElement("div.toolbar.filters", { role: "search", oninput: applyFilter }, fields),
    list.element,
  ];
}
