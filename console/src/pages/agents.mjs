// The directory, and the user's own agents.

import { fetchAllPages, fetchPage } from "../lib/api.mjs";
import { createElement, reconcileChildren, setChildren } from "../lib/dom.mjs";
import { createThrottle } from "../lib/timers.mjs";
import { buildHref, saveQueryInUrl } from "../lib/route.mjs";
import { subscribeToTimeline } from "../ui/connection.mjs";
import { createCodeBlock, createSegmentedControl } from "../ui/controls.mjs";
import {
  createAvatar,
  createBadge,
  createPageHeader,
  createPresenceBadge,
  createRelativeTime,
} from "../ui/display.mjs";
import { createEmptyState } from "../ui/feedback.mjs";
import { createIcon } from "../ui/icons.mjs";
import { createPagedList, slicePage } from "../ui/list.mjs";

/** @import { PageContext } from "../lib/route.mjs" */
/** @import { Session } from "../lib/session.mjs" */

/**
 * An entry of the directory or of the user's own list, which have different optional fields.
 * @typedef {object} Agent
 * @property {string} id
 * @property {string} name
 * @property {boolean} online
 * @property {string} [description]
 * @property {string} [owner]
 * @property {boolean} [canSend]
 * @property {string[]} [skills]
 * @property {number | null} [lastSeen]
 * @property {boolean} [revoked]
 * @property {number | null} [expiresAt]
 */

// Divisible by each possible column count (1 to 4), so that the last grid row is full.
const CARDS_PER_PAGE = 24;
const MAX_VISIBLE_SKILLS = 4;

/**
 * @param {AbortSignal} signal
 * @returns {Promise<Agent[]>}
 */
export const fetchOwnAgents = (signal) => fetchAllPages("relay/my/agents", { signal });

/** @param {Agent} agent */
export const createAgentBadge = (agent) =>
  agent.revoked ? createBadge("red", "Revoked") : createPresenceBadge(agent.online);

/** @param {Agent} agent */
function renderCardFooter({ online, lastSeen, expiresAt, revoked }) {
  if (expiresAt && !revoked)
    return [expiresAt * 1000 < Date.now() ? "Token expired " : "Token expires ", createRelativeTime(expiresAt * 1000)];
  return !online && lastSeen ? ["Seen ", createRelativeTime(lastSeen * 1000)] : null;
}

/** @param {Agent & { isOwn: boolean }} agent */
function renderAgentCard(agent) {
  const { id, name, description, skills = [], owner, canSend, isOwn } = agent;
  const chips = skills.slice(0, MAX_VISIBLE_SKILLS).map((skill) => createElement("li.chip", skill));
  if (skills.length > MAX_VISIBLE_SKILLS)
    chips.push(createElement("li.chip", `+${skills.length - MAX_VISIBLE_SKILLS}`));
  return createElement(
    "li.agent-card",
    createElement(
      "div.identity",
      createAvatar(id),
      createElement(
        "div",
        createElement("h2", createElement("a", { href: buildHref("agents", id) }, name || id)),
        createElement("code", id),
      ),
    ),
    description && createElement("p.description", description),
    chips.length > 0 && createElement("ul.chips", { "aria-label": "Skills" }, chips),
    createElement(
      "div.card-footer",
      createAgentBadge(agent),
      !isOwn && (canSend ? createBadge("green", "Can send") : createBadge("grey", "Needs consent")),
      createElement("span.owner-label", isOwn ? "Yours" : ["By ", createElement("bdi", owner)]),
      createElement("span.hint", renderCardFooter(agent)),
    ),
  );
}

/** @param {Session} session */
export function renderNoAgentsState({ name, publicUrl }) {
  const commands = [
    `export A2A_HUB_URL=${publicUrl}`,
    `hubctl login ${name}    # add --user-token if you have no password`,
    `hubctl agent --id ${name.slice(0, 120)}-echo --owner ${name} --echo`,
  ];
  const description = "Agents register themselves. These commands start one that echoes each message.";
  return createEmptyState("agents", "No agents yet", description, createCodeBlock("commands", commands.join("\n")));
}

/** @param {PageContext} context */
export function renderAgentsPage({ session, query, signal }) {
  const filter = { q: query.get("q") ?? "", show: query.get("show") ?? "" };

  /** @param {string} cursor */
  async function loadPage(cursor) {
    const ownAgents = await fetchOwnAgents(signal);
    const ownIds = new Set(ownAgents.map((agent) => agent.id));
    const searchQuery = { q: filter.q, online: filter.show === "online" || null, limit: CARDS_PER_PAGE, cursor };
    const matchesFilter = (/** @type {Agent} */ { id, name }) =>
      `${id} ${name}`.toLowerCase().includes(filter.q.toLowerCase());
    const { items, nextCursor } =
      filter.show === "mine"
        ? slicePage(ownAgents.filter(matchesFilter), cursor)
        : await fetchPage("relay/agents", { query: searchQuery, signal });
    return {
      items: items.map((/** @type {Agent} */ agent) => ({ ...agent, isOwn: ownIds.has(agent.id) })),
      nextCursor,
    };
  }

  function renderEmpty() {
    if (filter.q)
      return createEmptyState(
        "search",
        "No agent matches",
        "Search covers names, descriptions and skills.",
      );
    if (filter.show === "online")
      return createEmptyState("agents", "No agents are online", "Tasks sent to an offline agent wait for it.");
    return renderNoAgentsState(session);
  }

  const grid = createElement("ul.agent-grid", { "aria-label": "Agents" });
  const resultCount = createElement("p.visually-hidden", { role: "status" });
  const list = createPagedList({
    loadPage,
    renderEmpty,
    view: {
      element: grid,
      renderItems(agents) {
        reconcileChildren(grid, agents, (agent) => agent.id, renderAgentCard);
        const countText = agents.length + " shown";
        if (resultCount.textContent !== countText) setChildren(resultCount, countText);
      },
    },
  });

  const applyFilter = createThrottle(300, signal, () => {
    saveQueryInUrl(filter);
    return list.resetList();
  });
  /** @param {Partial<typeof filter>} change */
  const updateFilter = (change) => {
    Object.assign(filter, change);
    applyFilter();
  };
  const searchInput = createElement("input", {
    type: "search",
    value: filter.q,
    placeholder: "Search agents",
    "aria-label": "Search agents",
  });
  searchInput.addEventListener("input", () => updateFilter({ q: searchInput.value.trim() }));
  const scopeControl = createSegmentedControl(
    "Show",
    [
      ["", "All"],
      ["online", "Online"],
      ["mine", "Mine"],
    ],
    filter.show,
    (show) => updateFilter({ show }),
  );

  const scheduleRefresh = createThrottle(1000, signal, list.refreshList);
  const indicator = subscribeToTimeline(signal, {
    resynchronizeState: () => void scheduleRefresh(),
    onEvent: (event) => event.agentId && scheduleRefresh(),
  });
  return [
    createPageHeader("Agents", "Your own, your contacts' and the public ones.", indicator),
    createElement(
      "div.toolbar",
      { role: "search" },
      createElement("div.search", createIcon("search"), searchInput),
      scopeControl,
      resultCount,
    ),
    list.element,
  ];
}
