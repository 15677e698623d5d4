// The manual against the product: its links lead somewhere, its examples are accepted, and it names all that is public.
import { existsSync, readdirSync, readFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { expect, test } from "vitest";
import { parse } from "yaml";
import { parserFor } from "../src/cli/flags.js";
import { COMMANDS } from "../src/commands/declarations.js";
import * as library from "../src/index.js";
import { silentReporter } from "../src/support/reporter.js";

const ROOT = join(import.meta.dirname, "..");
const PAGES = [
  ...["README.md", "CHANGELOG.md", "CONTRIBUTING.md", "reference/README.md", "bench/README.md"],
  ...readdirSync(join(ROOT, "docs")).flatMap((name) => (name.endsWith(".md") ? `docs/${name}` : [])),
];

const read = (page) => readFileSync(join(ROOT, page), "utf8");
const found = (text, pattern) => [...text.matchAll(pattern)].map(([, part]) => part);
const proseOf = (page) => read(page).replace(/^```.*?^```/gms, "");
const blocksIn = (language) =>
  PAGES.flatMap((page) => found(read(page), new RegExp(`^\`{3}${language}\n(.*?)^\`{3}`, "gms")));

/** As GitHub makes them. */
const anchorsOf = (page) =>
  found(proseOf(page), /^#+ (.*)/gm).map((title) =>
    title
      .toLowerCase()
      .replace(/[^\w -]/g, "")
      .replaceAll(" ", "-"),
  );

test.each(PAGES)("the links and paths in %s lead somewhere", (page) => {
  const links = found(proseOf(page), /\]\((?!https:)([^)]+)\)/g);
  expect(links.length).toBeGreaterThan(0);
  const deadLinks = links.filter((link) => {
    const [file, anchor] = link.split("#");
    const target = file ? join(dirname(page), file) : page;
    return !existsSync(join(ROOT, target)) || (anchor && !anchorsOf(target).includes(anchor));
  });
  const paths = found(proseOf(page), /`((?:src|test|scripts|assets|reference)\/[\w./-]+)`/g);
  expect([...deadLinks, ...paths.filter((path) => !existsSync(join(ROOT, path)))]).toEqual([]);
});

test("the commands shown have only flags that exist", async () => {
  const lines = found(blocksIn("sh").join("").replaceAll("\\\n", ""), /(?:^|\s)cptscope ([^#|&\n]*)/g);
  expect(lines.length).toBeGreaterThan(15);
  for (const line of lines) {
    const words = line
      .replace(/\$\(\(.*?\)\)/g, "0")
      .trim()
      .split(/\s+/);
    const parser = parserFor(words, silentReporter, async () => {});
    await expect(parser.parseAsync(words, { from: "user" }), line).resolves.toBe(parser);
  }
});

test.each([
  ["my-study.yaml", "study"],
  ["my-recipe.yaml", "train"],
  ["my-experiment.yaml", "experiment"],
])("%s is valid", (file, command) => {
  const settings = parse(blocksIn("yaml").find((block) => block.startsWith(`# ${file}`)));
  expect(COMMANDS.find(({ name }) => name === command).schema.safeParse(settings).error).toBeUndefined();
});

test("the reference names every command and every function of the library", () => {
  const commands = COMMANDS.filter(({ description }) => description).map(({ name }) => name);
  const page = read("docs/reference.md");
  expect([...commands, ...Object.keys(library)].filter((name) => !new RegExp(`\`${name}[\`(]`).test(page))).toEqual([]);
});
