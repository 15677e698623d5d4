import { createHash } from "node:crypto";
import { readFile } from "node:fs/promises";
import { type ExhibitFiles, figureMarkup, tableMarkup } from "./exhibit-markup.js";
import type { Section, SectionItem } from "./exhibits.js";
import { withFileNames } from "./exhibits.js";
import { html, Markup } from "./markup.js";
import { PAGE_SCRIPT } from "./script.js";

export interface Masthead {
  /** What kind of report this is. */
  kicker: string;
  name: string;
  facts: Record<string, string>;
  /** The release that made the results. */
  version: string;
}

const STYLE_SHEETS = ["page", "exhibits", "items", "media"].map(
  (name) => new URL(`../../assets/report/${name}.css`, import.meta.url),
);

/** Browsers hash the text after turning CRLF into LF. */
function allowed(source: string): string {
  return `'sha256-${createHash("sha256").update(source.replaceAll("\r\n", "\n")).digest("base64")}'`;
}

/** `page` is the whole report, and needs none of `files`. */
export async function renderPage(
  masthead: Masthead,
  allSections: Section[],
): Promise<{ page: string; files: ExhibitFiles }> {
  const style = (await Promise.all(STYLE_SHEETS.map((sheet) => readFile(sheet, "utf8")))).join("");
  const policy = `default-src 'none'; style-src ${allowed(style)}; script-src ${allowed(PAGE_SCRIPT)}; img-src data:; base-uri 'none'; form-action 'none'`;
  const sections = withFileNames(allSections).filter(({ content }) => content.length > 0);
  const counts = { figure: 0, table: 0 };
  const files: ExhibitFiles = new Map();
  const render = (item: SectionItem): Markup => {
    if (item instanceof Markup) return item;
    return item.kind === "figure"
      ? figureMarkup(item, ++counts.figure, files)
      : tableMarkup(item, ++counts.table, files);
  };
  const page = html`<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="${new Markup(policy)}">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>${masthead.name} · cptscope</title>
<link rel="icon" href="data:,">
<style>${new Markup(style)}</style>
</head>
<body>
${header(masthead)}
<nav aria-label="Sections"><div>${sections.map(({ id, title }) => html`<a href="#${id}">${title}</a>`)}</div></nav>
<main>
${sections.map(({ id, title, content }) => html`<section id="${id}"><h2>${title}</h2>\n${content.map(render)}</section>\n`)}
</main>
<footer>Made by cptscope ${masthead.version}. “The paper” is “Disentangling Continued Pre-Training” by Tran, Tran, O’Sullivan and Nguyen. Layers count from 0.</footer>
<script>${new Markup(PAGE_SCRIPT)}</script>
</body>
</html>
`.source;
  return { page, files };
}

function header({ kicker, name, facts }: Masthead): Markup {
  return html`<header>
<p class="kicker">${kicker}</p>
<h1>${name}</h1>
<dl>${Object.entries(facts).map(([term, value]) => html`<div><dt>${term}</dt><dd>${value}</dd></div>`)}</dl>
</header>`;
}
