// Keeps what was typed into a form with `data-draft`, until it has acted or is discarded.
//
// A draft includes the hidden fields, so it stays based on the revision that it was typed against.
// It lasts as long as its tab. The policy editor's drafts last until their operator signs out: each
// tab works on one of its own, and is offered the others.
import { SECRET, matchRows, rowNameOf } from "./rows.js";

const PREFIX = `draft ${document.body.dataset.operator} `;
const POLICY = `${PREFIX}policy `; // In localStorage, followed by the time at which it was begun.
const OWN_POLICY = `${PREFIX}own policy`; // In sessionStorage: the key of this tab's.
const PREVIEW = `${PREFIX}preview`; // In sessionStorage: the editor is to preview at once.

const signOuts = new BroadcastChannel("sign-out");
const untouched = new Map(); // By action, each form's contents as the page first had them.

const actionOf = (form) => form.getAttribute("action");
const isEditor = (form) => form.matches("[data-editor]");
const isChoice = (field) => field.type === "radio" || field.type === "checkbox";
// The gateway refuses a plain Authorization header, so one that is typed there is a secret too.
const isSecret = (field) =>
  field.matches(SECRET) || (field.name.endsWith("_value") && /^(proxy-)?authorization$/i.test(rowNameOf(field)));
const fieldsOf = (form) =>
  [...form.querySelectorAll("input[name], select[name], textarea[name]")].filter(
    (field) => !["csrf", "once"].includes(field.name),
  );

function contents(form) {
  const sent = fieldsOf(form).filter((field) => !isChoice(field) || field.checked);
  return String(new URLSearchParams(sent.map((field) => [field.name, isSecret(field) ? "" : field.value])));
}

// The storage and the key of a form's draft.
function placeOf(form) {
  if (isEditor(form)) return [localStorage, sessionStorage.getItem(OWN_POLICY) ?? beginPolicyDraft()];
  // With the query, so that a link which fills a form is not overruled by another draft.
  const page = location.pathname + location.search;
  return [sessionStorage, `${PREFIX}${page} ${actionOf(form)} ${form.elements.identity?.value ?? ""}`];
}

function beginPolicyDraft() {
  sessionStorage.setItem(OWN_POLICY, POLICY + Date.now());
  return sessionStorage.getItem(OWN_POLICY);
}

export function saveDraft(form) {
  if (!form?.matches("[data-draft]")) return;
  const typed = contents(form);
  if (typed === untouched.get(actionOf(form))) return discardDraft(form);
  const [storage, key] = placeOf(form);
  try {
    storage.setItem(key, typed);
  } catch {
    discardDraft(form); // An older one would mislead.
    if (!form.querySelector(".draft.warn")) addNotice(form, "warn", "This is too large to keep as a draft, so do not leave the page.");
  }
}

export function discardDraft(form) {
  if (!form.matches("[data-draft]")) return;
  const [storage, key] = placeOf(form);
  storage.removeItem(key);
  if (isEditor(form)) sessionStorage.removeItem(OWN_POLICY);
}

// Makes the files in another page's form this tab's draft of the policy. Throws if they are too large.
export function handToEditor(form) {
  localStorage.setItem(beginPolicyDraft(), contents(form));
  sessionStorage.setItem(PREVIEW, "true");
}

function discardWith(prefix) {
  for (const storage of [localStorage, sessionStorage]) {
    for (const key of Object.keys(storage)) if (key.startsWith(prefix)) storage.removeItem(key);
  }
}

export function discardAllDrafts() {
  discardWith(PREFIX);
  signOuts.postMessage(PREFIX); // Each other tab has a sessionStorage of its own.
}

function fill(form, values) {
  for (const template of form.querySelectorAll("fieldset > template")) matchRows(template, values);
  const remaining = Map.groupBy(values, ([name]) => name);
  for (const field of fieldsOf(form)) {
    if (isChoice(field)) {
      field.checked = values.getAll(field.name).includes(field.value);
    } else {
      const [, value] = remaining.get(field.name)?.shift() ?? [];
      if (value !== undefined) field.value = value;
    }
  }
}

function restore(form) {
  untouched.set(actionOf(form), contents(form));
  const [storage, key] = placeOf(form);
  if (storage.getItem(key) === null || storage.getItem(key) === contents(form)) return discardDraft(form);
  const values = new URLSearchParams(storage.getItem(key));
  const sentences = ["This is the draft that you left here."];
  if (values.get("revision") !== new FormData(form).get("revision")) sentences.push("Someone has made a change since you began it.");
  if (fieldsOf(form).some(isSecret)) sentences.push("If it had secret values, type them again.");
  fill(form, values);
  addNotice(form, "info", sentences.join(" "), { "Discard it": () => discardDraft(form) });
}

function offerOtherDrafts(form) {
  const own = sessionStorage.getItem(OWN_POLICY);
  for (const key of Object.keys(localStorage).filter((one) => one.startsWith(POLICY) && one !== own)) {
    const begun = new Date(Number(key.slice(POLICY.length))).toLocaleString();
    addNotice(form, "info", `You have another draft of the policy, begun ${begun}.`, {
      "Open that one": () => sessionStorage.setItem(OWN_POLICY, key),
      "Discard that one": () => localStorage.removeItem(key),
    });
  }
}

// Each of `actions` becomes a button, which runs it and loads the page again.
function addNotice(form, tone, text, actions = {}) {
  const notice = Object.assign(document.createElement("p"), { className: `notice draft ${tone}`, textContent: text });
  for (const [textContent, act] of Object.entries(actions)) {
    const button = Object.assign(document.createElement("button"), { type: "button", className: "quiet", textContent });
    button.addEventListener("click", () => {
      act();
      location.reload();
    });
    notice.append(" ", button);
  }
  form.prepend(notice);
}

export function keepDrafts() {
  document.querySelectorAll("form[data-draft]").forEach(restore);
  document.addEventListener("input", ({ target }) => saveDraft(target.closest("form")));
  document.addEventListener("click", ({ target }) => {
    if (target.matches("form [data-cancel]")) discardDraft(target.closest("form"));
  });
  signOuts.addEventListener("message", ({ data }) => discardWith(data));
  const editor = document.querySelector("[data-editor]");
  if (!editor) return;
  offerOtherDrafts(editor);
  if (sessionStorage.getItem(PREVIEW)) editor.requestSubmit();
  sessionStorage.removeItem(PREVIEW);
}
