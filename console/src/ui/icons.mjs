import { createSvgElement } from "../lib/dom.mjs";

/** SVG path data on a 20 by 20 grid. */
const ICON_PATHS = {
  agents: "M5 7h10a2 2 0 0 1 2 2v5a2 2 0 0 1-2 2H5a2 2 0 0 1-2-2V9a2 2 0 0 1 2-2zM10 7V3.5M7.5 11v1M12.5 11v1",
  alert: "M10 3 2.5 16.5h15zM10 8.5v3.5M10 14.3v.1",
  arrow: "M4 10h12M12 6l4 4-4 4",
  attach: "M15.5 9.5 10 15a3.5 3.5 0 0 1-5-5l6-6a2.3 2.3 0 0 1 3.3 3.3l-6 6a1.1 1.1 0 0 1-1.6-1.6L12 6.5",
  back: "M12 5l-5 5 5 5",
  check: "M4.5 10.5 8 14l7.5-8",
  close: "M5.5 5.5l9 9M14.5 5.5l-9 9",
  contacts:
    "M8 4a2.75 2.75 0 1 0 .01 0zM2.5 16.5a5.5 4.5 0 0 1 11 0M13.5 4.3a2.7 2.7 0 0 1 0 5M15.5 12.8c1.2.8 2 2 2 3.7",
  copy: "M8.5 7h7A1.5 1.5 0 0 1 17 8.5v7a1.5 1.5 0 0 1-1.5 1.5h-7A1.5 1.5 0 0 1 7 15.5v-7A1.5 1.5 0 0 1 8.5 7zM3.5 12.5v-8a1 1 0 0 1 1-1h8",
  download: "M10 3.5v9M6.5 9.5 10 13l3.5-3.5M4 16.5h12",
  file: "M5 2.5h6.5L15.5 6.5v11H5zM11 2.5V7h4.5",
  key: "M6.5 10a3.5 3.5 0 1 0 .01 0zM9 11l7.5-7.5M14 6l2.5 2.5",
  live: "M2 10.5h3.5L8 4l4 12 2.5-5.5H18",
  log: "M10 3a7 7 0 1 0 .01 0zM10 6v4l2.8 1.8",
  signOut: "M8 3.5H4v13h4M8.5 10H17M14 7l3 3-3 3",
  search: "M9 3.5a5.5 5.5 0 1 0 .01 0zM13 13l4 4",
  shield: "M10 2.5 4 5v5c0 3.5 2.5 6 6 7.5 3.5-1.5 6-4 6-7.5V5zM7.5 10l2 2 3-3.5",
  tasks: "M3 5.5 4.5 7 7 4M10 5.5h7M3 13.5 4.5 15 7 12M10 13.5h7",
  theme: "M10 3a7 7 0 1 0 .01 0zM10 3v14M10 7h6M10 10h7M10 13h6",
};

/** @typedef {keyof typeof ICON_PATHS} IconName */

/** @param {IconName} name */
export const createIcon = (name) =>
  createSvgElement(
    "svg.icon",
    { viewBox: "0 0 20 20", "aria-hidden": "true" },
    createSvgElement("path", { d: ICON_PATHS[name] }),
  );
