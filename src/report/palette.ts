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
