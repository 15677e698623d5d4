// The harness passes lists through templates as Python source, and pandas writes them so into CSV cells.

import { isRecord } from "../support/files.js";
import { pythonFloat } from "../support/python-text.js";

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
