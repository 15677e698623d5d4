// How numbers and names read. A quantity keeps its full value for CSV beside the rounded text for people.

import { languageName } from "../data/languages.js";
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

/** Each unit's size, in seconds, bytes or operations, ascending. */
const LADDERS = {
  time: { ms: 1e-3, s: 1, min: 60, hours: 3600, days: 86_400 },
  memory: { KB: 2 ** 10, MB: 2 ** 20, GB: 2 ** 30, TB: 2 ** 40 },
  arithmetic: { MFLOP: 1e6, GFLOP: 1e9, TFLOP: 1e12, PFLOP: 1e15, EFLOP: 1e18, ZFLOP: 1e21 },
};

/** One unit for values that stand side by side: the largest that the greatest of them fills. */
export function unitFor(ladder: keyof typeof LADDERS, values: (number | undefined)[]): Unit & { name: string } {
  const [steps, greatest] = [Object.entries(LADDERS[ladder]), Math.max(...values.map((value) => value ?? 0))];
  const [name, size] = steps.findLast(([, own]) => own <= greatest) ?? steps[0];
  return { name, ...unitOf(1 / size, { minimumSignificantDigits: 3, maximumSignificantDigits: 3 }) };
}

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

/** Its name in English, unless another of `all` has that too. */
export function languageTitle(language: string, all: readonly string[]): string {
  const name = languageName(language);
  return all.filter((own) => languageName(own) === name).length > 1 ? language : name;
}

/** A token's text, with its white space in sight. */
export function visibleToken(text: string): string {
  return text.replaceAll(" ", "␣").replaceAll("\n", "\\n").replaceAll("\t", "\\t");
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
