// Sends forms with fetch. So a second click does nothing, no POST enters the browser's history, and
// a refusal loses nothing that was typed, although the gateway never sends a secret back.
import { discardAllDrafts, discardDraft, handToEditor, saveDraft } from "./drafts.js";
import { SECRET, rowNameOf } from "./rows.js";

const NO_ANSWER = "The gateway did not answer. Send the form again: it will not act twice.";
const DOUBLE_CLICK = { milliseconds: 800, pixels: 5 };

export const bodyOf = (form, button) => new URLSearchParams(new FormData(form, button));
export const post = (address, body, signal) => fetch(address, { method: "POST", body, signal, headers: { "X-Fetch": "1" } });

let lastClick = null;

// The next page can load between two clicks, and put another item's button under the pointer.
function ignoreSecondClick(event) {
  if (!event.detail || event.target.type !== "submit") return; // `detail` is 0 for a key.
  const first = JSON.parse(sessionStorage.getItem("click"));
  lastClick = { x: event.clientX, y: event.clientY, time: Date.now() };
  if (!first || lastClick.time - first.time > DOUBLE_CLICK.milliseconds) return;
  if (Math.hypot(lastClick.x - first.x, lastClick.y - first.y) <= DOUBLE_CLICK.pixels) event.preventDefault();
}

function leave(form, address) {
  if (form.getAttribute("action") === "/sign-out") discardAllDrafts();
  else if (!address.startsWith("/sign-in")) discardDraft(form);
  sessionStorage.setItem("click", JSON.stringify(lastClick));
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

// The form that takes this one's place in a new page.
function successorOf(form, main) {
  const action = form.getAttribute("action");
  const alike = (where) => [...where.querySelectorAll("form")].filter((one) => one.getAttribute("action") === action);
  return alike(main)[alike(document).indexOf(form)];
}

function show(page, form) {
  const main = page.querySelector("main");
  // A page that is only an error would take the form's place, so the error goes above the form.
  if (main.querySelector("[data-problem]")) return showProblem(main.querySelector("#problem"));
  for (const fallback of main.querySelectorAll("noscript")) fallback.remove(); // DOMParser fills these.
  const successor = successorOf(form, main);
  document.querySelector("main").replaceWith(main);
  document.title = page.title;
  if (successor) copySecrets(form, successor);
  saveDraft(successor);
}

async function send(form, button, afterChange) {
  const body = bodyOf(form, button);
  const label = button?.dataset.busy && button.textContent;
  if (label) button.textContent = button.dataset.busy;
  form.inert = true; // What was typed from now on would be lost when the answer replaces the form.
  try {
    const response = await post(form.action, body);
    if (response.status === 204) return leave(form, response.headers.get("Location"));
    show(new DOMParser().parseFromString(await response.text(), "text/html"), form);
  } catch {
    showProblem(problemSaying(NO_ANSWER));
  }
  form.inert = false;
  form.ariaBusy = null;
  if (label) button.textContent = label;
  afterChange();
}

export function submitByFetch(afterChange) {
  document.addEventListener("click", ignoreSecondClick);
  document.addEventListener("submit", (event) => {
    const form = event.target;
    if (form.method !== "post") return;
    if (form.ariaBusy) return event.preventDefault();
    form.ariaBusy = "true";
    if (form.matches("[data-opens-editor]")) {
      handToEditor(form); // If this throws, the browser posts the form itself.
      event.preventDefault();
      location.assign(form.action);
    } else if (form.elements.once) {
      // The others, for signing in, need the browser to follow their redirects.
      event.preventDefault();
      send(form, event.submitter, afterChange);
    }
  });
}
