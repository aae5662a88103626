// The banner above every page of a tenant: its suspension, or the warnings from whoami.

import { SUSPENSION_MESSAGE, fetchJson, tenantEvents } from "../lib/api.mjs";
import { createElement, reconcileChildren } from "../lib/dom.mjs";
import { runPeriodically } from "../lib/timers.mjs";
import { createAlert } from "./feedback.mjs";

/** @import { Session } from "../lib/session.mjs" */

const POLL_INTERVAL_MS = 60_000;
const SUSPENDED_POLL_INTERVAL_MS = 5000;

/**
 * The last known status, so that the banner remains visible during navigation.
 * @type {WeakMap<Session, { isSuspended: boolean, warnings: string[] }>}
 */
const statusBySession = new WeakMap();

/**
 * @param {Session} session
 * @param {AbortSignal} signal
 * @param {() => void} onResume
 */
export function createTenantBanner(session, signal, onResume) {
  const status = statusBySession.get(session) ?? { isSuspended: false, warnings: [] };
  statusBySession.set(session, status);
  const banner = createElement("section.stack", { "aria-label": "Tenant status" });

  function renderStatus() {
    const messages = status.isSuspended ? [SUSPENSION_MESSAGE] : status.warnings;
    reconcileChildren(banner, messages, String, (message) =>
      createAlert(status.isSuspended ? "red" : "amber", message),
    );
    banner.hidden = !messages.length;
  }

  function markSuspended() {
    status.isSuspended = true;
    renderStatus();
  }

  async function refreshStatus() {
    // TENANT_SUSPENDED dispatches a `suspended` event. Any other error leaves `status` unchanged until the next poll.
    const identity = await fetchJson("relay/whoami", { signal }).catch(() => null);
    if (!identity) return;
    const wasSuspended = status.isSuspended;
    Object.assign(status, { isSuspended: false, warnings: identity.warnings ?? [] });
    renderStatus();
    if (wasSuspended) onResume();
  }

  tenantEvents.addEventListener("suspended", markSuspended, { signal });
  runPeriodically(POLL_INTERVAL_MS, signal, () => status.isSuspended || refreshStatus());
  runPeriodically(SUSPENDED_POLL_INTERVAL_MS, signal, () => status.isSuspended && refreshStatus());
  renderStatus();
  refreshStatus();
  return banner;
}
