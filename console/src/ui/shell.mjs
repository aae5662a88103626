// The layout shared by all pages: navigation, the theme toggle and sign-out.

import { createElement } from "../lib/dom.mjs";
import { buildHref } from "../lib/route.mjs";
import { endSession } from "../lib/session.mjs";
import { createButton } from "./controls.mjs";
import { createAvatar } from "./display.mjs";
import { createIcon } from "./icons.mjs";

/** @import { Session } from "../lib/session.mjs" */
/** @import { IconName } from "./icons.mjs" */

const THEME_STORAGE_KEY = "a2a-hub theme";
const darkSchemeQuery = matchMedia("(prefers-color-scheme: dark)");

export function applyTheme() {
  document.documentElement.dataset.theme = localStorage.getItem(THEME_STORAGE_KEY) ?? "";
}

/** Switching to the system's theme removes the stored override. */
function switchTheme() {
  const systemTheme = darkSchemeQuery.matches ? "dark" : "light";
  const nextTheme = (localStorage.getItem(THEME_STORAGE_KEY) ?? systemTheme) === "dark" ? "light" : "dark";
  if (nextTheme === systemTheme) localStorage.removeItem(THEME_STORAGE_KEY);
  else localStorage.setItem(THEME_STORAGE_KEY, nextTheme);
  applyTheme();
}

function signOut() {
  history.replaceState(null, "", "#/");
  endSession();
}

/**
 * @param {IconName} iconName
 * @param {string} label
 * @param {() => void} action
 */
const createIconButton = (iconName, label, action) =>
  createButton(createIcon(iconName), action, { class: "icon-button", "aria-label": label, title: label });

export const createLogo = () =>
  createElement("span.brand", createElement("img", { src: "icon.svg", alt: "", width: 28, height: 28 }), "A2A Hub");

/**
 * @param {Session} session
 * @param {Record<string, { label: string, icon: IconName }>} sections
 * @param {string} currentSection
 * @param {HTMLElement} main
 */
export function createAppShell(session, sections, currentSection, main) {
  const links = Object.entries(sections).map(([name, section]) =>
    createElement(
      "a",
      { href: buildHref(name), "aria-current": name === currentSection && "page" },
      createIcon(section.icon),
      section.label,
    ),
  );
  const userMenu = createElement(
    "div.user",
    createAvatar(session.name),
    createElement(
      "span.name",
      { title: session.name },
      createElement("span.visually-hidden", "Signed in as "),
      session.name,
    ),
    createIconButton("theme", "Switch between light and dark", switchTheme),
    createIconButton("signOut", "Sign out", signOut),
  );
  const skipButton = createButton("Skip to the content", () => main.focus(), { class: "skip" });
  return createElement(
    "div.shell",
    createElement(
      "header.sidebar",
      skipButton,
      createLogo(),
      createElement("nav", { "aria-label": "Sections" }, links),
      userMenu,
    ),
    main,
  );
}
