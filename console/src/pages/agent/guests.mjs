// Guest tokens, which give an external caller access to one agent.

import { encodePath, fetchJson, fetchPage } from "../../lib/api.mjs";
import { createElement } from "../../lib/dom.mjs";
import {
  createButton,
  createCodeBlock,
  createField,
  createForm,
  createSelect,
  createSubmitButton,
} from "../../ui/controls.mjs";
import { createBadge, createRelativeTime } from "../../ui/display.mjs";
import { confirmAction, showDialog, showToast } from "../../ui/feedback.mjs";
import { PAGE_SIZE, createPagedList, createTable } from "../../ui/list.mjs";

/** @typedef {{ id: string, subject: string, scopes: string[], expiresAt: number, revoked: boolean }} GuestToken */

/** @type {[number, string][]} */
const TTL_OPTIONS = [
  [900, "15 minutes"],
  [3600, "1 hour"],
  [86_400, "1 day"],
  [2_592_000, "30 days"],
  [31_536_000, "1 year"],
];

/**
 * @param {string} agentId
 * @param {{ id: string, name: string }[]} skills
 * @param {AbortSignal} signal
 */
export function renderGuestTokens(agentId, skills, signal) {
  const route = encodePath`relay/agents/${agentId}/tokens`;

  /** @param {GuestToken} token */
  async function revokeToken({ id, subject }) {
    if (
      !(await confirmAction(
        `Revoke the token of ${subject}?`,
        "It stops working at once, and cannot be restored.",
        "Revoke token",
      ))
    )
      return;
    await fetchJson(route + encodePath`/${id}`, { method: "DELETE" });
    await list.refreshList();
    showToast(`Revoked the token of ${subject}.`);
  }

  /** @param {GuestToken} token */
  function renderRevokeControl(token) {
    if (token.revoked) return createBadge("red", "Revoked");
    if (token.expiresAt * 1000 < Date.now()) return createBadge("grey", "Expired");
    return createButton("Revoke", () => revokeToken(token), {
      class: "small danger",
      "aria-label": `Revoke the token of ${token.subject}`,
    });
  }

  const list = createPagedList({
    loadPage: (cursor) => fetchPage(route, { query: { limit: PAGE_SIZE, cursor }, signal }),
    renderEmpty: () =>
      createElement(
        "p.hint",
        "None yet. A guest token lets a caller without an account reach this agent, and nothing else.",
      ),
    view: createTable("Guest tokens", (/** @type {GuestToken} */ token) => token.id, [
      ["Guest", (token) => createElement("bdi", token.subject), "main"],
      ["Scopes", (token) => token.scopes.map((scope) => (scope === "*" ? "Every skill" : scope)).join(", ")],
      ["Expiry", (token) => !token.revoked && createRelativeTime(token.expiresAt * 1000), "compact labelled"],
      ["Actions", renderRevokeControl, "end"],
    ]),
  });

  const subjectInput = createElement("input", {
    required: true,
    placeholder: "my-app",
    autocomplete: "off",
    autocapitalize: "none",
  });
  const scopeSelect = createSelect([
    ["*", "Every skill"],
    ...skills.map(({ id, name }) => /** @type {[string, string]} */ ([id, name])),
  ]);
  const ttlSelect = createSelect(TTL_OPTIONS, 3600);
  const fields = [
    createField("Guest", subjectInput),
    createField("May use", scopeSelect),
    createField("Lasts", ttlSelect),
    createSubmitButton("Create token"),
  ];
  const tokenForm = createForm("inline", fields, async (submittedForm) => {
    const body = { subject: subjectInput.value.trim(), scopes: [scopeSelect.value], ttl: Number(ttlSelect.value) };
    const { token } = await fetchJson(route, { body });
    submittedForm.reset();
    list.resetList();
    const content = [createElement("p", "Copy it now: it is shown only once."), createCodeBlock("token", token)];
    await showDialog(`Token for ${body.subject}`, content, [{ label: "Done", className: "primary" }]);
  });
  return [tokenForm, list.element];
}
