// Every page works without scripts. They add rows, copying, drafts, live updates and the editor.
import { keepDrafts } from "./drafts.js";
import { keepLive } from "./live.js";
import { addRow } from "./rows.js";
import { submitByFetch } from "./submit.js";

// Runs again whenever a part of the page is replaced.
function enhance() {
  for (const button of document.querySelectorAll("[data-add-row], [data-remove-row], [data-copy]")) {
    button.hidden = false;
  }
  const policy = document.querySelector("[data-editor]");
  if (policy) import("./editor.js").then(({ attachEditors }) => attachEditors(policy));
}

function focusResult() {
  const first = ["[aria-invalid]:not([name=text])", "#problem", "#merged", "#preview"]
    .map((selector) => document.querySelector(selector))
    .find(Boolean);
  first?.focus({ preventScroll: true });
  first?.scrollIntoView({ block: first.matches("[aria-invalid]") ? "center" : "start" });
  return first;
}

document.addEventListener("click", async ({ target }) => {
  const { form } = target;
  if (target.matches("[data-add-row]")) {
    addRow(target.previousElementSibling).querySelector("input, textarea").focus();
    enhance();
  } else if (target.matches("[data-remove-row]")) {
    target.closest("fieldset").querySelector("[data-add-row]").focus();
    target.closest(".row").remove();
    form.dispatchEvent(new Event("input", { bubbles: true }));
  } else if (target.matches("[data-copy]")) {
    const text = target.previousElementSibling;
    getSelection().selectAllChildren(text); // Over plain HTTP there is no clipboard to write to.
    await navigator.clipboard?.writeText(text.textContent);
    target.textContent = navigator.clipboard ? "Copied" : "Selected";
  }
});

// A page that the browser kept for Back may no longer be true.
addEventListener("pageshow", ({ persisted }) => persisted && location.reload());

keepLive(enhance);
submitByFetch(() => {
  enhance();
  if (!focusResult()) scrollTo(0, 0);
});
keepDrafts();
enhance();
focusResult();
