// Puts a CodeMirror editor in place of each file's text box, and checks the files while they change.
// The text box stays in the form, hidden, and always holds the editor's text.
import { highlighting, languageOf } from "./languages.js";
import { bodyOf, post } from "./submit.js";
import * as cm from "./vendor/codemirror.js";

const CHECK_AFTER_MILLISECONDS = 700;
const MAX_LISTED = 200;

const views = new WeakMap(); // By text box.
let previous = new Map(); // By path, the editors of the form that was sent last.
const watched = new WeakSet(); // The forms that have their listeners.

const theme = cm.EditorView.theme({
  "&": { fontSize: ".87rem", maxHeight: "70vh" },
  "&.cm-focused": { outline: "none" },
  ".cm-scroller": { fontFamily: "var(--mono)", lineHeight: "1.6" },
  ".cm-content": { caretColor: "var(--text)", minHeight: "6lh" },
  ".cm-gutters, .cm-panels": { background: "var(--card)", borderColor: "var(--line)", color: "var(--muted)" },
  ".cm-textfield, .cm-button": { background: "var(--card)", borderColor: "var(--edge)", color: "var(--text)" },
  ".cm-searchMatch, &.cm-focused .cm-matchingBracket": { backgroundColor: "var(--selection)" },
  ".finding": { font: ".85rem/1.4 system-ui, sans-serif", padding: ".2rem .5rem", whiteSpace: "normal" },
  ".error": { background: "var(--bad-fill)" },
  ".warning": { background: "var(--warn-fill)" },
  ".finding.error": { color: "var(--bad)" },
  ".finding.warning": { color: "var(--warn)" },
});

class Message extends cm.WidgetType {
  constructor(finding) {
    super();
    this.finding = finding;
  }

  toDOM() {
    const { severity, message } = this.finding;
    return Object.assign(document.createElement("div"), { className: `finding ${severity}`, textContent: message });
  }
}

const lineAt = (doc, number) => doc.line(Math.min(Math.max(number, 1), doc.lines));

// Each finding colours its line, and stands below it. One about the whole file stands at the top.
function decorationsFor(doc, findings) {
  const ranges = findings.flatMap((finding) => {
    const { from, to } = lineAt(doc, finding.line);
    const message = cm.Decoration.widget({ widget: new Message(finding), block: true, side: finding.line ? 1 : -1 });
    if (!finding.line) return [message.range(0)];
    return [cm.Decoration.line({ class: finding.severity }).range(from), message.range(to)];
  });
  return cm.Decoration.set(ranges, true);
}

const setFindings = cm.StateEffect.define();
const findingsField = cm.StateField.define({
  create: () => cm.Decoration.none,
  update(decorations, transaction) {
    const effect = transaction.effects.find((one) => one.is(setFindings));
    return effect ? decorationsFor(transaction.newDoc, effect.value) : decorations.map(transaction.changes);
  },
  provide: (field) => cm.EditorView.decorations.from(field),
});

// Left to itself, Chromium would give the new text the old one's colour as an inline style, which
// the Content-Security-Policy forbids.
const typingOverSelection = cm.EditorView.domEventHandlers({
  beforeinput({ inputType, data }, view) {
    if (inputType !== "insertText" || !data || view.state.selection.main.empty) return false;
    view.dispatch(view.state.replaceSelection(data), { scrollIntoView: true, userEvent: "input.type" });
    return true;
  },
});

const hostOf = (view) => view.root.host;
const boxOf = (view) => hostOf(view).previousElementSibling;
const nameOf = (box) => box.closest(".file").querySelector("[name=path]");

const byName = new cm.Compartment();
const forName = (path) => [
  languageOf(path),
  cm.EditorView.contentAttributes.of({ "aria-label": `Text of ${path || "the new file"}` }),
];

function createView(box) {
  return new cm.EditorView({
    // In a shadow root CodeMirror needs no <style> element, which the Content-Security-Policy forbids.
    parent: document.createElement("div").attachShadow({ mode: "open" }),
    doc: box.value,
    extensions: [
      byName.of(forName(nameOf(box).value)),
      cm.lineNumbers(),
      cm.history(),
      cm.bracketMatching(),
      cm.indentOnInput(),
      cm.highlightSpecialChars(),
      cm.EditorView.lineWrapping,
      // Tab is left to the browser, so that the keyboard can leave the editor.
      cm.keymap.of([
        { key: "Mod-Enter", run: (view) => (boxOf(view).form.requestSubmit(), true) },
        ...cm.defaultKeymap,
        ...cm.historyKeymap,
        ...cm.searchKeymap,
      ]),
      highlighting,
      theme,
      findingsField,
      typingOverSelection,
      cm.EditorView.updateListener.of(({ docChanged, view }) => {
        if (!docChanged) return;
        boxOf(view).value = view.state.doc.toString();
        boxOf(view).dispatchEvent(new Event("input", { bubbles: true }));
      }),
    ],
  });
}

// A file that a preview has left as it was keeps its editor, and so its cursor and its undo history.
function attach(box) {
  const name = nameOf(box);
  const kept = previous.get(name.value);
  previous.delete(name.value);
  const isSame = kept && !hostOf(kept).isConnected && kept.state.doc.toString() === box.value;
  const view = isSame ? kept : createView(box);
  box.after(hostOf(view));
  if (isSame) view.scrollDOM.scrollTop = view.lineBlockAt(view.state.selection.main.head).top - view.scrollDOM.clientHeight / 2;
  name.addEventListener("input", () => view.dispatch({ effects: byName.reconfigure(forName(name.value)) }));
  box.hidden = true;
  box.ariaLabel = null;
  views.set(box, view);
}

function viewsByPath(form) {
  return [...form.querySelectorAll("textarea[name=text]")].map((box) => [nameOf(box).value.trim(), views.get(box)]);
}

const findingIn = (item) => ({ ...item.dataset, line: Number(item.dataset.line), message: item.querySelector("span").textContent });

// The list beside Apply is the source, whether the page came with it or a check has replaced it.
function markLines(form) {
  const byFile = Map.groupBy([...form.querySelector("#findings").children].map(findingIn), ({ file }) => file);
  for (const [path, view] of viewsByPath(form)) view.dispatch({ effects: setFindings.of(byFile.get(path) ?? []) });
}

function list(form, findings) {
  const errors = findings.filter(({ severity }) => severity === "error");
  const warnings = findings.filter(({ severity }) => severity !== "error");
  const items = [...errors, ...warnings].slice(0, MAX_LISTED).map(({ file, line, message, severity }) => {
    const item = form.querySelector("#finding").content.firstElementChild.cloneNode(true);
    Object.assign(item.dataset, { file, line, severity });
    item.className = `notice ${severity === "error" ? "bad" : "warn"}`;
    item.firstElementChild.textContent = line ? `${file}:${line}` : file;
    item.querySelector("span").textContent = message;
    return item;
  });
  const count = ({ length }, noun) => `${length} ${noun}${length === 1 ? "" : "s"}`;
  form.querySelector("#findings").replaceChildren(...items);
  form.elements.count.value = `${count(errors, "error")}, ${count(warnings, "warning")}`;
  markLines(form);
}

async function check(form, signal) {
  const body = bodyOf(form);
  body.delete("once"); // It changes nothing, so it may run any number of times.
  try {
    const response = await post("/policy/edit/findings", body, signal);
    list(form, (await response.json()).findings);
  } catch {
    if (signal.aborted) return;
    list(form, []);
    form.elements.count.value = "Not checked; preview to see why";
  }
}

function goTo(form, { file, line }) {
  const [, view] = viewsByPath(form).find(([path]) => path === file) ?? [];
  if (!view) return;
  const { from, to } = lineAt(view.state.doc, line);
  view.focus();
  view.dispatch({ selection: { anchor: from, head: to }, effects: cm.EditorView.scrollIntoView(from, { y: "center" }) });
}

function watch(form) {
  let timer, running;
  const checkSoon = () => {
    clearTimeout(timer);
    running?.abort();
    running = new AbortController();
    timer = setTimeout(check, CHECK_AFTER_MILLISECONDS, form, running.signal);
  };
  form.addEventListener("input", ({ target }) => {
    if (!target.matches("form, [name=path], [name=text]")) return;
    form.querySelector("#preview")?.classList.add("outdated");
    checkSoon();
  });
  form.addEventListener("submit", () => {
    clearTimeout(timer);
    previous = new Map(viewsByPath(form));
  });
  form.addEventListener("click", ({ target }) => {
    if (target.matches("#findings button")) goTo(form, findingIn(target.parentElement));
  });
  if (form.elements.count.value) markLines(form);
  else if (!form.ariaBusy) checkSoon();
}

export function attachEditors(form) {
  for (const box of form.querySelectorAll("textarea[name=text]")) {
    if (!views.has(box)) attach(box);
  }
  if (!watched.has(form)) watch(form);
  watched.add(form);
}
