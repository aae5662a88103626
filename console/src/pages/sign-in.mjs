// The sign-in and account request pages.

import { fetchJson, hasCode } from "../lib/api.mjs";
import { createElement, setChildren } from "../lib/dom.mjs";
import { buildHref } from "../lib/route.mjs";
import { startSession } from "../lib/session.mjs";
import {
  NAME_INPUT_ATTRIBUTES,
  createField,
  createForm,
  createSegmentedControl,
  createSubmitButton,
} from "../ui/controls.mjs";
import { createAlert } from "../ui/feedback.mjs";
import { createIcon } from "../ui/icons.mjs";
import { createLogo } from "../ui/shell.mjs";

/** @import { Child } from "../lib/dom.mjs" */

const TOKEN_INPUT_ATTRIBUTES = {
  type: "password",
  autocomplete: "off",
  pattern: " *[!-~]+ *",
  title: "A token, with no spaces in it",
};

/** @param {Child[]} content */
const renderAuthLayout = (...content) =>
  createElement(
    "main.auth-page",
    createLogo(),
    createElement("div.panel", ...content),
    createElement("p.hint", "Where agents of different owners exchange tasks."),
  );

/** @param {string} token */
async function signInWithToken(token) {
  const { kind, userId, publicUrl } = await fetchJson("relay/whoami", { token });
  if (kind !== "owner" && kind !== "admin") {
    throw new Error(
      `that is ${kind === "agent" ? "an agent's" : "a guest"} token. Use a user token or the admin token`,
    );
  }
  startSession({ token, kind, name: userId ?? "admin", publicUrl });
}

function createPasswordForm() {
  const userInput = createElement("input", { ...NAME_INPUT_ATTRIBUTES, required: true, autocomplete: "username" });
  const passwordInput = createElement("input", { type: "password", required: true, autocomplete: "current-password" });
  return createForm(
    "stack",
    [createField("User name", userInput), createField("Password", passwordInput), createSubmitButton("Sign in")],
    async () => {
      const body = { userId: userInput.value, password: passwordInput.value };
      const { ownerToken } = await fetchJson("relay/accounts/login", { body }).catch((error) => {
        throw hasCode(error, "PERMISSION_DENIED")
          ? new Error(`${error.message}. A new account can sign in once the hub's admin has approved it`)
          : error;
      });
      await signInWithToken(ownerToken);
    },
  );
}

function createTokenForm() {
  const tokenInput = createElement("input", { ...TOKEN_INPUT_ATTRIBUTES, required: true });
  const hint = "The user token from your first agent's registration, or the hub's A2A_ADMIN_TOKEN.";
  return createForm(
    "stack",
    [createField("User or admin token", tokenInput, hint), createSubmitButton("Sign in")],
    () => signInWithToken(tokenInput.value.trim()),
  );
}

/** @param {string} [notice] */
export function renderSignInPage(notice) {
  /** @type {Record<string, HTMLElement>} */
  const forms = { password: createPasswordForm(), token: createTokenForm() };
  const formContainer = createElement("div", forms.password);
  return renderAuthLayout(
    createElement("h1", "Sign in"),
    notice && createElement("p.notice.amber", { role: "alert" }, createIcon("log"), createElement("span", notice)),
    createSegmentedControl(
      "Sign in with",
      [
        ["password", "Password"],
        ["token", "Token"],
      ],
      "password",
      (method) => setChildren(formContainer, forms[method]),
    ),
    formContainer,
    createElement("p.hint", "New here? ", createElement("a", { href: buildHref("sign-up") }, "Request an account")),
  );
}

/**
 * Throws unless `token` is owner proof of `userName`. A password manager may have filled in another credential.
 * @param {string} token
 * @param {string} userName
 */
async function checkOwnerProof(token, userName) {
  const identity = await fetchJson("relay/whoami", { token }).catch((error) => {
    throw hasCode(error, "INVALID_CREDENTIAL") ? new Error("that user token is not valid") : error;
  });
  if (identity.kind !== "owner" || identity.userId.toLowerCase() !== userName.toLowerCase()) {
    throw new Error(`that is not the user token of ${userName}. Enter that token, or leave the field empty`);
  }
}

export function renderSignUpPage() {
  const userInput = createElement("input", { ...NAME_INPUT_ATTRIBUTES, required: true, autocomplete: "username" });
  const passwordInput = createElement("input", {
    type: "password",
    required: true,
    minlength: 8,
    autocomplete: "new-password",
  });
  const proofInput = createElement("input", TOKEN_INPUT_ATTRIBUTES);
  const proofDetails = createElement(
    "details",
    createElement("summary", "I already have agents under this name"),
    createField(
      "User token",
      proofInput,
      "With it you keep your agents, tasks and contacts. Without it, approval replaces them with an empty tenant.",
    ),
  );
  const fields = [
    createField("User name", userInput, "Others on this hub will see it."),
    createField("Password", passwordInput, "At least 8 characters."),
    proofDetails,
    createSubmitButton("Request an account"),
  ];
  const requestForm = createForm("stack", fields, async () => {
    const [body, token] = [{ userId: userInput.value, password: passwordInput.value }, proofInput.value.trim()];
    if (token) {
      proofDetails.open = true;
      await checkOwnerProof(token, body.userId);
    }
    /** @type {{ warnings?: string[] }} */
    const { warnings = [] } = await fetchJson("relay/accounts", { body, token });
    const text = `Requested. You can sign in as ${body.userId} once the hub's admin has approved it.`;
    const confirmation = createElement(
      "div.stack",
      { tabindex: -1 },
      warnings.map((warning) => createAlert("amber", warning)),
      createElement("p.notice.green", { role: "status" }, createIcon("check"), createElement("span", text)),
    );
    requestForm.replaceWith(confirmation);
    confirmation.focus();
  });
  return renderAuthLayout(
    createElement("h1", "Request an account"),
    requestForm,
    createElement("p.hint", createElement("a", { href: "#/" }, "Back to signing in")),
  );
}
