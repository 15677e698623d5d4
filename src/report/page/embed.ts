import { Markup } from "../markup.js";

/** Data for the page's script. With `<` escaped, no text in it can close the element. */
export function embedJson(value: unknown): Markup {
  return new Markup(`<script type="application/json">${JSON.stringify(value).replaceAll("<", "\\u003c")}</script>`);
}
