// Refreshes every `data-live` region of a page from one response, so that they always agree.

const MILLISECONDS = 2000;

// Each element as the gateway sent it, before scripts or the user changed it.
const served = new WeakMap();
function markupOf(element) {
  if (!served.has(element)) served.set(element, element.outerHTML.replace(/name="once" value="\w+"/g, ""));
  return served.get(element);
}

const remember = (page) => page.querySelectorAll("[data-live] *").forEach(markupOf);
const startTagOf = (element) => markupOf(element).split(">", 1)[0];
const hasOwnText = (element) => [...element.childNodes].some((node) => node.nodeType === Node.TEXT_NODE && node.data.trim());

// Elements stay in place where they can, so that they keep the focus, the selection, what was typed
// and whether they are open. A row or a form is never reused for another, lest a click hit that.
function reused(old, fresh) {
  if (!old || fresh.matches("tr, li, form") || hasOwnText(old) || hasOwnText(fresh)) return fresh;
  served.set(old, markupOf(fresh));
  update(old, fresh);
  return old;
}

function update(region, fresh) {
  const unchanged = Map.groupBy(region.children, markupOf);
  const children = [...fresh.children];
  const twins = children.map((child) => unchanged.get(markupOf(child))?.shift());
  const changed = Map.groupBy([...unchanged.values()].flat(), startTagOf); // Those that found no twin.
  const likeliest = (child) => changed.get(startTagOf(child))?.shift();
  const wanted = children.map((child, position) => twins[position] ?? reused(likeliest(child), child));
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
  remember(page);
  for (const region of regions) update(region, page.getElementById(region.id) ?? region);
  afterChange();
}

export function keepLive(afterChange) {
  remember(document);
  const poll = async () => {
    const isStale = await refresh(afterChange).then(() => false, () => true);
    document.getElementById("stale").hidden = !isStale;
    setTimeout(poll, MILLISECONDS);
  };
  setTimeout(poll, MILLISECONDS);
}
