// The parts of a message or an artifact: text, data and files.

import { sendRequest } from "../../lib/api.mjs";
import { createElement } from "../../lib/dom.mjs";
import { formatSize } from "../../lib/format.mjs";
import { formatData } from "../../lib/task.mjs";
import { createButton } from "../../ui/controls.mjs";
import { createExternalLink } from "../../ui/display.mjs";
import { createIcon } from "../../ui/icons.mjs";

/** @import { Part } from "../../lib/task.mjs" */

// Laying out megabytes of text would block the main thread.
const MAX_TEXT_LENGTH = 20_000;
const HUB_FILE_PATTERN = /^\/(relay\/artifacts\/[\w-]+|v1\/outputs\/[\w-]+\/files\/[^?#]+)(?:[?#]|$)/;

/**
 * @param {string} name
 * @param {BlobPart} content
 */
function saveFile(name, content) {
  // A blob's URL has the console's origin, so it must never have a type that a browser would execute.
  const url = URL.createObjectURL(new Blob([content], { type: "application/octet-stream" }));
  createElement("a", { href: url, download: name.split("/").at(-1) || "file" }).click();
  setTimeout(() => URL.revokeObjectURL(url), 60_000);
}

/**
 * Returns the route of `url` if it is a hub file. The credential is sent to no other URL that a part contains.
 * @param {string} url
 * @param {string} publicUrl
 */
function getHubFileRoute(url, publicUrl) {
  const route = (url.startsWith(`${publicUrl}/`) ? url.slice(publicUrl.length) : url).match(HUB_FILE_PATTERN)?.[1];
  // A browser would normalize `..` segments to a path outside the file routes.
  return route && !/[\\\t\r\n]|\/(\.|%2e){2} *(\/|$)/i.test(route) ? route : undefined;
}

/**
 * @param {Part} part
 * @param {string} publicUrl
 */
function renderFile({ file = {}, metadata }, publicUrl) {
  const { uri, bytes = "", mimeType } = file;
  const name = file.name || "file";
  const route = uri && getHubFileRoute(uri, publicUrl);
  const sizeBytes = uri ? metadata?.size : Math.floor((bytes.replace(/=+$/, "").length * 3) / 4);
  const details = [mimeType, typeof sizeBytes === "number" && formatSize(sizeBytes)].filter(Boolean).join(" · ");
  const readContent = async () =>
    route ? (await sendRequest(route)).blob() : Uint8Array.from(atob(bytes), (character) => character.charCodeAt(0));
  const downloadFile = async () => saveFile(name, await readContent());
  const isExternal = uri && !route;
  return createElement(
    "div.file",
    createIcon("file"),
    createElement(
      "div",
      createElement("bdi.name", name),
      createElement("span.hint", isExternal ? ["Not on this hub: ", createExternalLink(uri)] : details),
    ),
    !isExternal &&
      createButton([createIcon("download"), createElement("span", "Download")], downloadFile, {
        class: "small",
        "aria-label": `Download ${name}`,
      }),
  );
}

/**
 * @param {Part} part
 * @param {string} publicUrl
 */
export function renderPart(part, publicUrl) {
  if (part.kind === "file") return renderFile(part, publicUrl);
  const isData = part.kind === "data";
  const text = isData ? formatData(part, 2) : (part.text ?? "");
  const visibleText = text.slice(0, MAX_TEXT_LENGTH).trimEnd();
  const downloadFullText = () => saveFile(isData ? "data.json" : "text.txt", text);
  return createElement(
    "div.part",
    isData ? createElement("pre.data", visibleText) : createElement("p.text", visibleText),
    text.length > MAX_TEXT_LENGTH &&
      createButton(
        [createIcon("download"), `Truncated. Download all ${text.length.toLocaleString()} characters`],
        downloadFullText,
        {
          class: "small",
        },
      ),
  );
}
