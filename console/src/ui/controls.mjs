// Buttons, fields and forms.

import { createElement, generateId, setChildren } from "../lib/dom.mjs";
import { formatError } from "../lib/format.mjs";
import { reportFailure } from "./feedback.mjs";
import { createIcon } from "./icons.mjs";

/** @import { Attributes, Child } from "../lib/dom.mjs" */

/** The attributes of an input for an agent's or a user's name. */
export const NAME_INPUT_ATTRIBUTES = {
  pattern: "[A-Za-z0-9][A-Za-z0-9._@+\\-]*",
  maxlength: 128,
  title: "Letters, digits and . _ @ + -, starting with a letter or digit",
  autocapitalize: "none",
  autocomplete: "off",
  spellcheck: "false",
};

/**
 * Runs one action at a time. A `disabled` button would lose keyboard focus, so only `ariaDisabled` is set.
 * @param {Element} control
 * @param {() => unknown} action
 * @param {(error: unknown) => void} onError
 */
async function runExclusively(control, action, onError) {
  if (control.ariaDisabled) return;
  control.ariaDisabled = "true";
  try {
    await action();
  } catch (error) {
    onError(error);
  } finally {
    control.ariaDisabled = null;
  }
}

/**
 * @param {Child} label
 * @param {() => unknown} action
 * @param {Attributes} [attributes]
 */
export function createButton(label, action, attributes) {
  const element = createElement("button", { type: "button", ...attributes }, label);
  element.addEventListener("click", () => runExclusively(element, action, reportFailure));
  return element;
}

/** @param {string} label */
export const createSubmitButton = (label) => createElement("button.primary", { type: "submit" }, label);

/**
 * Creates a form that calls `action` on submit and displays its error.
 * @param {string} className
 * @param {Child} content
 * @param {(form: HTMLFormElement) => unknown} action
 */
export function createForm(className, content, action) {
  const alertContainer = createElement("div.form-alert", { role: "alert" });
  const element = createElement("form", { class: className }, content, alertContainer);
  element.addEventListener("submit", (event) => {
    event.preventDefault();
    setChildren(alertContainer);
    const onError = (/** @type {unknown} */ error) =>
      setChildren(
        alertContainer,
        createElement("p.notice.red", createIcon("alert"), createElement("span", formatError(error))),
      );
    runExclusively(element.querySelector("[type=submit]") ?? element, () => action(element), onError);
  });
  return element;
}

/**
 * @param {string} label
 * @param {HTMLElement} control
 * @param {string} [hint]
 */
export function createField(label, control, hint) {
  control.id = generateId();
  if (hint) control.setAttribute("aria-describedby", `${control.id}-hint`);
  const hintElement = hint && createElement("p.hint", { id: `${control.id}-hint` }, hint);
  return createElement("div.field", createElement("label", { for: control.id }, label), control, hintElement);
}

/**
 * @param {[value: string | number, label: string][]} options
 * @param {string | number | null} [selectedValue]
 */
export const createSelect = (options, selectedValue) =>
  createElement(
    "select",
    options.map(([value, label]) => createElement("option", { value, selected: value === selectedValue }, label)),
  );

/**
 * Creates a group of radio buttons styled as tabs.
 * @param {string} label
 * @param {[value: string, label: string][]} options
 * @param {string} selectedValue
 * @param {(value: string) => unknown} onChange
 */
export function createSegmentedControl(label, options, selectedValue, onChange) {
  const name = generateId();
  const radios = options.map(([value, text]) =>
    createElement(
      "label",
      createElement("input", {
        type: "radio",
        name,
        checked: value === selectedValue,
        onchange: () => onChange(value),
      }),
      text,
    ),
  );
  return createElement("div.segmented-control", { role: "radiogroup", "aria-label": label }, radios);
}

/**
 * @param {string} text
 * @param {HTMLElement} control
 */
async function copyText(text, control) {
  if (navigator.clipboard) return navigator.clipboard.writeText(text);
  // Pages served by plain HTTP, other than from loopback, have no clipboard API.
  const textArea = createElement("textarea.visually-hidden", text);
  control.after(textArea);
  textArea.select();
  const isCopied = document.execCommand("copy");
  textArea.remove();
  control.focus();
  if (!isCopied) throw new Error("the browser denied clipboard access; select the text instead");
}

/**
 * @param {string} label
 * @param {string} text
 */
function createCopyButton(label, text) {
  const statusIcon = createElement("span.copy-status", { role: "status" }, createIcon("copy"));
  const handleClick = async () => {
    await copyText(text, element);
    setChildren(statusIcon, createIcon("check"), createElement("span.visually-hidden", "Copied"));
    setTimeout(() => setChildren(statusIcon, createIcon("copy")), 1500);
  };
  const element = createButton(statusIcon, handleClick, {
    class: "icon-button",
    "aria-label": `Copy ${label}`,
    title: `Copy ${label}`,
  });
  return element;
}

/**
 * Renders `text` with a copy button.
 * @param {string} label
 * @param {string} text
 */
export const createCopyableValue = (label, text) =>
  createElement("span.copyable", createElement("code", text), createCopyButton(label, text));

/**
 * @param {string} label
 * @param {string} text
 */
export const createCodeBlock = (label, text) =>
  createElement(
    "div.code",
    createElement("pre", { tabindex: 0, role: "group", "aria-label": label }, text),
    createCopyButton(label, text),
  );
