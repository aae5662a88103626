// Builds the DOM. A string becomes a text node or an attribute value, and is never parsed as markup.

/** @typedef {Node | string | number | false | null | undefined} Leaf */
/** @typedef {Leaf | (Leaf | Leaf[])[]} Child */
/** @typedef {Record<string, string | number | boolean | null | undefined | ((event: any) => unknown)>} Attributes */

const FOCUSABLE_SELECTOR = "a[href], button, input, select, textarea, summary";

/** @param {Child[]} children */
function convertToNodes(children) {
  const leaves = /** @type {Leaf[]} */ (children.flat(2));
  return leaves.flatMap((leaf) => (leaf instanceof Node ? leaf : leaf || leaf === 0 ? String(leaf) : []));
}

/**
 * @param {Element} element
 * @param {string[]} classes
 * @param {Attributes | Child} attributesOrChild
 * @param {Child[]} children
 */
function populateElement(element, classes, attributesOrChild, children) {
  const hasAttributes = attributesOrChild?.constructor === Object;
  for (const [name, value] of Object.entries(hasAttributes ? attributesOrChild : {})) {
    if (typeof value === "function") element.addEventListener(name.replace(/^on/, ""), value);
    else if (value !== false && value != null) element.setAttribute(name, value === true ? "" : String(value));
  }
  if (classes.length) element.classList.add(...classes);
  element.append(...convertToNodes(hasAttributes ? children : [/** @type {Child} */ (attributesOrChild), ...children]));
  return element;
}

/**
 * `createElement("a.button", { href, onclick }, "text", child)`. The attributes are optional.
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag | `${Tag}.${string}`} selector
 * @param {Attributes | Child} [attributesOrChild]
 * @param {Child[]} children
 */
export function createElement(selector, attributesOrChild, ...children) {
  const [tag, ...classes] = selector.split(".");
  return /** @type {HTMLElementTagNameMap[Tag]} */ (
    populateElement(document.createElement(tag), classes, attributesOrChild, children)
  );
}

/**
 * Like `createElement`, for SVG elements.
 * @param {string} selector
 * @param {Attributes | Child} [attributesOrChild]
 * @param {Child[]} children
 */
export function createSvgElement(selector, attributesOrChild, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  return /** @type {SVGElement} */ (populateElement(element, classes, attributesOrChild, children));
}

/**
 * @param {Element} element
 * @param {Child[]} children
 */
export function setChildren(element, ...children) {
  element.replaceChildren(...convertToNodes(children));
}

/**
 * Sets the CSS property `--fraction` (0 to 1). The Content-Security-Policy forbids `style` attributes.
 * @param {HTMLElement} element
 * @param {number} fraction
 */
export function setFraction(element, fraction) {
  element.style.setProperty("--fraction", String(fraction));
  return element;
}

let lastId = 0;
export const generateId = () => `id-${++lastId}`;

/** @type {WeakMap<Element, { key: string | number, content: string }>} */
const renderedItems = new WeakMap();

/**
 * Renders `items` in `parent`. Unchanged items reuse their elements, which preserves focus and selection.
 * @template Item
 * @param {Element} parent
 * @param {Item[]} items
 * @param {(item: Item) => string | number} getKey
 * @param {(item: Item) => Element} renderItem
 */
export function reconcileChildren(parent, items, getKey, renderItem) {
  const restoreFocus = captureFocus(parent);
  const previousElements = new Map([...parent.children].map((element) => [renderedItems.get(element)?.key, element]));
  const nextElements = items.map((item) => {
    const [key, content] = [getKey(item), JSON.stringify(item)];
    const previousElement = previousElements.get(key);
    // Items with equal keys must not share an element, or only one of them would be shown.
    previousElements.delete(key);
    const element =
      previousElement && renderedItems.get(previousElement)?.content === content ? previousElement : renderItem(item);
    renderedItems.set(element, { key, content });
    return element;
  });
  const retainedElements = new Set(nextElements);
  for (const element of Array.from(parent.children)) if (!retainedElements.has(element)) element.remove();
  let nextSibling = parent.firstElementChild;
  for (const element of nextElements) {
    if (element === nextSibling) nextSibling = element.nextElementSibling;
    else parent.insertBefore(element, nextSibling);
  }
  restoreFocus();
}

/** @param {Element} parent */
function captureFocus(parent) {
  const focusedElement = document.activeElement;
  const row = [...parent.children].find((element) => element.contains(focusedElement));
  if (!focusedElement || !row) return () => {};
  const focusIndex = [...row.querySelectorAll(FOCUSABLE_SELECTOR)].indexOf(focusedElement);
  return () => {
    if (document.activeElement === focusedElement) return;
    const replacementRow = [...parent.children].find(
      (element) => renderedItems.get(element)?.key === renderedItems.get(row)?.key,
    );
    const target = replacementRow?.querySelectorAll(FOCUSABLE_SELECTOR)[focusIndex] ?? parent.closest("[tabindex]");
    /** @type {HTMLElement | null} */ (target)?.focus({ preventScroll: true });
  };
}
