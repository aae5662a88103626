// Display components shared by several pages.

import { createElement, generateId } from "../lib/dom.mjs";
import { formatDateTime, formatRelativeTime } from "../lib/format.mjs";
import { buildHref } from "../lib/route.mjs";
import { STATES } from "../lib/task.mjs";
import { createIcon } from "./icons.mjs";

/** @import { Child } from "../lib/dom.mjs" */

const HUE_COUNT = 8;

/**
 * @param {Child} title
 * @param {Child} subtitle
 * @param {Child} [actions]
 */
export const createPageHeader = (title, subtitle, actions) =>
  createElement(
    "header.page-header",
    createElement("div", createElement("h1", title), createElement("p.subtitle", subtitle)),
    actions && createElement("div.actions", actions),
  );

/**
 * @param {string} section
 * @param {string} label
 */
export const createBackLink = (section, label) =>
  createElement("a.back", { href: buildHref(section) }, createIcon("back"), label);

/**
 * @param {string} title
 * @param {Child[]} content
 */
export function createPanel(title, ...content) {
  const id = generateId();
  return createElement("section.panel", { "aria-labelledby": id }, createElement("h2", { id }, title), ...content);
}

/** @param {[label: string, value: Child][]} rows Rows without a value are omitted. */
export const createPropertyList = (rows) =>
  createElement(
    "dl.property-list",
    rows
      .filter(([, value]) => value)
      .map(([label, value]) => createElement("div", createElement("dt", label), createElement("dd", value))),
  );

/**
 * @param {string} color
 * @param {Child} label
 */
export const createBadge = (color, label) => createElement("span.badge", { class: color }, label);

/** @param {string} state */
export const createStateBadge = (state) => createBadge(STATES[state].color, STATES[state].label);

/** @param {boolean} isOnline */
export const createPresenceBadge = (isOnline) =>
  isOnline ? createBadge("green", "Online") : createBadge("grey", "Offline");

/** Hashes `name` to a CSS class, so that its color is the same on every page. @param {string} name */
export function getHueClass(name) {
  const hash = [...name.toLowerCase()].reduce((sum, character) => (sum * 31 + character.charCodeAt(0)) % 65_521, 7);
  return `hue-${hash % HUE_COUNT}`;
}

/** @param {string} name */
export const getInitial = (name) => (name.replace(/^guest:/, "").match(/[\p{L}\p{N}]/u)?.[0] ?? "?").toUpperCase();

/** @param {string} name */
export const createAvatar = (name) =>
  createElement("span.avatar", { class: getHueClass(name), "aria-hidden": "true" }, getInitial(name));

/**
 * @param {Child} from
 * @param {Child} to
 */
export const createPartiesLabel = (from, to) =>
  createElement(
    "span.from-to",
    createElement("bdi", from),
    createIcon("arrow"),
    createElement("span.visually-hidden", " to "),
    createElement("bdi", to),
  );

/** Renders `time` relative to now. `refreshRelativeTimes` updates it. @param {number} time */
export const createRelativeTime = (time) =>
  createElement(
    "time.relative",
    { datetime: new Date(time).toISOString(), title: formatDateTime(time) },
    formatRelativeTime(time),
  );

export function refreshRelativeTimes() {
  for (const element of document.querySelectorAll("time.relative")) {
    const text = formatRelativeTime(Date.parse(element.getAttribute("datetime") ?? ""));
    if (element.textContent !== text) element.textContent = text;
  }
}

/** Renders an untrusted `url`: as a link if its scheme is http or https, otherwise as text. @param {string} url */
export const createExternalLink = (url) =>
  /^https?:\/\//i.test(url)
    ? createElement("a", { href: url, target: "_blank", rel: "noopener noreferrer" }, url)
    : createElement("bdi", url);
