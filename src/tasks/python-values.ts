// Values as Python prints and reads them, and what templates do with them where its answer differs from JavaScript's.
// The harness passes lists through templates as Python source, and pandas writes them so into CSV cells.
import { isDeepStrictEqual } from "node:util";
import { shown } from "../data/columns.js";
import { MEBI } from "../data/text-file.js";
import { isRecord } from "../support/files.js";
import { pythonFloat, pythonSplit, pythonStrip, SPACES, titleCase } from "../support/python-text.js";

const ESCAPES: Record<string, string> = {
  "\n": "",
  "\\": "\\",
  "'": "'",
  '"': '"',
  a: "\x07",
  b: "\b",
  f: "\f",
  n: "\n",
  r: "\r",
  t: "\t",
  v: "\v",
};

/** Python's `str` of a value. */
export function pythonText(value: unknown): string {
  return typeof value === "string" ? value : pythonSource(value);
}

/** Python's `repr`. */
function pythonSource(value: unknown): string {
  if (value === null || value === undefined) return "None";
  if (typeof value === "boolean") return value ? "True" : "False";
  if (Array.isArray(value)) return `[${value.map(pythonSource).join(", ")}]`;
  if (isRecord(value)) {
    const entries = Object.entries(value).map(([key, inner]) => `${pythonSource(key)}: ${pythonSource(inner)}`);
    return `{${entries.join(", ")}}`;
  }
  if (typeof value === "number" && !Number.isInteger(value)) return pythonFloat(value);
  if (typeof value !== "string") return String(value);
  const quote = value.includes("'") && !value.includes('"') ? '"' : "'";
  const escaped = value.replace(/[\\'\p{C}\p{Z}]/gu, (character) => {
    if (character === " " || (character === "'" && quote === '"')) return character;
    const short = ["\\", "'", "n", "r", "t"].find((letter) => ESCAPES[letter] === character);
    const code = character.codePointAt(0) ?? 0;
    const [letter, digits] = code < 0x100 ? ["x", 2] : code < 0x10000 ? ["u", 4] : ["U", 8];
    return `\\${short ?? letter + code.toString(16).padStart(digits, "0")}`;
  });
  return quote + escaped + quote;
}

function unescaped(body: string): string {
  return body.replace(
    /\\(x[\da-fA-F]{2}|u[\da-fA-F]{4}|U00(?:0[\da-fA-F]|10)[\da-fA-F]{4}|[0-7]{1,3}|.)/gs,
    (whole, code: string) => {
      if (/^[0-7]/.test(code)) return String.fromCodePoint(Number.parseInt(code, 8));
      return code.length > 1 ? String.fromCodePoint(Number.parseInt(code.slice(1), 16)) : (ESCAPES[code] ?? whole);
    },
  );
}

/** A flat list of strings and numbers in Python's syntax, or nothing if the text is not one. */
export function parsePythonList(text: string): (string | number)[] | undefined {
  const source = text.trim();
  if (!source.startsWith("[") || !source.endsWith("]")) return undefined;
  const inside = source.slice(1, -1).trim();
  const element = /\s*(?:'([^'\\\n]*(?:\\.[^'\\\n]*)*)'|"([^"\\\n]*(?:\\.[^"\\\n]*)*)"|(-?\d+(?:\.\d+)?))\s*(?:,|$)/sy;
  const list: (string | number)[] = [];
  while (element.lastIndex < inside.length) {
    const found = element.exec(inside);
    if (!found) return undefined;
    list.push(found[3] === undefined ? unescaped(found[1] ?? found[2]) : Number(found[3]));
  }
  return list;
}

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
