// Okabe and Ito's colours. Every series also differs by symbol or dashes, so that none depends on colour alone.
import type { VariantKind } from "../study/measurements.js";

export interface SeriesStyle {
  label: string;
  colour: string;
  symbol?: "circle" | "square" | "triangle" | "diamond" | "cross" | "star";
  dashes?: string;
  /** Its legend shows the symbol without a line. */
  markOnly?: boolean;
}

export const INK = "#1d2228";
export const GREY = "#6b727a";
/** The hub's blue, as faint as its shading. */
export const HUB_SHADE = "#e0eef6";
export const ALERT = "#b3261e";

export const VARIANT_LABELS: Record<VariantKind | "base", string> = {
  base: "Base model",
  cpt: "Checkpoint",
  hub: "Hub swap",
  random: "Random swap",
  attention: "Attention swap",
  ffn: "FFN swap",
  "all-layers": "All layers",
  embeddings: "Embeddings",
  interface: "Interface swap",
  "attention-hub": "Attention in hub",
  "ffn-interface": "FFN in interface",
  "ffn-hub": "FFN in hub",
  window: "Window",
  boundary: "Boundary",
};

export function variantLabel(variant: string): string {
  return Object.entries(VARIANT_LABELS).find(([kind]) => kind === variant)?.[1] ?? variant;
}

export const STYLES = {
  base: { label: VARIANT_LABELS.base, colour: GREY, dashes: "6 3" },
  cpt: { label: VARIANT_LABELS.cpt, colour: INK, symbol: "circle" },
  hub: { label: VARIANT_LABELS.hub, colour: "#0072b2", symbol: "square" },
  random: { label: VARIANT_LABELS.random, colour: "#d55e00", symbol: "triangle" },
  attention: { label: VARIANT_LABELS.attention, colour: "#cc79a7", symbol: "diamond" },
  ffn: { label: VARIANT_LABELS.ffn, colour: "#009e73", symbol: "cross" },
  interface: { label: VARIANT_LABELS.interface, colour: "#e69f00", symbol: "star" },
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
