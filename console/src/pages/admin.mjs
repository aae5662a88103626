// The admin's pages for accounts and tenants.

import { encodePath, fetchAllPages, fetchJson, fetchPage, hasCode } from "../lib/api.mjs";
import { createElement } from "../lib/dom.mjs";
import { runPeriodically } from "../lib/timers.mjs";
import { saveQueryInUrl } from "../lib/route.mjs";
import {
  NAME_INPUT_ATTRIBUTES,
  createButton,
  createField,
  createForm,
  createSegmentedControl,
} from "../ui/controls.mjs";
import { createAvatar, createBadge, createPageHeader, createPanel, createRelativeTime } from "../ui/display.mjs";
import { confirmAction, createEmptyState, showToast } from "../ui/feedback.mjs";
import { PAGE_SIZE, createPagedList, createTable, slicePage } from "../ui/list.mjs";

/** @import { PageContext } from "../lib/route.mjs" */
/** @typedef {{ user_id: string, status: string, createdAt: number, replacesTenant: boolean }} Account */
/** @typedef {{ user_id: string, suspended: boolean, verified: boolean }} Tenant */
/** @typedef {keyof typeof ADMIN_ACTIONS} AdminAction */

const ADMIN_ACTIONS = {
  Reject: { collection: "accounts", pastTense: "Rejected", className: "danger" },
  Suspend: { collection: "tenants", pastTense: "Suspended", className: "danger" },
  Resume: { collection: "tenants", pastTense: "Resumed", className: "" },
};
const REPLACE_WARNING =
  "A self-declared tenant has this name, and the request did not include its user token. Approval permanently ends " +
  "that tenant: its agents, user token and guest tokens stop working, and nobody on its side can read its tasks, " +
  "files, inboxes or contacts again. The requester gets an empty tenant and the agents' names. This cannot be " +
  "undone, so check who is asking.";
const REJECT_WARNING =
  "They cannot sign in with this password, and anyone can ask for the name again. Their agents keep working.";
const SUSPEND_WARNING =
  "Every credential of this tenant, its agents and their guests stops working until you resume it.";

/**
 * @param {AdminAction} actionName
 * @param {string} user
 * @param {string} warning If not empty, it is shown in a confirmation dialog first.
 * @param {() => Promise<void>} refreshList
 */
async function runAdminAction(actionName, user, warning, refreshList) {
  if (warning && !(await confirmAction(`${actionName} ${user}?`, warning, actionName))) return;
  const { collection, pastTense } = ADMIN_ACTIONS[actionName];
  await fetchJson(encodePath`relay/admin/${collection}/${user}/${actionName.toLowerCase()}`, { method: "POST" });
  await refreshList();
  showToast(`${pastTense} ${user}.`);
}

/** @param {Parameters<typeof runAdminAction>} actionArguments */
function createActionButton(...actionArguments) {
  const [actionName, user] = actionArguments;
  return createButton(actionName, () => runAdminAction(...actionArguments), {
    class: `small ${ADMIN_ACTIONS[actionName].className}`,
    "aria-label": `${actionName} ${user}`,
  });
}

/**
 * Returns the hub's response, or null if the admin declined to replace a tenant.
 * @param {Account} account
 * @returns {Promise<{ suspended: boolean } | null>}
 */
async function requestApproval({ user_id: user, status, createdAt, replacesTenant }) {
  // With `createdAt`, the hub rejects the approval if the row shows an earlier request for the same name.
  const route = encodePath`relay/admin/accounts/${user}/approve`;
  // An account with status `rejected` cannot replace a tenant, so it needs no confirmation.
  if (!replacesTenant || status === "rejected") {
    try {
      return await fetchJson(route, { body: { createdAt } });
    } catch (error) {
      if (!hasCode(error, "TENANT_REPLACEMENT_UNCONFIRMED")) throw error;
    }
  }
  if (!(await confirmAction(`Replace the tenant ${user}?`, REPLACE_WARNING, "Replace tenant"))) return null;
  return fetchJson(route, { body: { createdAt, replaceTenant: true } });
}

/**
 * @param {Account} account
 * @param {() => Promise<void>} refreshList
 */
function createApproveButton(account, refreshList) {
  const user = account.user_id;
  async function approveAccount() {
    const approval = await requestApproval(account)
      .catch((error) => {
        throw hasCode(error, "CONFLICT") ? new Error(`not approved: ${error.message}. Check the list again`) : error;
      })
      .finally(refreshList);
    if (approval?.suspended) {
      showToast(`Approved ${user}. The tenant stays suspended until you resume it under Tenants.`, { isWarning: true });
    } else if (approval) showToast(`Approved ${user}.`);
  }
  return createButton("Approve", approveAccount, { class: "small primary", "aria-label": `Approve ${user}` });
}

/** @param {{ user_id: string }} row */
const renderUser = ({ user_id: name }) => createElement("span.user-label", createAvatar(name), name);

/** @param {PageContext} context */
export function renderAccountsPage({ query, signal }) {
  let status = query.get("status") ?? "pending";

  /** @type {(account: Account) => HTMLElement} */
  const renderActions = (account) =>
    createElement(
      "div.actions",
      account.status !== "active" && createApproveButton(account, list.refreshList),
      account.status !== "rejected" && createActionButton("Reject", account.user_id, REJECT_WARNING, list.refreshList),
    );

  const list = createPagedList({
    // The hub sorts accounts by name, so an account with `status` may be on any page.
    async loadPage(cursor) {
      /** @type {Account[]} */
      const accounts = await fetchAllPages("relay/admin/accounts", { signal });
      return slicePage(
        accounts.filter((account) => account.status === status),
        cursor,
      );
    },
    renderEmpty: () =>
      status === "pending"
        ? createEmptyState(
            "shield",
            "No requests are waiting",
            "People ask for an account on the sign-in page, or with hubctl login --signup.",
          )
        : createEmptyState("shield", `No ${status} accounts`, "Requests move here once you have decided on them."),
    view: createTable("Accounts", (/** @type {Account} */ account) => account.user_id, [
      [
        "User",
        (account) => [renderUser(account), account.replacesTenant && createBadge("amber", "Replaces a tenant")],
        "main",
      ],
      ["Requested", (account) => createRelativeTime(account.createdAt * 1000), "compact labelled"],
      ["Actions", renderActions, "end"],
    ]),
  });
  runPeriodically(15_000, signal, list.refreshList);

  const statusControl = createSegmentedControl(
    "Status",
    [
      ["pending", "Pending"],
      ["active", "Active"],
      ["rejected", "Rejected"],
    ],
    status,
    (selectedStatus) => {
      status = selectedStatus;
      saveQueryInUrl({ status });
      list.resetList();
    },
  );
  return [
    createPageHeader("Accounts", "An account does nothing until you approve it."),
    createElement("div.toolbar", statusControl),
    list.element,
  ];
}

/** @param {PageContext} context */
export function renderTenantsPage({ signal }) {
  /** @type {(tenant: Tenant) => HTMLElement} */
  const renderAction = ({ user_id: user, suspended }) =>
    suspended
      ? createActionButton("Resume", user, "", list.refreshList)
      : createActionButton("Suspend", user, SUSPEND_WARNING, list.refreshList);

  const list = createPagedList({
    loadPage: (cursor) => fetchPage("relay/admin/tenants", { query: { limit: PAGE_SIZE, cursor }, signal }),
    renderEmpty: () =>
      createEmptyState(
        "contacts",
        "No tenants yet",
        "One is made when you approve an account, or when a new owner registers an agent.",
      ),
    view: createTable("Tenants", (/** @type {Tenant} */ tenant) => tenant.user_id, [
      ["Tenant", renderUser, "main"],
      ["Identity", (tenant) => (tenant.verified ? "Verified" : "Self-declared"), "compact"],
      [
        "State",
        (tenant) => (tenant.suspended ? createBadge("red", "Suspended") : createBadge("green", "Active")),
        "compact",
      ],
      ["Actions", renderAction, "end"],
    ]),
  });

  const nameInput = createElement("input", { ...NAME_INPUT_ATTRIBUTES, required: true });
  const resumeButton = createButton(
    "Resume",
    () => nameInput.reportValidity() && runAdminAction("Resume", nameInput.value, "", list.refreshList),
  );
  const nameForm = createForm(
    "inline",
    [
      createField("Tenant's name", nameInput),
      createElement("button.danger", { type: "submit" }, "Suspend"),
      resumeButton,
    ],
    async (submittedForm) => {
      await runAdminAction("Suspend", nameInput.value, SUSPEND_WARNING, list.refreshList);
      submittedForm.reset();
    },
  );
  return [
    createPageHeader("Tenants", "A tenant is one user with their agents."),
    list.element,
    createPanel("By name", nameForm),
  ];
}
