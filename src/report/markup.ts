// Markup is made only by the `html` tag, which escapes whatever is not already markup. It serves SVG too.

export class Markup {
  constructor(readonly source: string) {}
}

type Content = Markup | string | number | null | undefined | false | readonly Content[];

export function html(literals: TemplateStringsArray, ...values: Content[]): Markup {
  return new Markup(literals.reduce((source, literal, index) => source + sourceOf(values[index - 1]) + literal));
}

function sourceOf(content: Content): string {
  if (content instanceof Markup) return content.source;
  if (content === null || content === undefined || content === false) return "";
  if (typeof content === "object") return content.map(sourceOf).join("");
  return printable(String(content)).replace(/[&<>"']/g, (character) => `&#${character.charCodeAt(0)};`);
}

/**
 * Spells out what would drive a terminal, break XML or reorder the text around it: control characters other than tab
 * and newline, lone surrogates, and bidirectional overrides.
 */
export function printable(text: string): string {
  return text.replace(
    /(?![\t\n])[\p{Cc}\p{Cs}\u202A-\u202E\u2066-\u2069\uFFFE\uFFFF]/gu,
    (character) => `\\u${character.charCodeAt(0).toString(16).padStart(4, "0")}`,
  );
}

export function oneLine(text: string): string {
  return printable(text).replace(/[\t\n\u2028\u2029]+/g, " ");
}

/** Data for the page's script. With `<` escaped, no text in it can close the element. */
export function embedJson(value: unknown): Markup {
  return new Markup(`<script type="application/json">${JSON.stringify(value).replaceAll("<", "\\u003c")}</script>`);
}
