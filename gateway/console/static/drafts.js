// Keeps what was typed into a form with `data-draft`, until it has acted or is discarded.
//
// A draft includes the hidden fields, so it stays based on the revision that it was typed against.
// It lasts as long as the tab, or with `data-draft="lasting"` until its operator signs out.
import { SECRET, matchRows, rowNameOf } from "./rows.js";

const PREFIX = `draft ${document.body.dataset.operator} `;
const CREDENTIAL = /(authorization|cookie|key|token|secret|password|credentials?)($|[-_])/i;

const storageOf = (form) => (form.dataset.draft === "lasting" ? localStorage : sessionStorage);
// With the query, so that a link which fills a form is not overruled by another draft.
const keyOf = (form) => `${PREFIX}${location.pathname}${location.search} ${form.getAttribute("action")}`;
const isChoice = (field) => field.type === "radio" || field.type === "checkbox";
const fieldsOf = (form) =>
  [...form.querySelectorAll("input[name], select[name], textarea[name]")].filter(
    (field) => !["csrf", "once"].includes(field.name),
  );

// A plain value under a name such as API_KEY is likely to be a secret in the wrong row.
const isSecret = (field) => field.matches(SECRET) || (field.name.endsWith("_value") && CREDENTIAL.test(rowNameOf(field)));

function contents(form) {
  const sent = fieldsOf(form).filter((field) => !isChoice(field) || field.checked);
  return String(new URLSearchParams(sent.map((field) => [field.name, isSecret(field) ? "" : field.value])));
}

export function saveDraft(form) {
  if (!form?.matches("[data-draft]")) return;
  try {
    storageOf(form).setItem(keyOf(form), contents(form));
  } catch {
    discardDraft(form); // It is too large for the browser, and an older one would mislead.
    if (!form.querySelector(".draft")) addNotice(form, "warn", "This is too large to keep as a draft, so do not leave the page.");
  }
}

export function discardDraft(form) {
  if (form.matches("[data-draft]")) storageOf(form).removeItem(keyOf(form));
}

export function discardAllDrafts() {
  for (const storage of [localStorage, sessionStorage]) {
    for (const key of Object.keys(storage)) if (key.startsWith(PREFIX)) storage.removeItem(key);
  }
}

function restore(form) {
  const draft = storageOf(form).getItem(keyOf(form));
  if (draft === null || draft === contents(form)) return;
  const values = new URLSearchParams(draft);
  const isBehind = fieldsOf(form).some(({ type, name, value }) => type === "hidden" && !values.getAll(name).includes(value));
  for (const template of form.querySelectorAll("fieldset > template")) matchRows(template, values);
  const remaining = Map.groupBy(values, ([name]) => name);
  for (const field of fieldsOf(form)) {
    if (isChoice(field)) {
      field.checked = values.getAll(field.name).includes(field.value);
    } else {
      const [, value] = remaining.get(field.name)?.shift() ?? [];
      if (value !== undefined && !isSecret(field)) field.value = value;
    }
  }
  const behind = isBehind ? " Someone has made a change since you began it." : "";
  const secrets = fieldsOf(form).some(isSecret) ? " Secret values are never kept, so type those again." : "";
  const discard = Object.assign(document.createElement("button"), { type: "button", className: "quiet" });
  discard.textContent = "Discard it";
  discard.addEventListener("click", () => {
    discardDraft(form);
    location.reload();
  });
  addNotice(form, "info", `This is the draft that you left here.${behind}${secrets} `).append(discard);
}

function addNotice(form, tone, textContent) {
  const notice = Object.assign(document.createElement("p"), { className: `notice draft ${tone}`, textContent });
  form.prepend(notice);
  return notice;
}

export function keepDrafts() {
  document.querySelectorAll("form[data-draft]").forEach(restore);
  document.addEventListener("input", ({ target }) => saveDraft(target.closest("form")));
  document.addEventListener("click", ({ target }) => {
    if (target.matches("form [data-cancel]")) discardDraft(target.closest("form"));
  });
}
