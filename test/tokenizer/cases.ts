// The folders that reference/tokenizer_ids.py describes, with the ids that transformers gave for them.
import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import { scratchFolder } from "../scratch.js";

export const FIXTURES = fileURLToPath(new URL("../fixtures/tokenizers", import.meta.url));

export function readCases(vocabularies = FIXTURES) {
  const lines = readFileSync(join(vocabularies, "cases.jsonl"), "utf8").trim().split("\n");
  const [texts, ...cases] = lines.map((line) => JSON.parse(line));
  return { texts, cases };
}

export function fixture(name, vocabularies = FIXTURES) {
  return readFileSync(join(vocabularies, name));
}

/** Each file is the name of a fixture, bytes, or a value to write as JSON. */
export function folderWith(files, vocabularies = FIXTURES) {
  const folder = scratchFolder();
  for (const [name, content] of Object.entries(files)) {
    const bytes = typeof content === "string" ? fixture(content, vocabularies) : content;
    writeFileSync(join(folder, name), Buffer.isBuffer(bytes) ? bytes : JSON.stringify(bytes));
  }
  return folder;
}
