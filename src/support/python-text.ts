// Text as Python treats it, where that differs from JavaScript. Prompts and metrics must equal those made there.

/** `str.isspace`: unlike JavaScript's `trim`, it has U+001C to U+001F and U+0085, and lacks U+FEFF. */
export const SPACES = [
  ..."\t\n\v\f\r\x1c\x1d\x1e\x1f \x85\xa0\u1680\u2028\u2029\u202f\u205f\u3000",
  ..."\u2000\u2001\u2002\u2003\u2004\u2005\u2006\u2007\u2008\u2009\u200a",
].join("");

export const SOME_SPACE = new RegExp(`[${SPACES}]+`);

/** `string.punctuation` */
export const ASCII_PUNCTUATION = "!\"#$%&'()*+,-./:;<=>?@[\\]^_`{|}~";

export function pythonStrip(text: string, characters = SPACES, ends: "both" | "start" | "end" = "both"): string {
  const dropped = new Set(characters);
  const points = [...text];
  const isKept = (point: string): boolean => !dropped.has(point);
  if (!points.some(isKept)) return "";
  const start = ends === "end" ? 0 : points.findIndex(isKept);
  return points.slice(start, ends === "start" ? undefined : points.findLastIndex(isKept) + 1).join("");
}

/** `str.split` without a separator. After `most` splits, the rest stays whole. */
export function pythonSplit(text: string, most = -1): string[] {
  const words = [...text.matchAll(new RegExp(`[^${SPACES}]+`, "g"))];
  if (most < 0 || words.length <= most) return words.map(([word]) => word);
  return [...words.slice(0, most).map(([word]) => word), text.slice(words[most].index)];
}

/** `repr` of a float: `1.0`, `1e-05`, `1e+16`. */
export function pythonFloat(value: number): string {
  if (!Number.isFinite(value)) return String(value).toLowerCase().replace("inity", "");
  const size = Math.abs(value);
  if (size >= 1e16 || (size > 0 && size < 1e-4)) return value.toExponential().replace(/([-+])(\d)$/, "$10$2");
  return Number.isInteger(value) ? `${value}.0` : String(value);
}

/** The first letter of `str.capitalize`, which is in title case: Georgian has none, and a digraph raises one half. */
export function titleCase(letter: string): string {
  if (!/\p{Changes_When_Titlecased}/u.test(letter)) return letter;
  const digraph = [..."ǅǈǋǲ"].find((own) => own.toLowerCase() === letter.toLowerCase());
  const [first, ...rest] = letter.toUpperCase();
  return digraph ?? first + rest.join("").toLowerCase();
}

const WORD = "\\p{L}\\p{N}_";
const CLASSES: Record<string, string> = { d: "\\p{Nd}", w: WORD, s: SPACES };
const EDGE = `(?:(?<=[${WORD}])(?![${WORD}])|(?<![${WORD}])(?=[${WORD}]))`;
const ANCHORS: Record<string, string> = { A: "^", Z: "$", b: EDGE, B: `(?!${EDGE})` };
const PATTERN_PART = /\\.|\[\^?\]?(?:\\.|[^\]\\])*\]|\(\?P<|\(\?P=\w+\)|\{\d*,?\d*\}|./gsu;

function literal(character: string): string {
  return `\\u{${character.codePointAt(0)?.toString(16)}}`;
}

function inClass(part: string): string {
  if (part[0] !== "\\") return /[[\]]/.test(part) ? literal(part) : part;
  if (/^\\[DWS]$/.test(part)) throw new Error(`${part} inside [] is not supported`);
  return CLASSES[part[1]] ?? (/^\\[a-zA-Z\d]/.test(part) ? part : literal(part.slice(1)));
}

/** A global expression that matches as Python's `re` would, whose classes know all scripts. It throws on the rest. */
export function pythonPattern(pattern: string): RegExp {
  const [opening = "", flags = ""] = /^\(\?([imsu]+)\)/.exec(pattern) ?? [];
  const plain: Record<string, string> = {
    ".": flags.includes("s") ? "[^]" : "[^\\n]",
    "^": flags.includes("m") ? "(?<![^\\n])" : "^",
    $: flags.includes("m") ? "(?![^\\n])" : "(?=\\n?$)",
    "(?P<": "(?<",
  };
  const source = pattern.slice(opening.length).replace(PATTERN_PART, (part) => {
    if (part.startsWith("(?P=")) return `\\k<${part.slice(4, -1)}>`;
    if (/^\[./s.test(part)) return `[${part.slice(1, -1).replace(/\\.|./gsu, inClass)}]`;
    if (/^\{[\d,]+\}$/.test(part)) return part.replace("{,", "{0,");
    if (/^[{}\]]+$/.test(part)) return [...part].map(literal).join("");
    if (part[0] !== "\\") return plain[part] ?? part;
    const members = CLASSES[part[1]?.toLowerCase()];
    return ANCHORS[part[1]] ?? (members ? `[${/[DWS]/.test(part) ? "^" : ""}${members}]` : inClass(part));
  });
  return new RegExp(source, flags.includes("i") ? "giu" : "gu");
}
