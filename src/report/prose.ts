// The few kinds of text that stand between figures.
import { html, type Markup } from "./markup.js";

export function paragraph(text: string): Markup {
  return html`<p>${text}</p>`;
}

export function subheading(text: string): Markup {
  return html`<h3>${text}</h3>`;
}

export function caution(text: string): Markup {
  return html`<p class="caution">${text}</p>`;
}

export function bulletList(kind: "findings" | "caution", items: readonly (string | Markup)[]): Markup {
  return html`<ul class="${kind}">${items.map((item) => html`<li>${item}</li>`)}</ul>`;
}

/** Says what is missing and what to add to the `study` command to get it. */
export function notMeasured(what: string, option: string): Markup {
  return html`<p class="absent">${what} Run the study with <code>${option}</code> to measure this.</p>`;
}

/** With a button that copies it. */
export function listing(title: string, code: string): Markup {
  // Lines wrap between words, and never at the hyphens of an option.
  const words = code
    .trimEnd()
    .split(/(\S+)/)
    .map((part, index) => (index % 2 === 1 ? html`<span class="word">${part}</span>` : part));
  return html`<div class="listing"><h4>${title}</h4><button type="button" class="copy" hidden>Copy</button><pre tabindex="0"><code>${words}</code></pre></div>`;
}
