// Toasts, dialogs, and the loading, empty and error states.

import { createElement, generateId } from "../lib/dom.mjs";
import { formatError } from "../lib/format.mjs";
import { createIcon } from "./icons.mjs";

/** @import { Child } from "../lib/dom.mjs" */
/** @import { IconName } from "./icons.mjs" */

const TOAST_DURATION_MS = 6000;
const toastContainer = /** @type {HTMLElement} */ (document.getElementById("toasts"));

export const clearToasts = () => toastContainer.replaceChildren();

/**
 * Shows a toast. With `isError`, `isWarning` or `action`, it remains until it is closed or replaced.
 * @param {string} text
 * @param {{ isError?: boolean, isWarning?: boolean, action?: HTMLElement }} [options]
 */
export function showToast(text, { isError, isWarning, action } = {}) {
  const closeAttributes = { type: "button", "aria-label": "Dismiss", onclick: clearToasts };
  const toastElement = createElement(
    "div.toast",
    { class: isError ? "red" : isWarning && "amber" },
    createIcon(isError || isWarning ? "alert" : "check"),
    createElement("span", text),
    action,
    createElement("button.icon-button", closeAttributes, createIcon("close")),
  );
  toastContainer.replaceChildren(toastElement);
  if (!isError && !isWarning && !action) setTimeout(() => toastElement.remove(), TOAST_DURATION_MS);
}

/** Shows `error` in a toast, unless it is the AbortError that navigation causes. @param {unknown} error */
export function reportFailure(error) {
  if (!(error instanceof DOMException && error.name === "AbortError")) showToast(formatError(error), { isError: true });
}

/**
 * Shows a modal dialog, and returns the value of the button that closed it.
 * @param {string} title
 * @param {Child} content
 * @param {{ label: string, value?: string, className?: string }[]} choices The first button has `autofocus`.
 * @returns {Promise<string>}
 */
export function showDialog(title, content, choices) {
  const [titleId, contentId] = [generateId(), generateId()];
  const buttons = choices.map(({ label, value = "", className }, index) =>
    createElement(
      "button",
      { type: "button", class: className, autofocus: !index, onclick: () => dialog.close(value) },
      label,
    ),
  );
  /** @type {HTMLDialogElement} */
  const dialog = createElement(
    "dialog",
    { "aria-labelledby": titleId, "aria-describedby": contentId },
    createElement("h2", { id: titleId }, title),
    createElement("div.stack", { id: contentId }, content),
    createElement("div.actions", buttons),
  );
  document.body.append(dialog);
  dialog.showModal();
  return new Promise((resolve) => {
    dialog.addEventListener("close", () => {
      dialog.remove();
      resolve(dialog.returnValue);
    });
  });
}

/**
 * @param {string} question
 * @param {string} consequence
 * @param {string} confirmLabel
 */
export async function confirmAction(question, consequence, confirmLabel) {
  const choices = [{ label: "Go back" }, { label: confirmLabel, value: "yes", className: "destructive" }];
  return Boolean(await showDialog(question, createElement("p", consequence), choices));
}

/**
 * @param {IconName} iconName
 * @param {string} title
 * @param {Child} description
 * @param {Child} [action]
 */
export const createEmptyState = (iconName, title, description, action) =>
  createElement(
    "div.empty",
    createElement("span.empty-icon", createIcon(iconName)),
    createElement("p.title", title),
    createElement("p", description),
    action,
  );

/**
 * @param {unknown} error
 * @param {() => unknown} onRetry
 */
export const createErrorNotice = (error, onRetry) =>
  createElement(
    "div.notice.red.failure",
    { role: "alert" },
    createIcon("alert"),
    createElement("span", formatError(error)),
    createElement("button.small", { type: "button", onclick: () => onRetry() }, "Try again"),
  );

/** Activates "Try again" in every `createErrorNotice` under `parent`. @param {Element} parent */
export function retryFailures(parent) {
  for (const notice of parent.querySelectorAll(".failure")) notice.querySelector("button")?.click();
}

/**
 * @param {"amber" | "red"} color
 * @param {string} text
 */
export const createAlert = (color, text) =>
  createElement(
    "p.notice",
    { class: color, role: "alert" },
    createIcon("alert"),
    createElement("span", formatError(text)),
  );

export const createLoadingIndicator = () => createElement("p.loading", { role: "status" }, "Loading…");
