import { readdirSync, readFileSync } from "node:fs";
import { basename, dirname, isAbsolute, join, sep } from "node:path";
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

test("no command imports another's insides", () => {
  const SHARED = ["declarations", "run", "subject"];
  const commandOf = (path) => /^commands[\\/]([^\\/.]+)/.exec(path)?.[1];
  const crossing = imports
    .filter(({ file, target }) => target.startsWith(".") && commandOf(file) && commandOf(file) !== "declarations")
    .map(({ file, target }) => [file, join(dirname(file), target)])
    .filter(([file, target]) => commandOf(target) && ![commandOf(file), ...SHARED].includes(commandOf(target)));
  expect(crossing.length).toBeGreaterThan(3);
  expect(crossing.filter(([, target]) => !["index.js", "settings.js"].includes(basename(target)))).toEqual([]);
});

/** The files and packages that loading a built file loads at once. Types are gone by then. */
function loadedBy(start) {
  const reached = new Set();
  const visit = (file) => {
    for (const [, target] of readFileSync(file, "utf8").matchAll(/^(?:import|export) [^;]*?from "([^"]+)";/gm)) {
      const own = target.startsWith(".") ? join(dirname(file), target) : target;
      if (!reached.has(own) && reached.add(own) && own !== target) visit(own);
    }
  };
  visit(start);
  return [...reached];
}

const built = (file) => join(SOURCE, "../dist", file.replace(/\.ts$/, ".js"));

test("no file loads itself through others", () => {
  const files = [...new Set(imports.map(({ file }) => file))].filter((file) => !file.endsWith(".d.ts"));
  expect(files.filter((file) => loadedBy(built(file)).includes(built(file)))).toEqual([]);
});

test("the help loads none of the work", () => {
  const loaded = loadedBy(built("cli/main.ts")).filter((name) => !name.startsWith("node:"));
  const packages = loaded.filter((name) => !isAbsolute(name));
  expect(packages.sort()).toEqual(["cli-progress", "commander", "fastest-levenshtein", "zod"]);
  expect(loaded.length).toBeLessThan(60);
});

test("no command loads the libraries that draw before it writes a page", () => {
  const mains = imports.filter(({ file, target }) => basename(file) === "declarations.ts" && target.startsWith("./"));
  const starts = ["index.ts", ...mains.map(({ target }) => join("commands", target))];
  expect(starts.length).toBeGreaterThan(16);
  expect(starts.filter((file) => loadedBy(built(file)).includes("@observablehq/plot"))).toEqual([]);
});
