// Every page works without this script. It adds rows, copying and live updates.
"use strict";

const LIVE_MILLISECONDS = 2000;
const parse = (html) => new DOMParser().parseFromString(html, "text/html");

function enhance() {
  for (const button of document.querySelectorAll("[data-add-row], [data-remove-row]")) {
    button.hidden = false;
  }
  for (const button of document.querySelectorAll("[data-copy]")) button.hidden = false;
}

function focusError() {
  (document.querySelector("[aria-invalid]") ?? document.getElementById("problem"))?.focus();
}

document.addEventListener("click", async ({ target }) => {
  if (target.matches("[data-add-row]")) {
    const template = target.previousElementSibling;
    template.before(template.content.cloneNode(true));
    enhance();
    template.previousElementSibling.querySelector("input, textarea").focus();
  } else if (target.matches("[data-remove-row]")) {
    target.closest("fieldset").querySelector("[data-add-row]").focus();
    target.closest(".row").remove();
  } else if (target.matches("[data-line]")) {
    const area = target.closest(".file").querySelector("textarea");
    const lines = area.value.split("\n").slice(0, Number(target.dataset.line));
    const end = lines.join("\n").length;
    area.focus();
    area.setSelectionRange(end - lines.at(-1).length, end);
    area.scrollTop = (lines.length - 3) * parseFloat(getComputedStyle(area).lineHeight);
  } else if (target.matches("[data-copy]")) {
    const text = target.previousElementSibling;
    getSelection().selectAllChildren(text); // Over plain HTTP there is no clipboard to write to.
    await navigator.clipboard?.writeText(text.textContent);
    target.textContent = navigator.clipboard ? "Copied" : "Selected";
  }
});

// The gateway never sends a secret back. So a form that holds one is submitted with fetch, and its
// secrets are copied into the new form if there is an error.
document.addEventListener("submit", async (event) => {
  const form = event.target;
  if (!form.matches("[data-keeps-values]")) return;
  event.preventDefault();
  const button = form.querySelector("[data-busy]");
  const label = button.textContent;
  const secrets = (where) => [...where.querySelectorAll("input[type=password]")];
  [button.disabled, button.textContent] = [true, button.dataset.busy];
  try {
    const response = await fetch(form.action, {
      method: "POST",
      body: new URLSearchParams(new FormData(form)),
      headers: { "X-Keeps-Values": "1" },
    });
    if (response.status === 204) return location.assign(response.headers.get("Location"));
    const main = parse(await response.text()).querySelector("main");
    for (const field of secrets(main)) {
      const same = (one) => one.name === field.name;
      field.value = secrets(form).filter(same)[secrets(main).filter(same).indexOf(field)]?.value ?? "";
    }
    if (main.querySelector("[data-keeps-values]")) {
      document.querySelector("main").replaceWith(main);
    } else {
      document.getElementById("problem")?.remove();
      document.querySelector("main").prepend(main.querySelector("#problem"));
    }
    enhance();
    focusError();
    [button.disabled, button.textContent] = [false, label];
  } catch {
    [button.disabled, button.textContent] = [false, `${label} (no answer; try again)`];
  }
});

// Unchanged elements stay in place, so that they keep the focus and the selection.
function update(region, fresh) {
  const known = new Map([...region.children].map((child) => [child.outerHTML, child]));
  const wanted = [...fresh.children].map((child) => known.get(child.outerHTML) ?? child);
  for (const child of [...region.children]) {
    if (wanted.includes(child)) continue;
    if (child.contains(document.activeElement)) document.getElementById("main").focus({ preventScroll: true });
    child.remove();
  }
  wanted.forEach((child, position) => {
    if (region.children[position] !== child) region.insertBefore(child, region.children[position] ?? null);
  });
}

async function keepLive(region) {
  // Skip updates while the pointer is over a button, so that a click cannot land on another one.
  const isButtonHovered = () => region.querySelector("button:hover");
  try {
    if (!document.hidden && !isButtonHovered()) {
      const response = await fetch(region.dataset.live || location.href, { headers: { "X-Live": "1" } });
      if (response.redirected) return location.reload(); // The session has ended.
      const fresh = parse(await response.text()).getElementById(region.id);
      if (fresh && !isButtonHovered()) update(region, fresh);
    }
  } catch {
    // The gateway is unreachable. The next poll tries again.
  }
  setTimeout(keepLive, LIVE_MILLISECONDS, region);
}

enhance();
focusError();
for (const region of document.querySelectorAll("[data-live]")) {
  setTimeout(keepLive, LIVE_MILLISECONDS, region);
}
