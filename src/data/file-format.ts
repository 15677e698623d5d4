import { basename, extname } from "node:path";
import { InputError } from "../support/errors.js";

import { streamBytes } from "./text-file.js";

type FileFormat = "parquet" | "arrow" | "json" | "delimited" | "text";

const FORMAT_OF_EXTENSION = new Map<string, FileFormat>([
  [".parquet", "parquet"],
  [".arrow", "arrow"],
  [".json", "json"],
  [".jsonl", "json"],
  [".ndjson", "json"],
  [".csv", "delimited"],
  [".tsv", "delimited"],
  [".tab", "delimited"],
]);

const MARKUP = /^<(\?xml|!doctype|html|tmx|xliff|mediawiki|mteval|(?:src|ref|tst)set|seg)[\s>]/i;

function withoutCompression(path: string): string {
  return basename(path).replace(/\.(gz|zstd?)$/i, "");
}

/** `a/test.jsonl.gz` gives `test`. */
export function stemOf(path: string): string {
  return basename(withoutCompression(path), extname(withoutCompression(path)));
}

/** `a/test.JSONL.gz` gives `.jsonl`. */
export function extensionOf(path: string): string {
  return extname(withoutCompression(path)).toLowerCase();
}

export function isNamedAsTable(path: string): boolean {
  return FORMAT_OF_EXTENSION.has(extensionOf(path));
}

/** Looks inside too, because a table read as plain text would give its markup as sentences. */
export async function formatOf(path: string): Promise<FileFormat> {
  const head = await openingOf(path);
  if (head.startsWith("PAR1\x15")) return "parquet";
  const markup = MARKUP.exec(head)?.[1].toLowerCase();
  if (markup) {
    const kind = /<tmx\b/i.test(head) ? "TMX" : markup.endsWith("set") ? "an SGML test set" : "XML or HTML";
    throw new InputError(
      `${path} is ${kind}, whose markup would be read as language. Save its text alone, one sentence or document a line.`,
    );
  }
  const named = FORMAT_OF_EXTENSION.get(extensionOf(path));
  if (named) return named;
  if (/^(\[\s*)?\{\s*"[^"\n]*"\s*:/.test(head)) return "json";
  const firstLines = head.split(/[\r\n]+/, 5).map((line) => line.split("\t"));
  const isHeader = (cells: string[]): boolean => cells.length > 1 && cells.some((cell) => /^"?text"?$/i.test(cell));
  return firstLines.some(isHeader) ? "delimited" : "text";
}

/** A file's start, after any byte order mark and white space. Dropping zero bytes reads ASCII from UTF-16 as well. */
export async function openingOf(path: string): Promise<string> {
  for await (const chunk of streamBytes(path)) {
    return chunk
      .toString("latin1")
      .replaceAll("\0", "")
      .replace(/^(\xef\xbb\xbf|\xff\xfe|\xfe\xff)?\s*/, "");
  }
  return "";
}
