// The command line and the JSON keys that other people's scripts rely on.
import { existsSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { BASE, data, FAMILIES, FINAL, PARALLEL, RUN, readJson, reference, TEXT } from "../fixtures.js";
import { scratchFolder } from "../scratch.js";
import { run, start } from "./command.js";

const ONE_THREAD = ["--threads", 1];
const TEXTS = ["--text", `eng=${TEXT.eng}`, "--text", `gle=${TEXT.gle}`];
const STUDY = [
  "--base",
  BASE,
  "--checkpoints",
  RUN,
  "--parallel",
  ...PARALLEL,
  "--draws",
  1,
  "--loss-bytes",
  100,
  ...["--attribution-bytes", 0, "--tokens", 256, "--no-health"],
  ...ONE_THREAD,
];
const number = expect.any(Number);

async function json(...args) {
  const { code, stdout, stderr } = await run([...args, "--json"]);
  expect(code, stderr).toBe(0);
  return JSON.parse(stdout);
}

async function text(...args) {
  const { code, stdout, stderr } = await run(args);
  expect(code, stderr).toBe(0);
  return stdout;
}

test("survey", async () => {
  const args = ["survey", BASE, FINAL, ...TEXTS, "--corpus", `gle=${PARALLEL[1]}`, "--loss-bytes", 100, ...ONE_THREAD];
  const scores = { tokensPerWord: number, byteRate: number, unknownRate: number, bitsPerByte: number };
  const { models } = await json(...args);
  expect(models.base).toMatchObject({ gle: { ...scores, training: { seconds: number } }, eng: { training: null } });
  expect(await text(...args)).toMatch(/^Measure +base +checkpoint-12\nEnglish: Tokens per word +[\d.]+ +[\d.]+\n/m);
});

test("retrieve", async () => {
  const args = ["retrieve", FINAL, "--parallel", ...PARALLEL, ...ONE_THREAD];
  const result = await json(...args);
  expect(result).toMatchObject({ hub: reference.hub, interface: reference.interface, hubFound: false });
  expect(result.layers[5]).toEqual({ layer: 5, accuracy: reference.retrieval["checkpoint-12"].accuracy[5] });
  expect(await text(...args, "--score", "cosine", "--centred")).toMatch(/Mean over layers: [\d.]+% on 40 pairs/);
});

test("drift", async () => {
  const tensors = { "model.norm.weight": { meanAbs: number, relative: number } };
  expect(await json("drift", BASE, FINAL)).toMatchObject({ tensors, attention: number, ffn: number });
  expect(await text("drift", BASE, FINAL)).toMatch(/all, weighted +2\.\d+e-2 +2\.\d+e-2/);
});

test("eval", async () => {
  const args = ["eval", FINAL, "--task", `sib200:${data("sib200")}`, "--shots", 1, "--limit", 3, ...ONE_THREAD];
  const item = { logLikelihoods: expect.any(Array), predicted: number, gold: number };
  expect(await json(...args)).toMatchObject({ accuracy: number, addsBos: true, items: [item, item, item] });
  expect(await json(...args, "--no-add-bos")).toMatchObject({ addsBos: false });
});

test("neurons", async () => {
  const result = await json("neurons", FINAL, ...TEXTS, "--window", 32, "--tokens", 50_000, ...ONE_THREAD);
  expect(result.neurons).toEqual(reference.neurons.byLanguage);
});

test("study, and then the commands that read its folder", async () => {
  const [out, hybrid, trained] = ["study", "hybrid", "trained"].map((name) => join(scratchFolder(), name));
  expect(await json("check", ...STUDY)).toMatchObject({
    pairs: 40,
    estimate: { seconds: number, memoryBytes: number },
  });
  const results = await json("study", ...STUDY, "--task", `choices:${data("choices.jsonl")}`, "--out", out);
  expect(results).toMatchObject({ formatVersion: 1, checkpoints: [{ step: 4 }, { step: 8 }, { step: 12 }] });
  expect(readJson(out, "results.json")).toEqual(results);
  const headers = ["swaps", "drift", "layers", "correlations"].map(
    (name) => readFileSync(join(out, `${name}.csv`), "utf8").split("\n")[0],
  );
  expect(headers).toEqual([
    "model,task,step,variant,accuracy",
    "model,step,attention,ffn",
    "model,layer,role",
    "table,model,x,y,r",
  ]);

  rmSync(join(out, "report.html"));
  await text("report", out);
  expect(existsSync(join(out, "report.html"))).toBe(true);
  expect(await json("compare", out)).toMatchObject({
    runs: { study: { finalChange: { hub: number, random: number } } },
  });

  const { tensors } = await json("swap", BASE, FINAL, "--take", "layers@hub", "--study", out, "--out", hybrid);
  expect([1, 2].map((layer) => tensors[`model.layers.${layer}.input_layernorm.weight`])).toEqual(["base", "model"]);

  const sizes = [
    "--steps",
    2,
    "--batch",
    2,
    "--window",
    16,
    "--lr",
    "1e-3",
    "--save-every",
    2,
    "--no-health",
    ...ONE_THREAD,
  ];
  const only = ["--only", "attention@interface", "--study", out];
  const { steps } = await json("train", "--base", BASE, "--text", TEXT.gle, ...only, ...sizes, "--out", trained);
  expect(steps).toMatchObject([1, 2].map((step) => ({ step, loss: number })));
  const { layers } = await json("drift", BASE, join(trained, "checkpoint-2"));
  expect(layers.map(({ attention, ffn }) => [attention > 0, ffn])).toEqual(layers.map(({ layer }) => [layer > 1, 0]));
});

test.each([
  [["retrieve", "./no/such/model", "--parallel", ...PARALLEL], /no\/such\/model/],
  [["retrieve", FINAL, "--parallel", PARALLEL[0], TEXT.gle], /40/],
  [["retrieve", FINAL], /"parallel" is missing/],
  [["retrieve", FINAL, "--parallel", ...PARALLEL, "--device", "dml"], /Give cpu, cuda, cuda:N, mps or webgpu/],
  [["drift", join(FAMILIES, "llama"), FINAL], /num_hidden_layers is 2 in llama but 6/],
  [["swap", BASE, FINAL, "--take", "atention@1", "--out", "unused"], /"atention" is no part/],
  [["eval", FINAL, "--task", `choices:${data("choices.jsonl")}`, "--take", "ffn"], /--take needs --base/],
  [["eval", FINAL, "--task", "x", "--shots", "many"], /must be a number/],
  [["neurons", FINAL, "--text", TEXT.gle], /LANG=FILE/],
  [["study", "--bsae", BASE], /Did you mean --base/],
  [["report", BASE], /results\.json/],
])("bad input exits 2 with its cause and no stack trace (%#)", async (args, message) => {
  const { code, stdout, stderr } = await run(args);
  expect([code, stdout]).toEqual([2, ""]);
  expect(stderr).toMatch(message);
  expect(stderr).not.toMatch(/^\s+at /m);
});

test("every command's help has an example", async () => {
  const commands = [...(await text("--help")).matchAll(/^ {2}(\w+) \[options\]/gm)].map(([, name]) => name);
  expect(commands).toHaveLength(19);
  for (const name of commands)
    expect(await text(name, "--help")).toMatch(new RegExp(`Examples?:\\n  cptscope ${name}`));
});

test("the program gives its command's output and exit code", async () => {
  for (const args of [
    ["drift", BASE, FINAL],
    ["study", "--bsae", BASE],
  ])
    expect(await start(args).ended).toEqual({ ...(await run(args)), signal: null });
});

test("check takes a study file that names no out", async () => {
  const file = join(scratchFolder(), "study.yaml");
  writeFileSync(file, JSON.stringify({ base: BASE, checkpoints: RUN, parallel: PARALLEL, threads: 1 }));
  expect(await json("check", file)).toMatchObject({ pairs: 40 });
});

test.each([
  ["eval", FINAL, "--task", "sib200:a", "--task", "sib200:b"],
  ["swap", BASE, FINAL, "--take", "ffn", "--take", "attention"],
  ["study", "--base", BASE, "--base", FINAL],
  ["train", "--only", "ffn", "--only", "head"],
  ["experiment", "--recipe", "a.yaml", "--recipe", "b.yaml"],
])("%s refuses a second name for a flag that takes one", async (...args) => {
  const { code, stderr } = await run(args);
  expect([code, stderr]).toEqual([2, expect.stringContaining(`but got ${args.slice(-4, -2).join(" ")} and`)]);
});

test("a setting that is given again wins, with a word", async () => {
  const flags = ["--pairs", 5, "--pairs", 7, "--centred", "--no-centred", ...ONE_THREAD, ...ONE_THREAD, "--json"];
  const { stdout, stderr } = await run(["retrieve", FINAL, "--parallel", ...PARALLEL, ...flags]);
  expect(JSON.parse(stdout).pairs).toBe(7);
  expect(stderr.match(/.* overrides .*/g)).toEqual([
    "Note: --pairs 7 overrides --pairs 5.",
    "Note: --no-centred overrides --centred.",
  ]);
});
