// How series look, and their legends. These are drawn as SVG, because Plot's own would be lost from a saved figure.

import { range, sum } from "../support/lists.js";
import { html, type LegendEntry, type Markup, oneLine, type SeriesStyle } from "./sections.js";

export const INK = "#1d2228";
export const GREY = "#6b727a";
/** The hub's blue, as faint as its shading. */
export const HUB_SHADE = "#e0eef6";
export const ALERT = "#b3261e";

export const STYLES = {
  base: { label: "Base model", colour: GREY, dashes: "6 3" },
  cpt: { label: "Checkpoint", colour: INK, symbol: "circle" },
  hub: { label: "Hub swap", colour: "#0072b2", symbol: "square" },
  random: { label: "Random swap", colour: "#d55e00", symbol: "triangle" },
  attention: { label: "Attention swap", colour: "#cc79a7", symbol: "diamond" },
  ffn: { label: "FFN swap", colour: "#009e73", symbol: "cross" },
  interface: { label: "Interface swap", colour: "#e69f00", symbol: "star" },
  chance: { label: "Chance", colour: GREY, dashes: "1 3" },
  majority: { label: "Majority class", colour: GREY, dashes: "9 3 1 3" },
} satisfies Record<string, SeriesStyle>;

const IN_TURN = [STYLES.cpt, STYLES.hub, STYLES.random, STYLES.ffn, STYLES.attention, STYLES.interface];

/** For series that users name. Past the sixth, colours come again with other symbols. */
export function numberedStyle(index: number, label: string): SeriesStyle {
  const round = Math.floor(index / IN_TURN.length);
  const [{ colour }, { symbol }] = [index, index + round].map((place) => IN_TURN[place % IN_TURN.length]);
  return { label, colour, symbol };
}

const ROW_HEIGHT = 19;
const KEY_WIDTH = 26;
const RAMP_STEPS = 24;
const RAMP_STEP_WIDTH = 4;

const SYMBOL_PATHS: Record<NonNullable<SeriesStyle["symbol"]>, string> = {
  circle: "M-3.3,0a3.3,3.3 0 1 0 6.6,0a3.3,3.3 0 1 0 -6.6,0",
  square: "M-3,-3h6v6h-6z",
  triangle: "M0,-5L4.3,2.5H-4.3z",
  diamond: "M0,-5.4L3.1,0L0,5.4L-3.1,0z",
  cross: "M-3.9,-1.3h2.6v-2.6h2.6v2.6h2.6v2.6h-2.6v2.6h-2.6v-2.6h-2.6z",
  star: "M0,-5.5L1.2,-1.7H5.2L2,0.6L3.2,4.4L0,2.1L-3.2,4.4L-2,0.6L-5.2,-1.7H-1.2z",
};

/** An estimate for 12px Helvetica: there is no browser here to measure with. */
export function textWidth(text: string): number {
  return sum([...text].map(characterWidth));
}

function characterWidth(character: string): number {
  if (character > "\u2e7f") return 12;
  if (/[ijl’|]/.test(character)) return 2.7;
  if (/[ ftrI.,:;()/·-]/.test(character)) return 3.6;
  if (/[mwMW%]/.test(character)) return 10;
  return /\p{Lu}/u.test(character) ? 8.4 : 6.6;
}

/** Set to its estimated width or the `room` there is, so that a wider font than Helvetica cannot run into the next one. */
export function fittedText(text: string, x: number, room = Infinity): Markup {
  return html`<text x="${Math.round(x)}" y="4" textLength="${Math.min(room, Math.ceil(textWidth(text)))}" lengthAdjust="spacingAndGlyphs">${text}</text>`;
}

/** Room for labels that are not fitted. DejaVu Sans, the usual stand-in, is about a sixth wider. */
export function labelMargin(labels: string[]): number {
  return Math.ceil(1.17 * Math.max(0, ...labels.map(textWidth))) + 10;
}

export function shorten(text: string, length: number): string {
  const characters = [...oneLine(text)];
  return characters.length > length ? `${characters.slice(0, length - 1).join("")}…` : characters.join("");
}

export function drawLegend(entries: LegendEntry[], width: number): { markup: Markup; height: number } {
  let [x, y] = [0, ROW_HEIGHT / 2];
  const drawn = entries.map((entry) => {
    const { markup, width: needed } = drawEntry(entry, width);
    if (x > 0 && x + needed > width) [x, y] = [0, y + ROW_HEIGHT];
    const placed = html`<g transform="translate(${Math.round(x)},${y})">${markup}</g>`;
    x += needed + 12;
    return placed;
  });
  const height = entries.length === 0 ? 0 : y + ROW_HEIGHT / 2 + 4;
  return { markup: html`<g aria-label="legend">${drawn}</g>`, height };
}

function drawEntry(entry: LegendEntry, room: number): { markup: Markup; width: number } {
  const label = shorten(entry.label, 44);
  if ("colourAt" in entry) {
    const start = Math.round(textWidth(`${label} ${entry.from}`)) + 12;
    const end = start + RAMP_STEPS * RAMP_STEP_WIDTH + 5;
    const ramp = range(RAMP_STEPS).map((step) => {
      const fill = entry.colourAt(step / (RAMP_STEPS - 1));
      return html`<path d="M${start + step * RAMP_STEP_WIDTH},-5h${RAMP_STEP_WIDTH + 1}v10h${-RAMP_STEP_WIDTH - 1}z" fill="${fill}"/>`;
    });
    return {
      markup: html`${fittedText(label, 0)}${fittedText(entry.from, start - 4 - textWidth(entry.from))}${ramp}${fittedText(entry.to, end)}`,
      width: end + textWidth(entry.to),
    };
  }
  const key = "fill" in entry ? html`<path d="M2,-6h18v12h-18z" fill="${entry.fill}"/>` : drawLineKey(entry);
  return { markup: html`${key}${fittedText(label, KEY_WIDTH, room - KEY_WIDTH)}`, width: KEY_WIDTH + textWidth(label) };
}

function drawLineKey({ colour, dashes, symbol, markOnly }: SeriesStyle): Markup {
  const mark = symbol && html`<path transform="translate(11,0)" d="${SYMBOL_PATHS[symbol]}" fill="${colour}"/>`;
  if (markOnly) return html`${mark}`;
  return html`<path d="M0,0h22" stroke="${colour}" stroke-width="1.5" stroke-dasharray="${dashes ?? "none"}"/>${mark}`;
}

/** GPT-2 has a `c_proj` in both components, so a matrix's name alone won't do. */
export function matrixRow({ component, matrix }: { component: string; matrix: string }): string {
  return `${component === "ffn" ? "FFN" : "attn"} ${shorten(matrix, 20)}`;
}
