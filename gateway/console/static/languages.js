// Highlighting for the files of a policy.
import { HighlightStyle, StreamLanguage, simpleMode, syntaxHighlighting, tags, yaml } from "./vendor/codemirror.js";

const cedar = simpleMode({
  start: [
    { regex: /\/\/.*/, token: "comment" },
    { regex: /"(?:[^"\\]|\\.)*"?/, token: "string" },
    { regex: /@\w+/, token: "meta" },
    { regex: /(?:permit|forbid|when|unless|if|then|else|in|is|has|like)\b/, token: "keyword" },
    { regex: /(?:principal|action|resource|context|true|false)\b/, token: "atom" },
    { regex: /\d+/, token: "number" },
    { regex: /\w+(?:::\w+)*::/, token: "typeName" },
    { regex: /\.?\w+/, token: null }, // An attribute that is spelled like a keyword is none.
    { regex: /[({[]/, indent: true },
    { regex: /[)}\]]/, dedent: true },
  ],
  languageData: { name: "cedar", commentTokens: { line: "//" }, indentOnInput: /^\s*[)}\]]$/ },
});

const languages = { cedar: StreamLanguage.define(cedar), yaml: StreamLanguage.define(yaml) };

// JSON is YAML too.
export const languageOf = (path) => (/\.(ya?ml|json)$/i.test(path.trim()) ? languages.yaml : languages.cedar);

export const highlighting = syntaxHighlighting(
  HighlightStyle.define([
    { tag: tags.comment, color: "var(--muted)", fontStyle: "italic" },
    { tag: tags.string, color: "var(--good)" },
    { tag: tags.keyword, color: "var(--keyword)", fontWeight: "600" },
    { tag: [tags.atom, tags.number], color: "var(--info)" },
    { tag: [tags.meta, tags.typeName], color: "var(--warn)" },
  ]),
);
