// How numbers read. A quantity keeps its full value for CSV beside the rounded text for people.

import type { Outcome } from "../scoring/kind.js";
import { traitsOf } from "../scoring/outcomes.js";
import type { Estimate } from "../stats/intervals.js";

export interface Quantity {
  value: number;
  text: string;
  interval?: { low: number; high: number; text: string };
}

export interface Unit {
  scale: number;
  format(value: number): string;
}

function unitOf(scale: number, options: Intl.NumberFormatOptions): Unit {
  const formatter = new Intl.NumberFormat("en-US", { signDisplay: "negative", ...options });
  return { scale, format: (value) => formatter.format(value).replace("-", "−") };
}

function decimals(digits: number, signDisplay: "negative" | "exceptZero" = "negative"): Intl.NumberFormatOptions {
  return { minimumFractionDigits: digits, maximumFractionDigits: digits, signDisplay };
}

export const COUNT: Unit = unitOf(1, { maximumFractionDigits: 0 });
export const INDEX: Unit = { scale: 1, format: String };
export const EXPONENT: Unit = { scale: 1, format: (value) => value.toExponential(3) };
export const PERCENT: Unit = unitOf(100, decimals(1));
export const POINTS: Unit = unitOf(100, decimals(1, "exceptZero"));
export const DECIMAL: Unit = unitOf(1, decimals(3));
export const SIGNED: Unit = unitOf(1, decimals(4, "exceptZero"));
export const SIGNED_DECIMAL: Unit = unitOf(1, decimals(3, "exceptZero"));
export const WHOLE_PERCENT: Unit = { ...COUNT, scale: 100 };
export const MINUTES: Unit = unitOf(1 / 60, decimals(1));
export const GIGABYTES: Unit = unitOf(2 ** -30, decimals(2));

/** Three significant digits, for values of any size. */
export const SIGNIFICANT: Unit = {
  scale: 1,
  format(value) {
    const size = Math.abs(value);
    if (size === 0) return "0";
    const text = size < 1e-3 || size >= 999.5 ? value.toExponential(2) : value.toPrecision(3);
    return text.replaceAll("-", "−");
  },
};

const SIGNED_SIGNIFICANT: Unit = { scale: 1, format: (value) => (value > 0 ? "+" : "") + SIGNIFICANT.format(value) };

export function quantity(measured: number | Estimate, unit: Unit): Quantity;
export function quantity(measured: number | Estimate | null | undefined, unit: Unit): Quantity | null;
export function quantity(measured: number | Estimate | null | undefined, unit: Unit): Quantity | null {
  if (measured === null || measured === undefined) return null;
  const scaled = (value: number): number => Number((value * unit.scale).toPrecision(15));
  const value = scaled(typeof measured === "number" ? measured : measured.value);
  const text = unit.format(value);
  if (typeof measured === "number") return { value, text };
  const [low, high] = [scaled(measured.low), scaled(measured.high)];
  return { value, text, interval: { low, high, text: `[${unit.format(low)}, ${unit.format(high)}]` } };
}

export function show(measured: number | Estimate, unit: Unit): string {
  return textOf(quantity(measured, unit));
}

export function textOf({ text, interval }: Quantity): string {
  return interval ? `${text} ${interval.text}` : text;
}

export function counted(count: number, noun: string): string {
  return `${COUNT.format(count)} ${noun}${count === 1 ? "" : "s"}`;
}

interface OutcomeUnits {
  score: Unit;
  scoreLabel: string;
  change: Unit;
  changeLabel: string;
  /** What `n` counts. */
  item: string;
  harm: string;
}

export function unitsOf(outcome: Outcome): OutcomeUnits {
  const { unit, direction, item } = traitsOf(outcome);
  const harm = direction > 0 ? "lower is worse" : "higher is worse";
  if (unit === null) {
    return { score: PERCENT, change: POINTS, scoreLabel: "Accuracy (%)", changeLabel: "Change (points)", item, harm };
  }
  // A task's own metric may be of any size, and its name keeps its case.
  const own = outcome.metric
    ? { score: SIGNIFICANT, change: SIGNED_SIGNIFICANT, scoreLabel: unit }
    : { score: DECIMAL, change: SIGNED, scoreLabel: unit[0].toUpperCase() + unit.slice(1) };
  return { ...own, changeLabel: `Change (${unit})`, item, harm };
}
