// Figures as they appear inside sentences.
import type { Estimate } from "../../stats/estimate.js";
import { formatRanges } from "../../support/lists.js";
import type { Outcome } from "../results.js";

const LIST_FORMAT = new Intl.ListFormat("en-GB");

/** Three significant digits, without trailing zeros. */
export function figure(value: number): string {
  return String(Number(value.toPrecision(3)));
}

/** In hundredths, to one decimal, or to two significant digits where that is finer. */
function hundredths(share: number): string {
  const scaled = 100 * share;
  return String(Number(Math.abs(scaled) >= 1 ? scaled.toFixed(1) : scaled.toPrecision(2)));
}

export function percent(share: number): string {
  return `${hundredths(share)}%`;
}

/** `+1.2 points (95% interval -0.4 to +2.8)` */
export function estimateText(
  { value, low, high }: Estimate,
  unit: "" | "%" | " points" | " bits per byte" = "",
): string {
  const write = unit === "%" || unit === " points" ? hundredths : figure;
  const signed = (number: number): string => (number > 0 ? "+" : "") + write(number);
  return `${signed(value)}${unit} (95% interval ${signed(low)} to ${signed(high)})`;
}

export function changeText(outcome: Outcome, change: Estimate): string {
  return estimateText(change, outcome.kind === "loss" ? " bits per byte" : " points");
}

export function scoreText(outcome: Outcome, value: number): string {
  return outcome.kind === "loss" ? `${figure(value)} bits per byte` : percent(value);
}

/** The outcome's name in the middle of a sentence. */
export function nameOf(outcome: Outcome): string {
  return outcome.kind === "loss" ? `${outcome.id.slice("loss:".length)} loss` : outcome.id;
}

export function listText(parts: readonly (string | number)[]): string {
  return LIST_FORMAT.format(parts.map(String));
}

export function namesOf(items: readonly { outcome: Outcome }[]): string {
  return listText(items.map(({ outcome }) => nameOf(outcome)));
}

export function layersText(layers: readonly number[]): string {
  return `${layers.length === 1 ? "layer" : "layers"} ${formatRanges(layers)}`;
}
