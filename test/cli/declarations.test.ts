// What every command gets from its declaration and from the one wrapper.
import { readdirSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { parserFor } from "../../src/cli/flags.js";
import { COMMANDS } from "../../src/commands/declarations.js";
import { attribute, evaluate, readExperimentFile } from "../../src/index.js";
import { POINTS, quantity } from "../../src/report/numbers.js";
import { bulletList } from "../../src/report/sections.js";
import { renderText, terminalTable } from "../../src/report/text.js";
import { silentReporter } from "../../src/support/reporter.js";
import { BASE, FINAL, readJson, TEXT } from "../fixtures.js";
import { scratchFolder } from "../scratch.js";

function yamlOf(settings) {
  const file = join(scratchFolder(), "settings.yaml");
  writeFileSync(file, JSON.stringify(settings));
  return file;
}

async function settingsOf(...words) {
  let settings: unknown;
  const parser = parserFor(words, silentReporter, async (_, read) => {
    settings = await read();
  });
  await parser.parseAsync(words, { from: "user" });
  return settings;
}

const STUDY = { base: "base", checkpoints: "run", text: { gle: "a.txt" }, out: "out" };

test("every command takes --threads", () => {
  const names = COMMANDS.filter(({ description }) => description).map(({ name }) => name);
  const takers = parserFor(names).commands.filter(({ options }) => options.some(({ long }) => long === "--threads"));
  expect(takers.map((command) => command.name())).toEqual(names);
});

test("a study's help leads with ten flags, and marks those that are required", () => {
  const help = parserFor(["study"])
    .commands.find((command) => command.name() === "study")
    .helpInformation();
  const main = /Main flags:\n(.*?)\n\n/s.exec(help)[1];
  expect(main.match(/^ {2}--/gm)).toHaveLength(10);
  expect([...help.matchAll(/(--\w+) <\S+> +Required/g)].map(([, flag]) => flag)).toEqual([
    "--base",
    "--checkpoints",
    "--out",
  ]);
});

test("flags of lists and maps become their keys", async () => {
  const flags = ["--arm", "a=all", "b=ffn", "--rates", "1e-3", "--rates", "2e-3", "--task", "x", "y", "--no-centred"];
  expect(await settingsOf("experiment", ...flags)).toEqual({
    ...{ arms: { a: "all", b: "ffn" }, rates: [0.001, 0.002], tasks: ["x", "y"], centred: false },
  });
});

test("--target gives back the file that it swallowed", async () => {
  expect(await settingsOf("study", "--target", "gle", yamlOf(STUDY))).toMatchObject({ target: "gle", draws: 5 });
});

test("a bad flag is not blamed on the file, nor a bad key on the flags", async () => {
  const file = yamlOf({ ...STUDY, draws: 0 });
  const { message } = await settingsOf("study", file, "--pairs", "1").catch((error) => error);
  expect(message.split("\n").map((line) => line.split(" cannot be")[0])).toEqual([
    '--pairs: "pairs"',
    `${file}: "draws"`,
  ]);
});

test("paths in a file are relative to it at any depth, and other words stay", async () => {
  const repair = { arm: "own", keep: { gle: "a.txt" }, restore: { eng: "udhr:eng" } };
  const arms = { all: "ffn", own: { base: "./b", only: "ffn", text: ["gle=a.txt"] }, mended: { repair } };
  const file = yamlOf({ recipe: "r.yaml", arms, tasks: [{ task: "choices:c.jsonl", name: "c" }], out: "out" });
  const at = (name) => join(file, "..", name);
  expect(await readExperimentFile(file)).toMatchObject({
    recipe: at("r.yaml"),
    tasks: [{ task: `choices:${at("c.jsonl")}`, name: "c" }],
    arms: {
      all: "ffn",
      own: { base: at("b"), only: "ffn", text: [`gle=${at("a.txt")}`] },
      mended: { repair: { ...repair, keep: { gle: at("a.txt") } } },
    },
  });
});

test.each([
  ["eval.json", evaluate, {}],
  ["attribution.json", attribute, { base: BASE, points: 1 }],
])(
  "with a folder, %s is made again from the store, and has the numbers of a run without one",
  async (file, call, own) => {
    const settings = { ...own, model: FINAL, text: { gle: TEXT.gle }, lossBytes: 200, threads: 1 };
    const out = scratchFolder();
    const labels = [];
    const progress = (label) => labels.push(label) && silentReporter.progress();
    const measure = () => call({ ...settings, out }, { reporter: { ...silentReporter, progress } });
    const first = await measure();
    expect(labels.splice(0)).toContain("Measuring");
    expect(await measure()).toEqual(first);
    expect(labels).not.toContain("Measuring");
    expect(readJson(out, file)).toEqual({ formatVersion: 1, ...first });
    expect(readdirSync(out)).not.toContain(".lock");
    expect({ ...(await call(settings)), reportPath: first.reportPath }).toEqual(first);
  },
);

test("in the terminal, values line up and users' text stays on its line", () => {
  const rows = [
    ["a\nb\u001b", quantity({ value: -0.1, low: -0.2, high: 0 }, POINTS)],
    ["c", quantity(0.02, POINTS)],
  ];
  const table = terminalTable(rows, { Name: ([name]) => name, Change: ([, change]) => change }, "Title");
  const content = ["one\ntwo", false, ...table, { title: "Empty", content: [] }, bulletList("findings", ["x\ry"])];
  expect(renderText(content).split("\n")).toEqual([
    "one two",
    "",
    "Title",
    "Name       Change",
    "a b\\u001b   −10.0  [−20.0, 0.0]",
    "c            +2.0",
    "",
    "- x\\u000dy",
  ]);
});
