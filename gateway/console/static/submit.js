// Sends forms with fetch. So a second click does nothing, no POST enters the browser's history, and
// a refusal loses nothing that was typed, although the gateway never sends a secret back.
import { discardAllDrafts, discardDraft, saveDraft } from "./drafts.js";
import { SECRET, rowNameOf } from "./rows.js";

const NO_ANSWER = "The gateway did not answer. Send the form again: it will not act twice.";

export const bodyOf = (form, button) => new URLSearchParams(new FormData(form, button));
export const post = (address, body, signal) => fetch(address, { method: "POST", body, signal, headers: { "X-Fetch": "1" } });

function leave(form, address) {
  if (form.getAttribute("action") === "/sign-out") discardAllDrafts();
  else if (!address.startsWith("/sign-in")) discardDraft(form);
  location.assign(address);
}

function showProblem(problem) {
  document.getElementById("problem")?.remove();
  document.querySelector("main").prepend(problem);
}

function problemSaying(textContent) {
  const shown = { id: "problem", className: "notice bad", role: "alert", tabIndex: -1, textContent };
  return Object.assign(document.createElement("div"), shown);
}

// By the row's name and not its position, since a merge may have added or removed rows.
function copySecrets(from, to) {
  const keyOf = (field) => `${field.name} ${rowNameOf(field)}`;
  const typed = Map.groupBy(from.querySelectorAll(SECRET), keyOf);
  for (const field of to.querySelectorAll(SECRET)) field.value = typed.get(keyOf(field))?.shift()?.value ?? "";
}

function show(page, form) {
  const main = page.querySelector("main");
  // A page that is only an error would take the form's place, so the error goes above the form.
  if (main.querySelector("[data-problem]")) return showProblem(main.querySelector("#problem"));
  const action = form.getAttribute("action");
  const twins = (where) => [...where.querySelectorAll("form")].filter((one) => one.getAttribute("action") === action);
  const fresh = twins(main)[twins(document).indexOf(form)];
  document.querySelector("main").replaceWith(main);
  document.title = page.title;
  if (!fresh) return;
  copySecrets(form, fresh);
  // It has opened another page's form. The query keeps this draft apart from one left there.
  if (fresh.matches("[data-draft]") && !form.matches("[data-draft]")) {
    const left = location.pathname;
    history.pushState(null, "", `${action}?from=${left}`);
    addEventListener("popstate", () => location.pathname === left && location.reload());
  }
  saveDraft(fresh);
}

export function submitByFetch(afterChange) {
  document.addEventListener("submit", async (event) => {
    const [form, button] = [event.target, event.submitter];
    if (!form.elements.once || (button?.getAttribute("formmethod") ?? form.method) !== "post") return;
    event.preventDefault();
    if (form.ariaBusy) return;
    const body = bodyOf(form, button);
    const label = button?.textContent;
    form.ariaBusy = "true";
    if (button?.dataset.busy) button.textContent = button.dataset.busy;
    try {
      const response = await post(button?.getAttribute("formaction") ?? form.action, body);
      if (response.status === 204) return leave(form, response.headers.get("Location"));
      show(new DOMParser().parseFromString(await response.text(), "text/html"), form);
    } catch {
      showProblem(problemSaying(NO_ANSWER));
    }
    form.ariaBusy = null;
    if (button?.dataset.busy) button.textContent = label;
    afterChange();
  });
}
