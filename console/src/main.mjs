// Renders the page for the current route.

import { createElement, setChildren } from "./lib/dom.mjs";
import { buildHref, getCurrentRoute } from "./lib/route.mjs";
import { getSession, onSessionChange } from "./lib/session.mjs";
import { renderAccountsPage, renderTenantsPage } from "./pages/admin.mjs";
import { renderAgentPage } from "./pages/agent/page.mjs";
import { renderAgentsPage } from "./pages/agents.mjs";
import { renderAuditPage } from "./pages/audit.mjs";
import { renderContactsPage } from "./pages/contacts.mjs";
import { renderLivePage } from "./pages/live/page.mjs";
import { renderSignInPage, renderSignUpPage } from "./pages/sign-in.mjs";
import { renderTaskPage } from "./pages/task/page.mjs";
import { renderTasksPage } from "./pages/tasks.mjs";
import { createTenantBanner } from "./ui/banner.mjs";
import { createPageHeader, refreshRelativeTimes } from "./ui/display.mjs";
import { clearToasts, createErrorNotice, createLoadingIndicator, retryFailures } from "./ui/feedback.mjs";
import { applyTheme, createAppShell } from "./ui/shell.mjs";

/** @import { Child } from "./lib/dom.mjs" */
/** @import { PageContext } from "./lib/route.mjs" */
/** @import { IconName } from "./ui/icons.mjs" */
/** @typedef {(context: PageContext) => Child | Promise<Child>} PageRenderer */

/**
 * The sections for each kind of session. The first is the default route.
 * @type {Record<"owner" | "admin", Record<string, { label: string, icon: IconName, renderList: PageRenderer, renderItem?: PageRenderer }>>}
 */
const SECTIONS = {
  owner: {
    live: { label: "Live", icon: "live", renderList: renderLivePage },
    agents: { label: "Agents", icon: "agents", renderList: renderAgentsPage, renderItem: renderAgentPage },
    tasks: { label: "Tasks", icon: "tasks", renderList: renderTasksPage, renderItem: renderTaskPage },
    contacts: { label: "Contacts", icon: "contacts", renderList: renderContactsPage },
    audit: { label: "Audit log", icon: "log", renderList: renderAuditPage },
  },
  admin: {
    accounts: { label: "Accounts", icon: "shield", renderList: renderAccountsPage },
    tenants: { label: "Tenants", icon: "contacts", renderList: renderTenantsPage },
    audit: { label: "Audit log", icon: "log", renderList: renderAuditPage },
  },
};

const appRoot = /** @type {HTMLElement} */ (document.getElementById("app"));
let navigationController = new AbortController();

/** @type {PageRenderer} */
const renderNotFoundPage = () =>
  createPageHeader("No such page", [
    "This URL matches no page for the signed-in user. ",
    createElement("a", { href: "#/" }, "Go to the home page"),
  ]);

/** Sets the document title and focuses the heading, so that a screen reader announces the page. */
function announcePage() {
  const heading = appRoot.querySelector("h1");
  if (!heading) return;
  document.title = `${heading.textContent} · A2A Hub`;
  heading.tabIndex = -1;
  heading.focus({ preventScroll: true });
  scrollTo(0, 0);
}

/** @param {string} [notice] */
async function renderRoute(notice) {
  navigationController.abort();
  const { signal } = (navigationController = new AbortController());
  document.querySelectorAll("dialog").forEach((dialog) => dialog.close());
  clearToasts();

  const session = getSession();
  const route = getCurrentRoute();
  if (!session) {
    setChildren(appRoot, route.section === "sign-up" ? renderSignUpPage() : renderSignInPage(notice));
    return announcePage();
  }
  const sections = SECTIONS[session.kind];
  if (["", "sign-up"].includes(route.section)) return location.replace(buildHref(Object.keys(sections)[0]));

  const renderPage = sections[route.section]?.[route.id ? "renderItem" : "renderList"] ?? renderNotFoundPage;
  const content = createElement("div.page", createLoadingIndicator());
  const banner = session.kind === "owner" && createTenantBanner(session, signal, () => retryFailures(content));
  const main = createElement("main", { tabindex: -1 }, banner, content);
  setChildren(appRoot, createAppShell(session, sections, route.section, main));
  try {
    setChildren(content, await renderPage({ ...route, session, signal }));
  } catch (error) {
    setChildren(content, createElement("h1", "This page did not load"), createErrorNotice(error, renderRoute));
  }
  if (!signal.aborted) announcePage();
}

applyTheme();
addEventListener("hashchange", () => renderRoute());
onSessionChange(renderRoute);
setInterval(refreshRelativeTimes, 1000);
renderRoute();
