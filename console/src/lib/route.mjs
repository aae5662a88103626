// The console's routes. They are in the URL fragment, so the hub serves one document for all of them.

/** @import { Session } from "./session.mjs" */

/**
 * @typedef {object} PageContext
 * @property {Session} session
 * @property {string} id The second segment of the route.
 * @property {URLSearchParams} query
 * @property {AbortSignal} signal Aborted when the user leaves the page.
 */

/**
 * @param {string} section
 * @param {string} [id]
 * @param {Record<string, string>} [query]
 */
export function buildHref(section, id = "", query = {}) {
  const search = new URLSearchParams(Object.entries(query).filter(([, value]) => value));
  return `#/${section}${id && `/${encodeURIComponent(id)}`}${search.size ? `?${search}` : ""}`;
}

export function getCurrentRoute() {
  const [, section = "", id = "", search] = location.hash.match(/^#\/([^/?]*)\/?([^?]*)\??(.*)$/) ?? [];
  const query = new URLSearchParams(search);
  try {
    return { section, id: decodeURIComponent(id), query };
  } catch {
    return { section, id, query };
  }
}

/** Stores a page's filters in the URL, so that they persist across navigation. @param {Record<string, string>} query */
export function saveQueryInUrl(query) {
  const { section, id } = getCurrentRoute();
  history.replaceState(null, "", buildHref(section, id, query));
}
