// Paginated lists and tables.

import { createElement, reconcileChildren, setChildren } from "../lib/dom.mjs";
import { createErrorNotice, createLoadingIndicator } from "./feedback.mjs";

/** @import { Page } from "../lib/api.mjs" */
/** @import { Child } from "../lib/dom.mjs" */

export const PAGE_SIZE = 25;

/**
 * @template Item
 * @typedef {{ element: HTMLElement, renderItems: (items: Item[]) => void }} View
 */

/**
 * @template Item
 * @param {string} label
 * @param {(item: Item) => string | number} getKey
 * @param {[heading: string, renderCell: (item: Item) => Child, className?: string][]} columns
 * @returns {View<Item>}
 */
export function createTable(label, getKey, columns) {
  const body = createElement("tbody");
  const headings = columns.map(([heading, , className]) =>
    createElement("th", { scope: "col", class: className }, createElement("span", heading)),
  );
  const renderRow = (/** @type {Item} */ item) =>
    createElement(
      "tr",
      columns.map(([heading, renderCell, className]) =>
        createElement("td", { class: className, "data-label": heading }, renderCell(item)),
      ),
    );
  return {
    element: createElement(
      "div.table",
      createElement("table", { "aria-label": label }, createElement("thead", createElement("tr", headings)), body),
    ),
    renderItems: (items) => reconcileChildren(body, items, getKey, renderRow),
  };
}

/**
 * Returns the page of the in-memory `items` that starts at `cursor`.
 * @template Item
 * @param {Item[]} items
 * @param {string} cursor
 * @returns {Page<Item>}
 */
export function slicePage(items, cursor) {
  const endIndex = Number(cursor) + PAGE_SIZE;
  return { items: items.slice(Number(cursor), endIndex), nextCursor: endIndex < items.length ? String(endIndex) : "" };
}

/**
 * Wraps `view` with pagination and the loading, empty and error states. `refreshList` reloads the current page, and
 * `resetList` loads the first page.
 * @template Item
 * @param {object} source
 * @param {(cursor: string) => Promise<Page<Item>>} source.loadPage
 * @param {View<Item>} source.view
 * @param {() => Child} source.renderEmpty
 */
export function createPagedList({ loadPage, view, renderEmpty }) {
  /** The cursors of all pages up to the current one. */
  let cursorStack = [""];
  let [nextCursor, latestRequestId, isEmpty] = ["", 0, false];

  const [statusContainer, placeholder, pageLabel] = [
    createElement("div", createLoadingIndicator()),
    createElement("div"),
    createElement("span", { role: "status" }),
  ];
  const previousButton = createElement(
    "button.small",
    { type: "button", onclick: () => changePage(cursorStack.slice(0, -1)) },
    "Previous",
  );
  const nextButton = createElement(
    "button.small",
    { type: "button", onclick: () => changePage([...cursorStack, nextCursor]) },
    "Next",
  );
  const pager = createElement("div.pager", { hidden: true }, previousButton, pageLabel, nextButton);
  const element = createElement("div.list", { tabindex: -1 }, statusContainer, placeholder, view.element, pager);
  view.element.hidden = true;

  /** @param {string[]} cursors */
  async function changePage(cursors) {
    element.focus({ preventScroll: true });
    await openPage(cursors);
    if (element.getBoundingClientRect().top < 0) element.scrollIntoView();
  }

  /** @type {string[]} */
  let requestedCursors = cursorStack;

  /** @param {string[]} cursors @returns {Promise<void>} */
  async function openPage(cursors) {
    const requestId = ++latestRequestId;
    requestedCursors = cursors;
    try {
      const page = await loadPage(cursors.at(-1) ?? "");
      if (requestId !== latestRequestId) return;
      if (!page.items.length && cursors.length > 1) return await openPage(cursors.slice(0, -1));
      [cursorStack, nextCursor] = [cursors, page.nextCursor];
      renderItems(page.items);
    } catch (error) {
      if (requestId === latestRequestId)
        setChildren(
          statusContainer,
          createErrorNotice(error, () => openPage(cursors)),
        );
    }
  }

  /** @param {Item[]} items */
  function renderItems(items) {
    setChildren(statusContainer);
    view.renderItems(items);
    if (items.length || !isEmpty) setChildren(placeholder, !items.length && renderEmpty());
    view.element.hidden = isEmpty = !items.length;
    pager.hidden = cursorStack.length === 1 && !nextCursor;
    [previousButton.disabled, nextButton.disabled] = [cursorStack.length === 1, !nextCursor];
    if (pageLabel.textContent !== `Page ${cursorStack.length}`) setChildren(pageLabel, `Page ${cursorStack.length}`);
  }

  function resetList() {
    // The empty state depends on the filters, so it must be rendered again.
    isEmpty = false;
    return openPage([""]);
  }

  resetList();
  return { element, refreshList: () => openPage(requestedCursors), resetList };
}
