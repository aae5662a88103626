// The audit log: the whole hub's for the admin, and the tenant's own for a user.

import { fetchPage } from "../lib/api.mjs";
import { createElement } from "../lib/dom.mjs";
import { capitalizeText, formatDateTime } from "../lib/format.mjs";
import { createButton } from "../ui/controls.mjs";
import { createBadge, createPageHeader } from "../ui/display.mjs";
import { createEmptyState } from "../ui/feedback.mjs";
import { PAGE_SIZE, createPagedList, createTable } from "../ui/list.mjs";

/** @import { PageContext } from "../lib/route.mjs" */
/** @typedef {{ time: number, action: string, actor: string, subject: string, address: string }} AuditEntry */

/** @param {string} action */
function getActionColor(action) {
  if (/revoked|rejected|suspended|removed/.test(action)) return "red";
  return /registered|approved|resumed|granted|minted/.test(action) ? "green" : "grey";
}

/** @param {PageContext} context */
export function renderAuditPage({ session, signal }) {
  const isAdmin = session.kind === "admin";
  const list = createPagedList({
    loadPage: (cursor) =>
      fetchPage(isAdmin ? "relay/admin/audit" : "relay/my/audit", { query: { limit: PAGE_SIZE, cursor }, signal }),
    renderEmpty: () =>
      createEmptyState("log", "No audit entries", "Registrations, sign-ins, grants and revocations appear here."),
    view: createTable("Audit log", (/** @type {AuditEntry} */ entry) => JSON.stringify(entry), [
      [
        "Action",
        ({ action }) => createBadge(getActionColor(action), capitalizeText(action.replaceAll("_", " "))),
        "compact",
      ],
      ["Subject", (entry) => createElement("bdi", entry.subject), "main"],
      ["By", (entry) => createElement("bdi", entry.actor), "parties labelled"],
      ["From", (entry) => entry.address && createElement("code", entry.address), "compact labelled"],
      ["Time", (entry) => formatDateTime(entry.time * 1000), "compact number"],
    ]),
  });
  const subtitle = `Changes to ${isAdmin ? "the hub's accounts" : "your account"}, agents, contacts and tokens, newest first.`;
  return [
    createPageHeader("Audit log", subtitle, createButton("Refresh", list.resetList, { class: "small" })),
    list.element,
  ];
}
