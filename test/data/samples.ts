import { mkdirSync, writeFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { fileURLToPath } from "node:url";
import { expect } from "vitest";
import { InputError } from "../../src/support/errors.js";
import { scratchFolder } from "../scratch.js";

export const fixture = (path) => fileURLToPath(new URL(`../fixtures/data/${path}`, import.meta.url));

/** A new folder that holds these files. */
export function folderOf(files) {
  const folder = scratchFolder();
  for (const [name, content] of Object.entries(files)) {
    mkdirSync(dirname(join(folder, name)), { recursive: true });
    writeFileSync(join(folder, name), content);
  }
  return folder;
}

export const fileOf = (name, content) => join(folderOf({ [name]: content }), name);

export const jsonLines = (rows) => rows.map((row) => `${JSON.stringify(row)}\n`).join("");

export async function expectRefusal(work, message) {
  const error = await work.then(
    () => undefined,
    (thrown) => thrown,
  );
  expect(error).toBeInstanceOf(InputError);
  expect(error.message).toMatch(message);
}
