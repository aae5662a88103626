// The live view: metrics, the traffic graph and the timeline.

import { fetchAllPages } from "../../lib/api.mjs";
import { createElement, reconcileChildren, setChildren, setFraction } from "../../lib/dom.mjs";
import { formatCount, formatDateTime, formatShortTime, formatTime } from "../../lib/format.mjs";
import { createThrottle, runPeriodically } from "../../lib/timers.mjs";
import { buildHref } from "../../lib/route.mjs";
import { createPauseButton, subscribeToTimeline } from "../../ui/connection.mjs";
import {
  createBadge,
  createPageHeader,
  createPanel,
  createPartiesLabel,
  createPresenceBadge,
  createStateBadge,
} from "../../ui/display.mjs";
import { createEmptyState } from "../../ui/feedback.mjs";
import { createTable } from "../../ui/list.mjs";
import { createGraph } from "./graph.mjs";
import { TrafficTracker, WINDOW_MINUTES } from "./traffic.mjs";

/** @import { PageContext } from "../../lib/route.mjs" */
/** @import { TimelineEvent } from "../../ui/connection.mjs" */
/** @import { AgentPairStatistics, TaskSummary } from "./traffic.mjs" */
/** @typedef {{ key: number, time: number, task?: TaskSummary, agent?: string, type?: string }} TimelineEntry */

const MAX_TIMELINE_ENTRIES = 50;
const MAX_LISTED_PAIRS = 6;

/** @param {TimelineEntry} entry */
function renderTimelineEntry({ time, task, agent = "", type }) {
  const subject = task
    ? createElement("a", { href: buildHref("tasks", task.id) }, createPartiesLabel(task.from, task.to))
    : createElement("a", { href: buildHref("agents", agent) }, agent);
  const statusBadge = task
    ? createStateBadge(task.state)
    : type === "registered"
      ? createBadge("violet", "Registered")
      : createPresenceBadge(type === "online");
  return createElement(
    "li",
    createElement("time", { datetime: new Date(time).toISOString() }, formatTime(time)),
    subject,
    statusBadge,
  );
}

/** @param {[label: string, value: number | null]} metric */
const renderMetric = ([label, value]) =>
  createElement("div.panel", createElement("dt", label), createElement("dd", value?.toLocaleString() ?? "–"));

/** @param {{ start: number, taskCount: number }[]} minuteBuckets */
function renderBarChart(minuteBuckets) {
  const maxTaskCount = Math.max(1, ...minuteBuckets.map((bucket) => bucket.taskCount));
  const bars = minuteBuckets.map(({ start, taskCount }) => {
    const label = `${formatShortTime(start)}: ${formatCount(taskCount, "task")}`;
    return setFraction(
      createElement("li", { title: label }, createElement("span.visually-hidden", label)),
      taskCount / maxTaskCount,
    );
  });
  const axisLabels = [
    formatShortTime(minuteBuckets[0].start),
    `Peak ${Math.max(...minuteBuckets.map((bucket) => bucket.taskCount)).toLocaleString()}`,
    "Now",
  ];
  return createElement(
    "div.chart",
    createElement("ol.bars", bars),
    createElement(
      "p.axis",
      axisLabels.map((text) => createElement("span", text)),
    ),
  );
}

/** @param {PageContext} context */
export function renderLivePage({ signal }) {
  const trafficTracker = new TrafficTracker();
  /** @type {Set<string> | null} Null until the first response. */
  let onlineIds = null;
  /** @type {TimelineEntry[]} */
  let timelineEntries = [];
  let lastKey = 0;

  const trafficGraph = createGraph();
  const [metrics, chart, chartNotice] = [createElement("dl.metrics"), createElement("div"), createElement("p.hint")];
  const [graphNotice, pairsNotice, openTasksNotice] = [
    createElement("p.hint"),
    createElement("p.hint"),
    createElement("p.hint"),
  ];
  const timelineNotice = createElement("p.hint", `Only the latest ${MAX_TIMELINE_ENTRIES} events are shown.`);
  const timeline = createElement("ol.timeline", { tabindex: 0, "aria-label": "Events, newest first" });
  const agentsLink = createElement("a.button", { href: buildHref("agents") }, "Try an agent");
  const noTrafficState = createEmptyState(
    "live",
    "No recent tasks",
    `Tasks of the last ${WINDOW_MINUTES} minutes are drawn here.`,
    agentsLink,
  );
  const noEventsHint = createElement("p.hint", "Nothing yet. Task and presence events appear here as they happen.");
  const getPairKey = (/** @type {AgentPairStatistics} */ { from, to }) => `${from} ${to}`;
  const pairsTable = createTable("Busiest pairs", getPairKey, [
    [
      "Busiest pairs",
      ({ from, to }) => createElement("a", { href: buildHref("tasks", "", { to }) }, createPartiesLabel(from, to)),
      "main",
    ],
    ["Last minute", (pair) => pair.lastMinuteCount.toLocaleString(), "compact number labelled"],
    [`Last ${WINDOW_MINUTES} min`, (pair) => pair.taskCount.toLocaleString(), "compact number labelled"],
  ]);

  function renderTraffic() {
    if (pauseControl.isPaused) return;
    const { minuteBuckets, pairs, lastMinuteCount, openCount, failedCount, partialBefore, openPartialBefore } =
      trafficTracker.computeStatistics();
    /** @type {[string, number | null][]} */
    const metricValues = [
      ["Tasks in the last minute", onlineIds && lastMinuteCount],
      ["Open tasks", onlineIds && openCount],
      [`Failed in ${WINDOW_MINUTES} minutes`, onlineIds && failedCount],
      ["Agents online", onlineIds && onlineIds.size],
    ];
    reconcileChildren(metrics, metricValues, ([label]) => label, renderMetric);
    noTrafficState.hidden = !onlineIds || pairs.length > 0;
    trafficGraph.element.hidden = !noTrafficState.hidden;
    pairsTable.element.hidden = !pairs.length;
    openTasksNotice.hidden = !openPartialBefore;
    setChildren(
      openTasksNotice,
      `Open tasks that last changed before ${formatDateTime(openPartialBefore)} are not counted.`,
    );
    const renderedCount = trafficGraph.renderPairs(pairs, onlineIds ?? new Set());
    graphNotice.hidden = renderedCount === pairs.length;
    setChildren(graphNotice, `The graph shows ${renderedCount} of ${formatCount(pairs.length, "pair")}.`);
    pairsTable.renderItems(pairs.slice(0, MAX_LISTED_PAIRS));
    pairsNotice.hidden = pairs.length <= MAX_LISTED_PAIRS;
    setChildren(
      pairsNotice,
      `The table shows the busiest ${MAX_LISTED_PAIRS} of ${formatCount(pairs.length, "pair")}.`,
    );
    reconcileChildren(chart, [minuteBuckets], () => "chart", renderBarChart);
    setChildren(chartNotice, partialBefore > 0 && `Counts from before ${formatTime(partialBefore)} are incomplete.`);
    reconcileChildren(timeline, timelineEntries, (entry) => entry.key, renderTimelineEntry);
    timeline.hidden = !timelineEntries.length;
    timelineNotice.hidden = timelineEntries.length < MAX_TIMELINE_ENTRIES;
    noEventsHint.hidden = !onlineIds || timelineEntries.length > 0;
  }
  const pauseControl = createPauseButton(renderTraffic);
  const scheduleRender = createThrottle(250, signal, renderTraffic);

  /** @param {Omit<TimelineEntry, "key">[]} newEntries Newest first. */
  function addTimelineEntries(newEntries) {
    const keyedEntries = newEntries.slice(0, MAX_TIMELINE_ENTRIES).map((entry) => ({ ...entry, key: ++lastKey }));
    timelineEntries = [...keyedEntries, ...timelineEntries].slice(0, MAX_TIMELINE_ENTRIES);
    scheduleRender();
  }

  async function resynchronizeState() {
    const agents = await fetchAllPages("relay/agents", { query: { online: true }, signal });
    const changedTasks = await trafficTracker.resynchronizeState(signal);
    onlineIds = new Set(agents.map((agent) => agent.id));
    addTimelineEntries(changedTasks.map((task) => ({ time: task.updatedAt, task })));
  }

  /** @param {TimelineEvent} event */
  function handleEvent(event) {
    const { type, agentId, time } = event;
    if (agentId) {
      if (type === "online") onlineIds?.add(agentId);
      if (type === "offline") onlineIds?.delete(agentId);
      return addTimelineEntries([{ time: time * 1000, agent: agentId, type }]);
    }
    const task = trafficTracker.applyEvent(event);
    if (task) addTimelineEntries([{ time: task.updatedAt, task }]);
    if (task && type === "task_new" && !pauseControl.isPaused) trafficGraph.animateTask(task);
  }

  const indicator = subscribeToTimeline(signal, { resynchronizeState, onEvent: handleEvent });
  runPeriodically(2000, signal, scheduleRender);
  addEventListener("resize", scheduleRender, { signal });
  renderTraffic();
  return [
    createPageHeader("Live", "Your agents' traffic, as it happens.", [indicator, pauseControl.element]),
    metrics,
    openTasksNotice,
    createElement(
      "div.columns.live",
      createPanel(
        "Traffic between agents",
        noTrafficState,
        trafficGraph.element,
        graphNotice,
        pairsTable.element,
        pairsNotice,
      ),
      createElement(
        "div.stack",
        createPanel("Tasks per minute", chart, chartNotice),
        createPanel("Timeline", noEventsHint, timeline, timelineNotice),
      ),
    ),
  ];
}
