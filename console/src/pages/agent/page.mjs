// The agent page: its card, code snippets and its owner's actions.

import { encodePath, fetchAllPages, fetchJson, hasStatus } from "../../lib/api.mjs";
import { createElement, setChildren } from "../../lib/dom.mjs";
import { buildHref } from "../../lib/route.mjs";
import { createComposer } from "../../ui/composer.mjs";
import { subscribeToTimeline } from "../../ui/connection.mjs";
import { createButton, createCodeBlock } from "../../ui/controls.mjs";
import {
  createAvatar,
  createBackLink,
  createExternalLink,
  createPageHeader,
  createPanel,
  createPropertyList,
  createRelativeTime,
} from "../../ui/display.mjs";
import { confirmAction, createEmptyState, showToast } from "../../ui/feedback.mjs";
import { createAgentBadge, fetchOwnAgents } from "../agents.mjs";
import { renderGuestTokens } from "./guests.mjs";
import { renderSnippets } from "./snippets.mjs";

/** @import { PageContext } from "../../lib/route.mjs" */
/** @import { Agent } from "../agents.mjs" */

/** @typedef {{ id: string, name: string, description: string, tags?: string[], examples?: string[] }} Skill */
/**
 * @typedef {object} Card
 * @property {string} name
 * @property {string} description
 * @property {string} version
 * @property {Skill[]} skills
 * @property {string[]} defaultInputModes
 * @property {string[]} defaultOutputModes
 * @property {{ organization: string }} [provider]
 * @property {string} [documentationUrl]
 */

/** @param {Skill} skill */
const renderSkill = ({ id, name, description, tags = [], examples = [] }) =>
  createElement(
    "li",
    createElement("h3", name, name !== id && createElement("code", id)),
    description !== name && createElement("p", description),
    examples.map((example) => createElement("p.example", example)),
    createElement(
      "ul.chips",
      { "aria-label": "Tags" },
      tags.filter((tag) => tag !== id).map((tag) => createElement("li.chip", tag)),
    ),
  );

/**
 * @param {Card} card
 * @param {Agent} [ownAgent]
 */
const renderCardPanel = (card, ownAgent) =>
  createPanel(
    "Card",
    createPropertyList([
      ["Version", card.version],
      ["Provider", card.provider?.organization],
      ["Documentation", card.documentationUrl && createExternalLink(card.documentationUrl)],
      ["Takes", card.defaultInputModes.join(", ")],
      ["Returns", card.defaultOutputModes.join(", ")],
      ["Token expiry", ownAgent?.expiresAt ? createRelativeTime(ownAgent.expiresAt * 1000) : null],
    ]),
    createElement(
      "details",
      createElement("summary", "As JSON"),
      createCodeBlock("card", JSON.stringify(card, null, 2)),
    ),
  );

/** @param {PageContext} context */
function renderRevokedPage({ id, session }) {
  const description = "Its tokens and its guests' tokens no longer work. As its owner, you can restore it:";
  const restoreCommand = createCodeBlock(
    "command",
    `hubctl --hub ${session.publicUrl} register ${id} --owner ${session.name}`,
  );
  return [createElement("h1", id), createEmptyState("key", "This agent is revoked", description, restoreCommand)];
}

/**
 * @param {PageContext} context
 * @param {HTMLElement} content Replaced once the agent is revoked.
 */
function createRevokeButton(context, content) {
  const revokeAgent = async () => {
    const consequence = "Its token and all its guest tokens stop working at once. Only you can register it again.";
    if (!(await confirmAction(`Revoke ${context.id}?`, consequence, "Revoke agent"))) return;
    await fetchJson(encodePath`relay/agents/${context.id}/revoke`, { method: "POST" });
    setChildren(content, renderRevokedPage(context));
    content.focus();
    showToast(`Revoked ${context.id}.`);
  };
  return createButton("Revoke", revokeAgent, { class: "danger" });
}

/**
 * Creates a badge that tracks the agent's presence.
 * @param {PageContext} context
 * @param {boolean} isOwnAgent
 */
function createLivePresenceBadge({ id, signal }, isOwnAgent) {
  const element = createElement("span", { role: "status" });
  async function refreshPresence() {
    /** @type {Agent[]} */
    const agents = await (isOwnAgent
      ? fetchOwnAgents(signal)
      : fetchAllPages("relay/agents", { query: { q: id }, signal }));
    const agent = agents.find((entry) => entry.id.toLowerCase() === id.toLowerCase());
    setChildren(element, agent && createAgentBadge(agent));
  }
  subscribeToTimeline(signal, {
    resynchronizeState: refreshPresence,
    onEvent({ type, agentId }) {
      if (agentId?.toLowerCase() !== id.toLowerCase() || type === "registered") return;
      setChildren(element, createAgentBadge({ id, name: id, online: type === "online" }));
    },
  });
  return element;
}

/** @param {PageContext} context */
export async function renderAgentPage(context) {
  const { id, session, signal } = context;
  const backLink = createBackLink("agents", "Agents");
  /** @type {Promise<Card | null>} */
  const cardRequest = fetchJson(encodePath`.well-known/${id}.json`, { signal }).catch((error) => {
    if (!hasStatus(error, 404)) throw error;
    return null;
  });
  const [card, ownAgents] = await Promise.all([cardRequest, fetchOwnAgents(signal)]);
  const ownAgent = ownAgents.find((agent) => agent.id.toLowerCase() === id.toLowerCase());
  if (ownAgent?.revoked) return [backLink, renderRevokedPage(context)];
  if (!card?.skills) {
    return [
      backLink,
      createPageHeader("No such agent", `${id} does not exist, or is private to an owner who is not your contact.`),
    ];
  }

  const content = createElement("div.page", { tabindex: -1 });
  const contactHint =
    !ownAgent &&
    createElement(
      "p.hint",
      "You and its owner must each have allowed the other. ",
      createElement("a", { href: buildHref("contacts", "", { allow: id }) }, "Check your contacts"),
    );
  setChildren(
    content,
    createElement(
      "header.page-header",
      createElement(
        "div.identity.large",
        createAvatar(id),
        createElement(
          "div",
          createElement("h1", card.name),
          createElement(
            "p.header-metadata",
            createElement("code", id),
            createLivePresenceBadge(context, Boolean(ownAgent)),
          ),
        ),
      ),
      createElement(
        "div.actions",
        createElement("a.button", { href: buildHref("tasks", "", { to: id }) }, "Its tasks"),
        ownAgent && createRevokeButton(context, content),
      ),
    ),
    card.description !== card.name && createElement("p.agent-description", card.description),
    createElement(
      "div.columns",
      createElement(
        "div.stack",
        createPanel(
          "Try it",
          createComposer({ to: id, label: "Message", skills: card.skills, example: card.skills[0].examples?.[0] }),
          contactHint,
        ),
        createPanel("Call it from your code", renderSnippets(session.publicUrl, id, Boolean(ownAgent))),
        ownAgent && createPanel("Guest tokens", renderGuestTokens(id, card.skills, signal)),
      ),
      createElement(
        "div.stack",
        createPanel("Skills", createElement("ul.skills", card.skills.map(renderSkill))),
        renderCardPanel(card, ownAgent),
      ),
    ),
  );
  return [backLink, content];
}
