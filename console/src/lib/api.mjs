// Calls to the hub's public API.

import { endSession, getSession } from "./session.mjs";

/**
 * @typedef {object} RequestOptions
 * @property {string} [method]
 * @property {object} [body] JSON, or a `FormData`.
 * @property {Record<string, string | number | boolean | null | undefined>} [query] Empty values are omitted.
 * @property {Record<string, string>} [headers]
 * @property {string} [token] Overrides the session's token. An empty string sends none.
 * @property {AbortSignal} [signal]
 */

/**
 * @template Item
 * @typedef {{ items: Item[], nextCursor: string }} Page
 */

// Resolved relative to this module's URL, so that it is correct under any path prefix.
const HUB_URL = new URL("../../", import.meta.url);
const REQUEST_TIMEOUT_MS = 30_000;
export const MAX_PAGE_SIZE = 1000;
const ERROR_INFO_TYPE = "type.googleapis.com/google.rpc.ErrorInfo";
export const SUSPENSION_MESSAGE =
  "the hub's admin has suspended this tenant. Its agents and credentials work again once it is resumed";

/** Dispatches `suspended` when a request with the session's credential gets TENANT_SUSPENDED. */
export const tenantEvents = new EventTarget();

export class HubError extends Error {
  /**
   * @param {string} message
   * @param {number} status The HTTP status, or 0 if no response was received.
   * @param {string} [code] The hub's stable error code, such as CONTACT_REQUIRED.
   * @param {number} [retryAfterSeconds] The value of `Retry-After`.
   */
  constructor(message, status, code, retryAfterSeconds = 0) {
    super(message);
    this.status = status;
    this.code = code;
    this.retryAfterSeconds = retryAfterSeconds;
  }
}

/**
 * @param {unknown} error
 * @param {string} code
 */
export const hasCode = (error, code) => error instanceof HubError && error.code === code;

/**
 * @param {unknown} error
 * @param {number} status
 */
export const hasStatus = (error, status) => error instanceof HubError && error.status === status;

/**
 * A template tag that percent-encodes each value as one path segment.
 * @param {TemplateStringsArray} literals
 * @param {string[]} values
 */
export const encodePath = (literals, ...values) => String.raw(literals, ...values.map(encodeURIComponent));

/**
 * Parses `text`, preserving integers outside the safe range if the browser has `JSON.rawJSON`.
 * @param {string} text
 * @returns {any}
 */
export function parseJson(text) {
  const { rawJSON } = /** @type {{ rawJSON?: (source: string) => unknown }} */ (JSON);
  /** @type {(key: string, value: unknown, context?: { source: string }) => unknown} */
  const preserveLargeInteger = (_, value, context) =>
    rawJSON && context && Number.isInteger(value) && !Number.isSafeInteger(value) ? rawJSON(context.source) : value;
  return JSON.parse(text, preserveLargeInteger);
}

/** @typedef {{ message: string, data?: { "@type": string, metadata?: { code?: string } }[] }} RpcError */

/** @param {RpcError} [error] */
const getRpcErrorCode = (error) =>
  Array.isArray(error?.data) ? error.data.find((item) => item["@type"] === ERROR_INFO_TYPE)?.metadata?.code : undefined;

/** @param {Response} response */
async function parseErrorResponse(response) {
  const body = await response.json().catch(() => ({}));
  const code = body.code ?? getRpcErrorCode(body.error);
  const retryAfterSeconds = Number(response.headers.get("Retry-After")) || 0;
  if (code === "TENANT_SUSPENDED") return new HubError(SUSPENSION_MESSAGE, response.status, code, retryAfterSeconds);
  const reason = body.error?.message ?? body.error ?? `the hub responded with status ${response.status}`;
  const retryHint = response.status === 429 && retryAfterSeconds ? `. Try again in ${retryAfterSeconds} s` : "";
  return new HubError(`${reason}${retryHint}`, response.status, code, retryAfterSeconds);
}

/**
 * Returns a successful response or throws. It has no timeout.
 * @param {string} route
 * @param {RequestOptions} [options]
 */
export async function sendRequest(route, { method, body, query = {}, headers, token, signal } = {}) {
  const url = new URL(route, HUB_URL);
  for (const [name, value] of Object.entries(query)) if ((value ?? "") !== "") url.searchParams.set(name, `${value}`);
  const bearerToken = token ?? getSession()?.token;
  const isJson = body && !(body instanceof FormData);
  const requestInit = {
    method: method ?? (body ? "POST" : "GET"),
    headers: {
      ...(bearerToken && { Authorization: `Bearer ${bearerToken}` }),
      ...(isJson && { "Content-Type": "application/json" }),
      ...headers,
    },
    body: isJson ? JSON.stringify(body) : /** @type {FormData | undefined} */ (body),
  };
  const response = await fetch(url, { ...requestInit, signal, cache: "no-store" }).catch((error) => {
    throw error.name === "AbortError" ? error : new HubError("the hub cannot be reached", 0);
  });
  if (response.ok) return response;
  const error = await parseErrorResponse(response);
  if (bearerToken && bearerToken === getSession()?.token) {
    if (error.code === "INVALID_CREDENTIAL") endSession("Your session has ended. Sign in again to continue.");
    if (error.code === "TENANT_SUSPENDED") tenantEvents.dispatchEvent(new Event("suspended"));
  }
  throw error;
}

/**
 * @param {string} route
 * @param {RequestOptions} options
 */
async function fetchJsonWithLink(route, options) {
  const timeoutSignal = AbortSignal.timeout(REQUEST_TIMEOUT_MS);
  const signal = options.signal ? AbortSignal.any([options.signal, timeoutSignal]) : timeoutSignal;
  const response = await sendRequest(route, { ...options, signal });
  return { json: parseJson(await response.text()), link: response.headers.get("Link") };
}

/**
 * @param {string} route
 * @param {RequestOptions} [options]
 * @returns {Promise<any>}
 */
export const fetchJson = async (route, options = {}) => (await fetchJsonWithLink(route, options)).json;

/**
 * Fetches one page. Only the cursor of `Link` is used, because its URL may have a different origin.
 * @param {string} route
 * @param {RequestOptions} options
 * @returns {Promise<Page<any>>}
 */
export async function fetchPage(route, options) {
  const { json, link } = await fetchJsonWithLink(route, options);
  const nextUrl = link?.match(/<([^>]*)>; *rel="next"/)?.[1];
  return { items: json, nextCursor: (nextUrl && new URL(nextUrl, HUB_URL).searchParams.get("cursor")) || "" };
}

/**
 * Returns the items of all pages.
 * @param {string} route
 * @param {RequestOptions} options
 * @returns {Promise<any[]>}
 */
export async function fetchAllPages(route, options) {
  const allItems = [];
  let cursor = "";
  do {
    const { items, nextCursor } = await fetchPage(route, {
      ...options,
      query: { ...options.query, limit: MAX_PAGE_SIZE, cursor },
    });
    allItems.push(...items);
    cursor = nextCursor;
  } while (cursor);
  return allItems;
}

/**
 * @param {string} method
 * @param {object} params
 */
export const createRpcRequest = (method, params) => ({ jsonrpc: "2.0", id: 1, method, params });

/** @param {{ result?: any, error?: RpcError }} response A JSON-RPC response. Its errors have HTTP status 200. */
export function unwrapRpcResult({ result, error }) {
  if (!error) return result;
  const code = getRpcErrorCode(error);
  // A stream's error event has no `Retry-After`, so the header's default value applies.
  throw new HubError(error.message, 200, code, code === "TOO_MANY" ? 1 : 0);
}
