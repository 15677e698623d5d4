import { basename, extname } from "node:path";

import { streamBytes } from "./text-file.js";

type FileFormat = "parquet" | "json" | "delimited" | "text";

const FORMAT_OF_EXTENSION = new Map<string, FileFormat>([
  [".parquet", "parquet"],
  [".json", "json"],
  [".jsonl", "json"],
  [".ndjson", "json"],
  [".csv", "delimited"],
  [".tsv", "delimited"],
  [".tab", "delimited"],
]);

function withoutGzip(path: string): string {
  return basename(path).replace(/\.gz$/i, "");
}

/** `a/test.jsonl.gz` gives `test`. */
export function stemOf(path: string): string {
  return basename(withoutGzip(path), extname(withoutGzip(path)));
}

/** `a/test.JSONL.gz` gives `.jsonl`. */
export function extensionOf(path: string): string {
  return extname(withoutGzip(path)).toLowerCase();
}

export function isNamedAsTable(path: string): boolean {
  return FORMAT_OF_EXTENSION.has(extensionOf(path));
}

/** Looks inside too, because a table read as plain text would give its markup as sentences. */
export async function formatOf(path: string): Promise<FileFormat> {
  const head = await headOf(path);
  if (head.startsWith("PAR1\x15")) return "parquet";
  const named = FORMAT_OF_EXTENSION.get(extensionOf(path));
  if (named) return named;
  if (/^(\[\s*)?\{\s*"[^"\n]*"\s*:/.test(head)) return "json";
  const firstLines = head.split(/[\r\n]+/, 5).map((line) => line.split("\t"));
  const isHeader = (cells: string[]): boolean => cells.length > 1 && cells.some((cell) => /^"?text"?$/i.test(cell));
  return firstLines.some(isHeader) ? "delimited" : "text";
}

/** A file's start, after any byte order mark and white space. Dropping zero bytes reads ASCII from UTF-16 as well. */
export async function headOf(path: string): Promise<string> {
  for await (const chunk of streamBytes(path)) {
    return chunk
      .toString("latin1")
      .replaceAll("\0", "")
      .replace(/^(\xef\xbb\xbf|\xff\xfe|\xfe\xff)?\s*/, "");
  }
  return "";
}
