import { readdirSync, readFileSync } from "node:fs";
import { dirname, join, sep } from "node:path";
import { expect, test } from "vitest";

const SOURCE = join(import.meta.dirname, "../src");
const LEVELS = [
  "index.ts cli",
  "commands",
  "train",
  "report",
  "scoring",
  "cluster store",
  "measure",
  "engine",
  "model",
  "checkpoint tasks",
  "tokenizer data",
  "huggingface",
  "backend",
  "families graph stats",
  "support",
];
const levelOf = (path) => LEVELS.findIndex((folders) => folders.split(" ").includes(path.split(sep)[0]));

const imports = readdirSync(SOURCE, { recursive: true })
  .filter((file) => file.endsWith(".ts"))
  .flatMap((file) => {
    const found = readFileSync(join(SOURCE, file), "utf8").matchAll(/(?:from |import\()"([^"]+)"/g);
    return [...found].map(([, target]) => ({ file, target }));
  });

test("imports point down the list of folders", () => {
  const local = imports.filter(({ target }) => target.startsWith("."));
  expect(local.length).toBeGreaterThan(100);
  const upward = ({ file, target }) => levelOf(file) < 0 || levelOf(join(dirname(file), target)) < levelOf(file);
  expect(local.filter(upward)).toEqual([]);
});

test("one file imports ONNX Runtime", () => {
  const files = imports.filter(({ target }) => target.startsWith("onnxruntime")).map(({ file }) => file);
  expect(new Set(files)).toEqual(new Set([join("backend", "onnx", "sessions.ts")]));
});

test.each([
  ["the list of commands", "main.js", ["cli-progress", "commander"]],
  ["a command's help", "command-flags.js", ["cli-progress", "commander", "fastest-levenshtein", "zod"]],
])("%s loads none of the work", (_, start, wanted) => {
  const [files, packages] = [new Set([join(SOURCE, "../dist/cli", start)]), new Set()];
  for (const file of files) {
    for (const [, target] of readFileSync(file, "utf8").matchAll(/^(?:import|export) [^;]*?from "([^"]+)";/gm)) {
      if (target.startsWith(".")) files.add(join(dirname(file), target));
      else if (!target.startsWith("node:")) packages.add(target);
    }
  }
  expect(packages).toEqual(new Set(wanted));
  expect(files.size).toBeLessThan(60);
});
