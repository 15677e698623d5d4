import { cpSync, existsSync, readdirSync, readFileSync, rmSync, statSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { writeSafetensors } from "../../src/checkpoint/safetensors.js";
import { bestOf, spareGain } from "../../src/commands/repair/frontier.js";
import { languageOf, readTexts, withMoreHeldOut } from "../../src/commands/repair/languages.js";
import { openRepair } from "../../src/commands/repair/open.js";
import { saveRepair } from "../../src/commands/repair/output.js";
import { findingsOf, harmsOf } from "../../src/commands/repair/results.js";
import { runRepair } from "../../src/commands/repair/run.js";
import { partOf } from "../../src/commands/repair/scores.js";
import { repairSchema } from "../../src/commands/repair/settings.js";
import { evaluate, repair, swap } from "../../src/index.js";
import { openModel, weightsDigest } from "../../src/model/model.js";
import { ratioSample } from "../../src/stats/intervals.js";
import { Measurer } from "../../src/store/measurer.js";
import { Store } from "../../src/store/store.js";
import { mean, range } from "../../src/support/lists.js";
import { takeOutputFolder } from "../../src/support/output-folder.js";
import { Random } from "../../src/support/random.js";
import { recordNotices, silentReporter } from "../../src/support/reporter.js";
import { randomTensor, writeFile } from "../checkpoint/layouts.js";
import { run } from "../cli/command.js";
import { BASE, backend, data, FINAL, PARALLEL, readJson, TEXT } from "../fixtures.js";
import { scratchFolder } from "../scratch.js";
import { editedModel, extendedModel, storedFiles } from "../study/studies.js";
import { textLike } from "../train/runs.js";

const linesOf = (path) => readFileSync(path, "utf8").trimEnd().split("\n");
const textFile = (lines) => writeFile(join(scratchFolder(), "text.txt"), lines.join("\n"));
const digestOf = async (folder) => weightsDigest(await openModel(folder));
const tiny = (changes = {}) => ({
  ...{ base: BASE, model: FINAL, keep: { gle: TEXT.gle }, restore: { eng: TEXT.eng } },
  ...{
    retain: 0.8,
    steps: 2,
    batchBytes: 100,
    lossBytes: 700,
    health: false,
    threads: 1,
    out: join(scratchFolder(), "out"),
  },
  ...changes,
});

const checks = { tasks: [`sib200:${data("sib200")}`], shots: 1, limit: 4, parallel: PARALLEL, pairs: 16 };
const settings = tiny({ steps: 8, batchBytes: 300, lossBytes: 1500, ...checks });
const result = await repair(settings);

function finishedCopy(changes = {}) {
  const copy = { ...settings, out: join(scratchFolder(), "out"), ...changes };
  cpSync(settings.out, copy.out, { recursive: true });
  return copy;
}

test("the fitted blend undoes more than the uniform one, and is the best that keeps enough", () => {
  expect(result).toMatchObject({ ok: true, kind: "fitted", harms: [] });
  expect(result.mergekitRecipe === null).toBe(result.take.includes("end-token"));
  expect(result.forgettingUndone).toBeGreaterThan(result.uniform.forgettingUndone);
  const able = result.frontier.filter(({ keepsEnough }) => keepsEnough);
  expect(able.every(({ gainKept }) => gainKept >= 0.8)).toBe(true);
  expect(able.length).toBeLessThan(result.frontier.length);
  expect(able.find(({ take }) => take === result.take).forgettingUndone).toBe(
    Math.max(...able.map((own) => own.forgettingUndone)),
  );
  expect(result.checks.map(({ id, n }) => [id, n])).toEqual([
    ["sib200", 2],
    ["retrieval", 8],
  ]);
  expect(readFileSync(result.reportPath, "utf8")).toMatch(
    /Fitted blends.*Uniform blends|Uniform blends.*Fitted blends/s,
  );
  expect(readJson(settings.out, "repair.json")).toEqual(result);
});

test("the figures are those of the written model, on text that the fit and the choice never saw", async () => {
  const languages = await readTexts(repairSchema.parse(settings), silentReporter);
  const all = languages.flatMap(({ fit, choice, heldOut }) => [...fit, ...choice, ...heldOut]);
  expect(new Set(all).size).toBe(all.length);
  const text = Object.fromEntries(languages.map(({ name, heldOut }) => [name, textFile(heldOut)]));
  const [base, model, blend] = await Promise.all(
    [BASE, FINAL, result.modelPath].map(async (own) => (await evaluate({ model: own, text, threads: 1 })).loss),
  );
  expect(result.gainKept).toBeCloseTo((base.gle.value - blend.gle.value) / (base.gle.value - model.gle.value), 5);
  const { eng, "own text": own } = result.languages;
  expect(eng.blend.share).toBeCloseTo((model.eng.value - blend.eng.value) / (model.eng.value - base.eng.value), 5);
  expect(result.forgettingUndone).toBeCloseTo((eng.blend.share + own.blend.share) / 2, 9);
});

test("the selector makes the very same model", async () => {
  const take = readFileSync(join(settings.out, "take.txt"), "utf8").trim();
  const { out } = await swap({ base: BASE, model: FINAL, take, out: scratchFolder() });
  expect(await digestOf(out)).toBe(await digestOf(result.modelPath));
});

test("a repair that is stopped goes on where it was, to the same blend", async () => {
  const again = finishedCopy();
  rmSync(join(again.out, "model"), { recursive: true });
  const byAge = storedFiles(settings.out).sort((a, b) => statSync(a).mtimeMs - statSync(b).mtimeMs);
  const copies = byAge.map((file) => file.replace(settings.out, again.out));
  // In the middle of the second fit.
  const kept = byAge.findLastIndex((file) => readJson(file).label.endsWith("slopes")) - 1;
  for (const file of copies.slice(kept)) rmSync(file);
  const stamps = () => copies.slice(0, kept).map((file) => statSync(file).ino);
  const before = stamps();
  const labels = new Set();
  const reporter = { ...silentReporter, progress: (label) => ({ advance: () => labels.add(label), finish() {} }) };
  expect(await repair(again, { reporter })).toMatchObject({ take: result.take, frontier: result.frontier });
  expect([stamps(), storedFiles(again.out)]).toEqual([before, copies.toSorted()]);
  expect(labels).toContain("Fitting the blend");
});

test("no run writes over a model", async () => {
  const same = finishedCopy();
  const weights = join(same.out, "model/model.safetensors");
  const { ino } = statSync(weights);
  const flags = [
    "--retain",
    0.8,
    "--steps",
    8,
    "--batch-bytes",
    300,
    "--loss-bytes",
    1500,
    "--no-health",
    "--threads",
    1,
  ];
  const words = ["repair", BASE, FINAL, "--keep", `gle=${TEXT.gle}`, "--restore", `eng=${TEXT.eng}`, ...flags];
  expect(await run([...words, "--out", same.out])).toMatchObject({
    code: 0,
    stdout: expect.stringMatching(/In English, the blend undoes.*Only loss was checked/s),
  });
  for (const change of [{ retain: 0.5 }, { model: join(same.out, "model") }]) {
    await expect(repair({ ...same, ...change })).rejects.toThrow(/no run writes over a model/);
  }
  expect(statSync(weights).ino).toBe(ino);
  const own = await editedModel(FINAL, () => {});
  const files = readdirSync(own);
  await expect(repair(tiny({ model: own, out: own }))).rejects.toThrow(/did not make/);
  expect(readdirSync(own)).toEqual(files);
});

const RECORD = "model/cptscope-repair.json";
const otherWeights = (out) => cpSync(join(FINAL, "model.safetensors"), join(out, "model/model.safetensors"));

test.each([
  ["with no weights", (out) => rmSync(join(out, "model/model.safetensors")), /holds no whole model/],
  ["with other weights", otherWeights, /is not the blend that this run chose/],
  ["with other weights and no record", (out) => [otherWeights(out), rmSync(join(out, RECORD))], /is not the blend/],
  ["of other settings", (out) => writeFile(join(out, RECORD), { formatVersion: 1, identity: "0" }), /other settings/],
  ["of a later release", (out) => writeFile(join(out, RECORD), { formatVersion: 2 }), /cannot read/],
  ["with a stale template", (out) => writeFile(join(out, "model/chat_template.jinja"), "{{ 1 }}"), /chat template/],
  [
    "with other end tokens",
    (out) => writeFile(join(out, "model/generation_config.json"), { eos_token_id: 7 }),
    /generation/,
  ],
])("a model %s is refused, whatever repair.json says, and stays", async (_, change, message) => {
  const copy = finishedCopy();
  change(copy.out);
  const files = readdirSync(join(copy.out, "model"));
  await expect(repair(copy)).rejects.toThrow(message);
  expect([readdirSync(join(copy.out, "model")), readJson(copy.out, "repair.json")]).toEqual([files, result]);
});

test("a model without a record is known by its content, even beside another blend's figures", async () => {
  const copy = finishedCopy();
  rmSync(join(copy.out, RECORD));
  writeFile(join(copy.out, "repair.json"), { identity: "0", take: "all:0.5" });
  expect(await repair(copy)).toMatchObject({ ok: true, take: result.take });
  expect(readJson(copy.out, RECORD)).toEqual({ formatVersion: 1, identity: result.identity, take: result.take });
});

const measurerOf = ({ out }) => new Measurer(new Store(join(out, "store"), silentReporter), backend, silentReporter);

test("of two repairs on one folder, one is refused", async () => {
  const copy = finishedCopy();
  const lock = await takeOutputFolder(copy.out, "repair", silentReporter);
  await expect(repair(copy)).rejects.toThrow(/Another run is writing/);
  await lock.release();
  const held = [];
  const reporter = {
    ...silentReporter,
    progress: () => ({ advance: () => held.push(existsSync(join(copy.out, ".lock"))), finish() {} }),
  };
  await repair(copy, { reporter });
  expect([new Set(held), existsSync(join(copy.out, ".lock"))]).toEqual([new Set([true]), false]);
});

test("where no blend passes, the page says why, nothing of an earlier blend stays, and the exit code is 1", async () => {
  const { out } = finishedCopy();
  rmSync(join(out, "model"), { recursive: true });
  const flags = [
    "--retain",
    1,
    "--steps",
    1,
    "--batch-bytes",
    100,
    "--loss-bytes",
    700,
    "--no-health",
    "--threads",
    1,
    "--out",
    out,
  ];
  const words = ["repair", BASE, FINAL, "--keep", `gle=${TEXT.gle}`, "--restore", `eng=${TEXT.eng}`, ...flags];
  expect(await run(words)).toMatchObject({ code: 1, stdout: expect.stringMatching(/No blend.*no model was written/s) });
  expect(readJson(out, "repair.json")).toMatchObject({ ok: false, modelPath: null, mergekitRecipe: null });
  expect(readFileSync(join(out, "report.html"), "utf8")).toContain("no model was written");
  expect(readdirSync(out).filter((name) => /^(model|take|mergekit)/.test(name))).toEqual([]);
});

/** The finished repair, with a check on which the blends that `isHarmful` picks are clearly worse. */
async function withCheck(copy, isHarmful) {
  const opened = await openRepair(repairSchema.parse(copy), backend, silentReporter);
  const looks = [];
  const inspect = async (_, part) => {
    const value = isHarmful(part, looks.push(part)) ? -0.3 : 0;
    const [check] = result.checks;
    const blend = { ...check.blend, change: { value, low: value - 0.1, high: value + 0.1 } };
    return { checks: [{ ...check, isGuessed: false, blend }], health: null, ailments: [], notices: [] };
  };
  const measured = await runRepair({ ...opened, inspect }, measurerOf(copy), silentReporter);
  return { looks, measured, save: () => saveRepair(opened, measured, recordNotices()) };
}

test("a blend that may harm a task is passed over for the next best, before the one look at held-out items", async () => {
  const { looks, measured } = await withCheck(finishedCopy(), (_, look) => look <= 2);
  const ranked = result.frontier
    .filter((own) => own.keepsEnough)
    .sort((a, b) => b.forgettingUndone - a.forgettingUndone);
  expect(looks).toEqual(["choice", "choice", "choice", "heldOut"]);
  expect(measured).toMatchObject({ ok: true, take: ranked[2].take });
  expect(measured.findings.join()).toContain("passed over, since they may harm SIB-200");
  const none = await withCheck(finishedCopy(), (part) => part === "choice");
  expect(none.measured).toMatchObject({ ok: false, take: "", harms: [expect.stringMatching(/Every blend.*SIB-200/)] });
});

test("a blend that is less healthy than both of its ends is passed over too", async () => {
  const copy = finishedCopy();
  const opened = await openRepair(repairSchema.parse(copy), backend, silentReporter);
  const inspect = async (take) => ({
    checks: [],
    health: null,
    ailments: take === result.take ? ["Loops"] : [],
    notices: [],
  });
  const { take, frontier } = await runRepair({ ...opened, inspect }, measurerOf(copy), silentReporter);
  expect([take === result.take, frontier.find((own) => own.take === result.take).mayHarm]).toEqual([false, ["Loops"]]);
});

test("the text that decides a near miss is none that the fit took", async () => {
  const own = repairSchema.parse(tiny({ steps: 9, batchBytes: 200, lossBytes: 1500 }));
  const [text] = await readTexts(own, silentReporter);
  const { heldOut } = withMoreHeldOut(text, own);
  const [base, model] = [await openModel(BASE), await openModel(FINAL)];
  const language = languageOf(text, { base, model });
  let taken = 0;
  for (const _ of range(own.steps)) taken += (await language.nextBatch(own.batchBytes)).documents.length;
  expect(heldOut.length).toBeGreaterThan(2 * text.heldOut.length);
  expect([...text.choice, ...text.fit.slice(0, taken)].filter((passage) => heldOut.includes(passage))).toEqual([]);
});

test("a miss at the last look gives no model, and never lies beside one", async () => {
  const copy = finishedCopy();
  const { looks, save } = await withCheck(copy, (part) => part === "heldOut");
  expect(looks).toEqual(["choice", "heldOut"]);
  await expect(save()).rejects.toThrow(/checks fail .*harms SIB-200/);
  expect(readJson(copy.out, "repair.json")).toEqual(result);
  rmSync(join(copy.out, "model"), { recursive: true });
  expect(await save()).toMatchObject({ ok: false, take: result.take, modelPath: null });
  expect(existsSync(join(copy.out, "model"))).toBe(false);
});

test("a task's figures are those of the items that had no part in the choice", async () => {
  const [choice, heldOut] = ["choice", "heldOut"].map((part) => partOf(range(16), part, 0));
  expect([...choice, ...heldOut].sort((a, b) => a - b)).toEqual(range(16));
  const measurer = measurerOf(settings);
  const opened = await openRepair(repairSchema.parse(settings), backend, silentReporter);
  const { hits } = await measurer.read(opened.checks.all[0], opened.model);
  const expected = mean(hits.flatMap((layer) => heldOut.map((sentence) => layer[sentence])));
  expect(result.checks[1]).toMatchObject({ chance: 1 / 16, model: { value: expect.closeTo(expected, 9) } });
});

test.each([8, 32])(
  "with %i documents a part, the boldest blend with the margin misses about once in twenty",
  (count) => {
    const random = new Random(count);
    const noise = () => range(3).reduce((total) => total + random.below(2001) / 1000 - 1, 0);
    const sampleOf = (values) => ratioSample(values, Array(count).fill(1));
    const language = { role: "keep", documents: { choice: count, heldOut: count } };
    const [base, cpt] = [2, 1].map((loss) => ({ sample: sampleOf(Array(count).fill(loss)) }));
    const reference = { language, role: "kept", direction: -1, base, cpt };
    const misses = range(400).map(() => {
      const [choice, heldOut] = [range(count), range(count)].map((own) => own.map(() => 1 + 0.02 * noise()));
      let [safe, bold] = [-0.1, 0.1];
      for (const _ of range(12)) {
        const cost = (safe + bold) / 2;
        if (spareGain(reference, sampleOf(choice.map((loss) => loss + cost)), 0.98, 1) >= 0) safe = cost;
        else bold = cost;
      }
      return Number(2 - (mean(heldOut) + safe) < 0.98);
    });
    expect(Math.abs(mean(misses) - 0.05)).toBeLessThan(0.025);
  },
);

test.each([
  ["a chat model that is none", () => ({ add: BASE }), /base is no chat model/],
  ["nothing gained", () => ({ keep: { eng: TEXT.eng }, restore: { gle: TEXT.gle } }), /Nothing was clearly gained/],
  ["the base itself", () => ({ model: BASE }), /has the weights of base/],
  [
    "too little text",
    () => ({ keep: { gle: textFile(["Tá", "Níl"].flatMap((own) => Array(40).fill(own))) } }),
    /text\.txt has too little text: \d distinct/,
  ],
  ["a task of three items", () => ({ ...checks, limit: 3 }), /sib200 has 3 items/],
  ["one text twice", () => ({ restore: { eng: TEXT.gle } }), /is also the text of gle/],
  ["one language twice", () => ({ restore: { gle: TEXT.eng } }), /gle is in both/],
  [
    "a weight that is not finite",
    async () => ({
      model: await editedModel(
        FINAL,
        (name, values) => void (name === "embed_tokens.weight" && values.fill(Number.NaN, -1)),
      ),
    }),
    /not finite in embed_tokens/,
  ],
])("%s gets a plain message, and no model", async (_, changes, message) => {
  const given = tiny(await changes());
  await expect(repair(given)).rejects.toMatchObject({ name: "InputError", message: expect.stringMatching(message) });
  expect(existsSync(join(given.out, "model"))).toBe(false);
});

test("with more tokens and several languages, each is held to its own figure", async () => {
  const model = await extendedModel(FINAL, ["ceart"]);
  const [irish, english] = [TEXT.gle, TEXT.eng].map(linesOf);
  const keep = { gle: TEXT.gle, short: textLike(data("gle.txt")) };
  const restore = { eng: textFile(english), unharmed: textFile(irish.map((line) => `${line.slice(0, 60)} …`)) };
  const own = await repair(tiny({ model, keep, restore, retain: 0.5 }));
  const { gle, short, eng, unharmed } = own.languages;
  expect([own.gainKept, own.forgettingUndone]).toEqual([
    Math.min(gle.blend.share, short.blend.share),
    mean([eng.blend.share, own.languages["own text"].blend.share]),
  ]);
  expect([unharmed.counts, own.notices.join()]).toEqual([
    false,
    expect.stringMatching(/On .*text.txt, the loss .* only guards it/),
  ]);
  expect(
    (await evaluate({ model: own.modelPath, text: { gle: TEXT.gle }, lossBytes: 100 })).loss.gle.value,
  ).toBeGreaterThan(0);
  expect(own.mergekitRecipe).toContain("tokenizer:");
});

test("of an adapter, only what it changes is blended", async () => {
  // The adapter replaces the head with the checkpoint's, and nudges one matrix.
  const folder = scratchFolder();
  const { architecture, tensors } = await openModel(FINAL);
  const config = { peft_type: "LORA", r: 2, lora_alpha: 0.1, target_modules: ["q_proj"], modules_to_save: ["lm_head"] };
  writeFile(join(folder, "adapter_config.json"), config);
  const module = "base_model.model.model.layers.1.self_attn.q_proj";
  const factors = new Map([
    [`${module}.lora_A.weight`, randomTensor([2, architecture.hiddenSize])],
    [`${module}.lora_B.weight`, randomTensor([architecture.hiddenSize, 2])],
    ["base_model.model.lm_head.weight", tensors.get("lm_head.weight")],
  ]);
  await writeSafetensors(join(folder, "adapter_model.safetensors"), factors);
  const own = await repair(tiny({ model: folder, retain: 0.5, lossBytes: 2000 }));
  expect(own.tensors.map(({ name }) => name)).toEqual(["model.layers.1.self_attn.q_proj.weight", "lm_head.weight"]);
  expect(own.forgettingUndone).toBeGreaterThan(0);
  expect([own.mergekitRecipe, existsSync(join(own.modelPath, "../mergekit.yml"))]).toEqual([null, false]);
  expect(readFileSync(own.reportPath, "utf8")).toMatch(/There is no mergekit recipe.*more than LoRA/);
  expect(readdirSync(own.modelPath)).toEqual(expect.arrayContaining(["model.safetensors", "generation_config.json"]));
});

test("the uniform blend wins where it is better, and the checkpoint where no blend keeps enough", () => {
  const point = (kind, forgettingUndone, keepsEnough = true) => ({ kind, forgettingUndone, keepsEnough });
  const points = [point("uniform", 0), point("uniform", 0.6), point("fitted", 0.5), point("fitted", 0.9, false)];
  expect([bestOf(points), bestOf([points[0], points[3]])]).toEqual([points[1], points[0]]);
  expect(harmsOf({ ...result, take: "" })).toEqual([expect.stringMatching(/No blend undoes any forgetting/)]);
});

test("a clear drop on a task is a harm, and comes before a gain that falls short", () => {
  const [check] = result.checks;
  const dropped = (high, isGuessed = false) => [
    { ...check, isGuessed, blend: { ...check.blend, change: { value: -0.2, low: -0.3, high } } },
  ];
  expect(harmsOf({ ...result, retain: 1, checks: dropped(-0.1) })).toEqual([
    expect.stringMatching(/harms SIB-200/),
    expect.stringMatching(/Irish keeps .* short of the 100%/),
  ]);
  for (const checks of [dropped(0.1), dropped(-0.1, true)])
    expect(harmsOf({ ...result, retain: 0.1, checks })).toEqual([]);
});

test("on a task where less is better, a rise is the harm", () => {
  const metric = { name: "perplexity", isAccuracy: false, higherIsBetter: false };
  const [check] = result.checks;
  const changedBy = (value) => {
    const blend = { ...check.blend, change: { value, low: value - 1, high: value + 1 } };
    return { ...result, retain: 0.1, checks: [{ ...check, metric, isGuessed: false, blend }] };
  };
  expect([harmsOf(changedBy(5)), harmsOf(changedBy(-5))]).toEqual([[expect.stringMatching(/harms .* \+5 /)], []]);
  expect(findingsOf(changedBy(5)).join()).not.toContain("perplexity");
  expect(findingsOf(changedBy(-5)).join()).toContain("by -5 perplexity");
});
