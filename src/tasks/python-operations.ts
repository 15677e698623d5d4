// What templates do with values, where Python's answer differs from JavaScript's.

import { isDeepStrictEqual } from "node:util";
import { shown } from "../data/columns.js";
import { MEBI } from "../data/text-file.js";
import { isRecord } from "../support/files.js";
import { pythonSplit, pythonStrip, SPACES, titleCase } from "../support/python-text.js";
import { pythonText } from "./python-literal.js";

export type PythonFunction = (...args: unknown[]) => unknown;

const MAX_BUILT_CHARACTERS = 4 * MEBI;

function textOf(value: unknown): string {
  if (typeof value !== "string") throw new Error(`${shown(value)} is not text`);
  return value;
}

function listOf(value: unknown): unknown[] {
  if (isRecord(value)) return Object.keys(value);
  return Array.isArray(value) ? value : [...textOf(value)];
}

function strip(ends: "both" | "start" | "end"): PythonFunction {
  return (text, characters) => pythonStrip(textOf(text), textOf(characters ?? SPACES), ends);
}

function split(text: unknown, separator: unknown = null, most: unknown = -1): string[] {
  const count = Number(most);
  if (separator === null) return pythonSplit(textOf(text), count);
  if (separator === "") throw new Error("the separator is empty");
  const parts = textOf(text).split(textOf(separator));
  return count < 0 || parts.length <= count
    ? parts
    : [...parts.slice(0, count), parts.slice(count).join(textOf(separator))];
}

function join(parts: string[], separator: string): string {
  if (parts.length * separator.length > MAX_BUILT_CHARACTERS) {
    throw new Error(`it builds more than ${MAX_BUILT_CHARACTERS} characters, the limit`);
  }
  return parts.join(separator);
}

function replace(text: unknown, old: unknown, replacement: unknown, count: unknown = -1): string {
  const parts = old === "" ? ["", ...textOf(text), ""] : textOf(text).split(textOf(old));
  const replaced = Number(count) < 0 ? parts.length : Number(count) + 1;
  return [join(parts.slice(0, replaced), textOf(replacement)), ...parts.slice(replaced)].join(textOf(old));
}

function capitalize(text: unknown): string {
  const [first = "", ...rest] = textOf(text);
  return titleCase(first) + rest.join("").toLowerCase();
}

function isEqual(left: unknown, right: unknown): boolean {
  const plain = (value: unknown): unknown => (typeof value === "boolean" ? Number(value) : value);
  return isDeepStrictEqual(plain(left), plain(right));
}

function index(within: unknown, wanted: unknown): number {
  const at = Array.isArray(within)
    ? within.findIndex((item) => isEqual(item, wanted))
    : textOf(within).indexOf(textOf(wanted));
  if (at < 0) throw new Error(`${shown(wanted)} is not in ${shown(within)}`);
  return Array.isArray(within) ? at : [...textOf(within).slice(0, at)].length;
}

function add(left: unknown, right: unknown): unknown {
  if (typeof left === "number" && typeof right === "number") return left + right;
  return Array.isArray(left) && Array.isArray(right) ? [...left, ...right] : textOf(left) + textOf(right);
}

export const PYTHON_METHODS = new Map<string, PythonFunction>([
  ["strip", strip("both")],
  ["lstrip", strip("start")],
  ["rstrip", strip("end")],
  ["split", split],
  ["join", (separator, parts) => join(listOf(parts).map(textOf), textOf(separator))],
  ["replace", replace],
  ["capitalize", capitalize],
  ["index", index],
]);

export const PYTHON_FILTERS = new Map<string, PythonFunction>([
  ["trim", (text, characters) => strip("both")(pythonText(text), characters)],
  ["join", (parts, separator = "") => join(listOf(parts).map(pythonText), textOf(separator))],
  ["list", listOf],
  ["length", (value) => listOf(value).length],
  ["replace", replace],
  ["capitalize", capitalize],
  ["string", pythonText],
]);

export const PYTHON_OPERATORS = new Map<string, PythonFunction>([
  ["==", isEqual],
  ["!=", (left, right) => !isEqual(left, right)],
  ["~", (left, right) => pythonText(left) + pythonText(right)],
  ["+", add],
]);

/** Those that turn any value into text. */
export const PRINTING_FUNCTIONS = [
  PYTHON_OPERATORS.get("~"),
  ...["string", "trim", "join"].map((name) => PYTHON_FILTERS.get(name)),
];
