// The form that sends a message, with files, as the signed-in user.

import { createRpcRequest, fetchJson, hasCode, sendRequest, unwrapRpcResult } from "../lib/api.mjs";
import { createElement, setChildren } from "../lib/dom.mjs";
import { formatSize } from "../lib/format.mjs";
import { buildHref } from "../lib/route.mjs";
import { createButton, createField, createForm, createSelect, createSubmitButton } from "./controls.mjs";
import { createIcon } from "./icons.mjs";

// `crypto.randomUUID` is undefined outside a secure context, such as on plain HTTP.
const generateRandomId = () =>
  Array.from(crypto.getRandomValues(new Uint32Array(4)), (word) => word.toString(16)).join("-");

/** One key per attached file, so that a retried upload stores no duplicate. @type {WeakMap<File, string>} */
const idempotencyKeys = new WeakMap();

/** @param {File} file */
async function uploadFile(file) {
  const key = idempotencyKeys.get(file) ?? `u-${generateRandomId()}`;
  idempotencyKeys.set(file, key);
  const body = new FormData();
  body.append("file", file);
  const response = await sendRequest("relay/artifacts", { body, headers: { "Idempotency-Key": key } });
  const { absoluteUrl, filename, mediaType, size: sizeBytes } = await response.json();
  return { url: absoluteUrl, filename, mediaType, metadata: { size: sizeBytes } };
}

/** @param {() => void} onChange */
function createAttachmentPicker(onChange) {
  /** @type {File[]} */
  let files = [];
  const list = createElement("ul.chips", { "aria-label": "Attached files" });
  const input = createElement("input", { type: "file", multiple: true, hidden: true });
  const attachButton = createButton([createIcon("attach"), "Attach"], () => input.click());

  /** @param {File[]} selectedFiles */
  function setFiles(selectedFiles) {
    files = selectedFiles;
    setChildren(list, files.map(renderChip));
    onChange();
  }
  /** @param {File} file */
  function renderChip(file) {
    const removeFile = () => {
      setFiles(files.filter((otherFile) => otherFile !== file));
      attachButton.focus();
    };
    const removeButton = createButton(createIcon("close"), removeFile, {
      class: "icon-button",
      "aria-label": `Remove ${file.name}`,
    });
    return createElement(
      "li.chip",
      createElement("bdi", file.name),
      createElement("span.hint", formatSize(file.size)),
      removeButton,
    );
  }
  input.addEventListener("change", () => {
    setFiles([...files, ...(input.files ?? [])]);
    input.value = "";
  });
  return { list, picker: [attachButton, input], getFiles: () => files, clearFiles: () => setFiles([]) };
}

/**
 * Sending a new task navigates to its page. Sending a reply to `taskId` does not navigate.
 * @param {object} options
 * @param {string} options.to
 * @param {string} options.label
 * @param {string} [options.example]
 * @param {{ id: string, name: string }[]} [options.skills]
 * @param {string} [options.taskId]
 * @param {string} [options.contextId]
 */
export function createComposer({ to, label, example, skills = [], taskId, contextId }) {
  /** Retained until it is sent or edited, so that a retry after a lost response creates no duplicate task. */
  let draft = /** @type {{ messageId: string } | null} */ (null);
  const textArea = createElement("textarea", { rows: 3, placeholder: example });
  const skillSelect = createSelect(skills.map(({ id, name }) => [id, name]));
  skillSelect.ariaLabel = "Skill";
  const attachments = createAttachmentPicker(() => (draft = null));

  async function buildMessage() {
    const textParts = textArea.value.trim() ? [{ text: textArea.value }] : [];
    const parts = [...textParts, ...(await Promise.all(attachments.getFiles().map(uploadFile)))];
    if (!parts.length) throw new Error("write a message or attach a file");
    return { messageId: `m-${generateRandomId()}`, role: "ROLE_USER", parts, taskId, contextId };
  }

  const controls = createElement(
    "div.actions",
    attachments.picker,
    skills.length > 1 && skillSelect,
    createSubmitButton("Send"),
  );
  const composerForm = createForm(
    "composer stack",
    [createField(label, textArea), attachments.list, controls],
    async () => {
      const message = (draft ??= await buildMessage());
      const body = createRpcRequest("message/send", {
        message,
        metadata: { to, skill: skillSelect.value || undefined },
      });
      const rpcResponse = await fetchJson("rpc", { body, headers: { "Idempotency-Key": message.messageId } }).catch(
        (error) => {
          throw hasCode(error, "CONTACT_REQUIRED")
            ? new Error(`you may not send to ${to}. You and its owner must each allow the other`)
            : error;
        },
      );
      const task = unwrapRpcResult(rpcResponse);
      textArea.value = "";
      attachments.clearFiles();
      if (!taskId && composerForm.isConnected) location.hash = buildHref("tasks", task.id);
    },
  );
  composerForm.addEventListener("input", () => (draft = null));
  textArea.addEventListener("keydown", (event) => {
    if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) composerForm.requestSubmit();
  });
  return composerForm;
}
