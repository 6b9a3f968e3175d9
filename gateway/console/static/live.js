// Refreshes every `data-live` region of a page from one response, so that they always agree.

const MILLISECONDS = 2000;

// Each element as the gateway sent it, before scripts or the user changed it.
const served = new WeakMap();
function markupOf(element) {
  if (!served.has(element)) served.set(element, element.outerHTML.replace(/name="once" value="\w+"/g, ""));
  return served.get(element);
}

// Unchanged elements stay in place, so that they keep the focus, the selection and what was typed.
function update(region, fresh) {
  const known = Map.groupBy(region.children, markupOf);
  const wanted = [...fresh.children].map((child) => known.get(markupOf(child))?.shift() ?? child);
  for (const child of [...region.children]) {
    if (wanted.includes(child)) continue;
    if (child.contains(document.activeElement)) document.getElementById("main").focus({ preventScroll: true });
    child.remove();
  }
  wanted.forEach((child, position) => {
    if (region.children[position] !== child) region.insertBefore(child, region.children[position] ?? null);
  });
}

async function refresh(afterChange) {
  const regions = [...document.querySelectorAll("[data-live]")];
  // Nothing moves under the pointer or during a submission, so a click cannot land on another button.
  const mustWait = () => document.hidden || document.querySelector("[data-live] button:hover, [aria-busy]");
  if (!regions.length || mustWait()) return;
  const response = await fetch(regions[0].dataset.live || location.href, { headers: { "X-Live": "1" }, redirect: "manual" });
  if (response.type === "opaqueredirect") return location.reload(); // The session has ended.
  const page = new DOMParser().parseFromString(await response.text(), "text/html");
  if (mustWait()) return;
  if (!page.getElementById(regions[0].id)) throw new Error("the page has no such region");
  for (const region of regions) update(region, page.getElementById(region.id) ?? region);
  afterChange();
}

export function keepLive(afterChange) {
  for (const child of document.querySelectorAll("[data-live] > *")) markupOf(child);
  const poll = async () => {
    const isStale = await refresh(afterChange).then(() => false, () => true);
    document.getElementById("stale").hidden = !isStale;
    setTimeout(poll, MILLISECONDS);
  };
  setTimeout(poll, MILLISECONDS);
}
