// The contacts page: grants given and received.

import { fetchAllPages, fetchJson, fetchPage } from "../lib/api.mjs";
import { createElement, reconcileChildren } from "../lib/dom.mjs";
import { runPeriodically } from "../lib/timers.mjs";
import {
  NAME_INPUT_ATTRIBUTES,
  createButton,
  createField,
  createForm,
  createSelect,
  createSubmitButton,
} from "../ui/controls.mjs";
import { createAvatar, createPageHeader, createPanel, createRelativeTime } from "../ui/display.mjs";
import { createEmptyState, showToast } from "../ui/feedback.mjs";
import { createPagedList } from "../ui/list.mjs";
import { fetchOwnAgents } from "./agents.mjs";

/** @import { PageContext } from "../lib/route.mjs" */

/**
 * @typedef {object} Grant
 * @property {"given" | "received"} direction
 * @property {string} ownerUserId The grantor.
 * @property {string} allowPrincipalId
 * @property {string | null} agentId The agent that the grant applies to, or null for all agents.
 * @property {number | null} expiresAt
 * @property {boolean} mutual
 */

// Grants are grouped within a page, so the page size is large enough for most users to have a single page.
const GRANTS_PER_PAGE = 500;

/** @type {[title: string, description: string, predicate: (grant: Grant) => boolean][]} */
const GRANT_GROUPS = [
  [
    "Waiting for you",
    "They have allowed you. No tasks can be sent until you allow them too.",
    (grant) => !grant.mutual && !isGivenGrant(grant),
  ],
  [
    "Waiting for them",
    "You have allowed them. No tasks can be sent until they allow you too.",
    (grant) => !grant.mutual && isGivenGrant(grant),
  ],
  ["Connected", "Both sides have agreed, so tasks can be sent.", (grant) => grant.mutual],
];

/** @type {[string | number, string][]} */
const TTL_OPTIONS = [
  ["", "Indefinitely"],
  [3600, "1 hour"],
  [86_400, "1 day"],
  [604_800, "7 days"],
  [2_592_000, "30 days"],
];

// A sentinel value: `*` is not a valid agent id.
const ALL_AGENTS = "*";

/** @param {Grant} grant */
const isGivenGrant = (grant) => grant.direction === "given";
/** @param {Grant} grant */
const getPeerName = (grant) => (isGivenGrant(grant) ? grant.allowPrincipalId : grant.ownerUserId);
/** @param {Grant} grant */
const getGrantKey = (grant) => `${grant.ownerUserId} ${grant.allowPrincipalId} ${grant.agentId}`;

/**
 * @param {Grant} grant
 * @param {string} userName
 */
function describeGrant(grant, userName) {
  const renderName = (/** @type {string} */ text) => createElement("strong", text);
  const { ownerUserId, allowPrincipalId: granteeName, agentId } = grant;
  if (isGivenGrant(grant))
    return ["You allow ", renderName(granteeName), " to reach ", agentId ? renderName(agentId) : "all your agents"];
  const grantee = granteeName.toLowerCase() === userName.toLowerCase() ? "you" : renderName(granteeName);
  return [
    renderName(ownerUserId),
    " allows ",
    grantee,
    " to reach ",
    agentId ? renderName(agentId) : "all their agents",
  ];
}

/** @param {PageContext} context */
export async function renderContactsPage({ session, query, signal }) {
  const agents = (await fetchOwnAgents(signal)).filter((agent) => !agent.revoked);

  /**
   * @param {string} name
   * @param {string | null} agentId Null grants access to every agent, including future ones.
   * @param {number} [expiresIn]
   */
  async function allowContact(name, agentId, expiresIn) {
    const body = { ownerUserId: session.name, allowPrincipalId: name, agentId: agentId ?? undefined, expiresIn };
    await fetchJson("relay/contacts/allow", { body });
    await list.refreshList();
    showToast(`Allowed ${name} to reach ${agentId ?? "all your agents, including future ones"}.`);
  }

  /** Grants access if the tenant has exactly one agent, and otherwise prefills the form. @param {string} name */
  async function acceptContact(name) {
    if (agents.length === 1) return allowContact(name, agents[0].id);
    grantForm.reset();
    principalInput.value = name;
    agentSelect.focus();
    agentSelect.reportValidity();
  }

  /** @param {Grant} grant */
  async function removeGrant({ allowPrincipalId: name, agentId }) {
    // Removing a name's grant to all agents removes its narrower grants too, which may be on other pages.
    /** @type {Grant[]} */
    const grants = await fetchAllPages("relay/contacts", { signal });
    const removedGrants = grants.filter(
      (grant) =>
        isGivenGrant(grant) &&
        grant.allowPrincipalId.toLowerCase() === name.toLowerCase() &&
        (!agentId || grant.agentId === agentId),
    );
    await fetchJson("relay/contacts/revoke", {
      body: { ownerUserId: session.name, allowPrincipalId: name, agentId: agentId ?? undefined },
    });
    await list.refreshList();
    const undoRemoval = async () => {
      for (const { agentId: grantedAgentId, expiresAt } of removedGrants) {
        await allowContact(name, grantedAgentId, expiresAt ? Math.max(1, expiresAt - Date.now() / 1000) : undefined);
      }
    };
    showToast(`Removed ${name}.`, { action: createButton("Undo", undoRemoval, { class: "small" }) });
  }

  /** @param {Grant} grant */
  function renderGrant(grant) {
    const name = getPeerName(grant);
    const action = isGivenGrant(grant)
      ? createButton("Remove", () => removeGrant(grant), { class: "small danger", "aria-label": `Remove ${name}` })
      : !grant.mutual &&
        createButton("Allow", () => acceptContact(name), { class: "small primary", "aria-label": `Allow ${name}` });
    const expiry = grant.expiresAt
      ? createElement("span.hint", "Ends ", createRelativeTime(grant.expiresAt * 1000))
      : null;
    return createElement(
      "li",
      createAvatar(name),
      createElement("p", createElement("span", describeGrant(grant, session.name)), expiry),
      action,
    );
  }

  const groups = GRANT_GROUPS.map(([title, description, predicate]) => {
    const rows = createElement("ul.grants");
    return { rows, predicate, element: createPanel(title, createElement("p.hint", description), rows) };
  });
  const list = createPagedList({
    loadPage: (cursor) => fetchPage("relay/contacts", { query: { limit: GRANTS_PER_PAGE, cursor }, signal }),
    renderEmpty: () =>
      createEmptyState(
        "contacts",
        "No contacts yet",
        `Allow someone above, and ask them to allow ${session.name}. Your own agents can always reach each other.`,
      ),
    view: {
      element: createElement(
        "div.stack",
        groups.map((group) => group.element),
      ),
      renderItems(/** @type {Grant[]} */ grants) {
        const sortedGrants = grants.toSorted((left, right) => getPeerName(left).localeCompare(getPeerName(right)));
        for (const { rows, predicate, element } of groups) {
          reconcileChildren(rows, sortedGrants.filter(predicate), getGrantKey, renderGrant);
          element.hidden = !rows.children.length;
        }
      },
    },
  });
  // The timeline has no events for grants.
  runPeriodically(10_000, signal, list.refreshList);

  const principalInput = createElement("input", { ...NAME_INPUT_ATTRIBUTES, required: true });
  principalInput.value = query.get("allow") ?? "";
  const agentSelect = createSelect(
    [
      ["", "Choose…"],
      ...agents.map(({ id }) => /** @type {[string, string]} */ ([id, id])),
      [ALL_AGENTS, "All my agents, including future ones"],
    ],
    agents.length === 1 ? agents[0].id : "",
  );
  agentSelect.required = true;
  const ttlSelect = createSelect(TTL_OPTIONS);
  const fields = [
    createField("User or agent", principalInput),
    createField("May reach", agentSelect),
    createField("Lasts", ttlSelect),
    createSubmitButton("Allow"),
  ];
  const grantForm = createForm("inline", fields, async (submittedForm) => {
    await allowContact(
      principalInput.value,
      agentSelect.value === ALL_AGENTS ? null : agentSelect.value,
      Number(ttlSelect.value) || undefined,
    );
    submittedForm.reset();
  });
  const spellingHint = createElement(
    "p.hint",
    "Check the spelling: a name that nobody has yet goes to whoever registers it within a day.",
  );
  return [
    createPageHeader("Contacts", "Two owners can exchange tasks only when each has allowed the other."),
    createPanel("Allow someone", grantForm, spellingHint),
    list.element,
  ];
}
