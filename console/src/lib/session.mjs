// The current session. It is stored in sessionStorage, so it ends when the tab closes.

/**
 * @typedef {object} Session
 * @property {string} token
 * @property {"owner" | "admin"} kind
 * @property {string} name
 * @property {string} publicUrl
 */

// Hubs under different path prefixes of one host share one sessionStorage, so the key includes the prefix.
const STORAGE_KEY = `a2a-hub session ${new URL("..", import.meta.url).pathname}`;

/** @type {Session | null} */
let currentSession = JSON.parse(sessionStorage.getItem(STORAGE_KEY) ?? "null");
/** @type {(notice?: string) => void} */
let notifyListener = () => {};

export const getSession = () => currentSession;

/** @param {typeof notifyListener} newListener */
export function onSessionChange(newListener) {
  notifyListener = newListener;
}

/** @param {Session} newSession */
export function startSession(newSession) {
  currentSession = newSession;
  sessionStorage.setItem(STORAGE_KEY, JSON.stringify(newSession));
  notifyListener();
}

/** @param {string} [notice] The reason, unless the user signed out. */
export function endSession(notice) {
  currentSession = null;
  sessionStorage.removeItem(STORAGE_KEY);
  notifyListener(notice);
}
