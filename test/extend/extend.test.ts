// `extend` on tiny models, and the other commands on what it writes. The tokenizer's side is tested in test/tokenizer.

import { cpSync, readdirSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { readSafetensors, writeSafetensors } from "../../src/checkpoint/safetensors.js";
import { memoryTensor } from "../../src/checkpoint/tensor.js";
import { resultSchema } from "../../src/commands/extend/results.js";
import { extend, health, repair, study, swap, train } from "../../src/index.js";
import { holdsTokens } from "../../src/model/layout.js";
import { openModel } from "../../src/model/model.js";
import { digestOf } from "../../src/support/files.js";
import { range } from "../../src/support/lists.js";
import { valuesOf } from "../checkpoint/layouts.js";
import { fileOf } from "../data/samples.js";
import { BASE, readJson, TEXT, where } from "../fixtures.js";
import { scratchFolder } from "../scratch.js";
import { RUNS_SLOW } from "../slow.js";
import { editedModel, extendedModel, tinyStudy } from "../study/studies.js";
import { filesUnder, textLike, tinyRecipe } from "../train/runs.js";

const ADDED = 24;
const TEMPLATE =
  "{% for m in messages %}<turn>{{ m.content }}</s>{% endfor %}{% if add_generation_prompt %}<turn>{% endif %}";
const newFolder = () => join(scratchFolder(), "out");
const linesOf = (path) => readFileSync(path, "utf8").trimEnd().split("\n");
const tiny = (changes = {}) => ({
  ...{ base: BASE, text: { gle: TEXT.gle }, newTokens: ADDED, steps: 2, batchBytes: 1000, lossBytes: 600 },
  ...{ health: false, out: newFolder(), ...where, ...changes },
});

/** The tiny base in bfloat16, with 40 spare rows. Few positions keep its own text short. */
const spareBase = await editedModel(
  BASE,
  (name, values) => ({
    dtype: "BF16",
    ...(/embed_tokens|lm_head/.test(name) && {
      shape: [400, 32],
      values: Float32Array.from([...values, ...range(40 * 32).fill(0.01)]),
    }),
  }),
  { config: { max_position_embeddings: 64 } },
);

const isNew = (at) => at >= 360 * 32 && at < (360 + ADDED) * 32;
const valuesIn = async (model, name, keeps) => (await valuesOf(model.tensors.get(name))).filter((_, at) => keeps(at));

async function expectOldWeightsKept(original, model) {
  for (const [name, tensor] of original.tensors) {
    const oldOf = async (own) => [own.tensors.get(name).dtype, await valuesIn(own, name, (at) => !isNew(at))];
    if (holdsTokens(model.architecture, name)) expect(await oldOf(model)).toEqual(await oldOf(original));
    else expect(await model.tensors.get(name).digest()).toBe(await tensor.digest());
  }
}

// No shape changes here, so only the tokenizers tell the two bases apart.
test.runIf(RUNS_SLOW)(
  "with new tokens in spare rows, the whole loop works against either base",
  async () => {
    const result = await extend(tiny({ base: spareBase, health: true }));
    const extended = result.modelPath;
    expect(result).toMatchObject({ added: ADDED, firstId: 360, rows: { before: 400, after: 400 } });
    const stored = resultSchema.parse(readJson(extended, "extend.json"));
    expect(stored).toMatchObject({
      findings: result.findings,
      modelPath: "OUT",
      languages: { gle: { source: "FILE_1" } },
    });
    for (const name of ["extend.json", "report.html", "README.md"])
      expect(readFileSync(join(extended, name), "utf8"), name).not.toMatch(/\/cptscope-test|fixtures/);
    expect(result.health.models[0].checks.files.status).toBe("fine");
    const { gle, eng } = result.languages;
    expect(gle.tokensAfter).toBeLessThan(gle.tokensBefore);
    expect(gle.loss.after.value).toBeCloseTo(Math.min(...Object.values(result.training.losses)), 9);
    expect(eng).toMatchObject({ role: "protected", source: "udhr:eng" });
    const [original, model] = [await openModel(spareBase), await openModel(extended)];
    await expectOldWeightsKept(original, model);

    const recipe = { base: extended, saveEvery: 100, heldOutBytes: 0 };
    const lastOf = async (changes) => (await train(tinyRecipe({ ...recipe, ...changes }))).checkpoints.at(-1).directory;
    const [full, lora] = [await lastOf({ steps: 12, batch: 4 }), await lastOf({ steps: 1, lora: 2 })];
    const adapted = await openModel(lora, { base: original });
    for (const name of ["embed_tokens.weight", "lm_head.weight"]) {
      expect(await valuesIn(adapted, name, isNew)).not.toEqual(await valuesIn(model, name, isNew));
      expect(await valuesIn(adapted, name, (at) => !isNew(at))).toEqual(
        await valuesIn(model, name, (at) => !isNew(at)),
      );
    }

    const chat = await chatModel();
    const text = { gle: textLike(TEXT.gle), eng: TEXT.eng };
    const [line] = linesOf(TEXT.gle);
    const ids = [360 + ADDED, ...(await model.tokenizer.encode([line], "plain"))[0]];
    for (const [base, newRows] of [
      [spareBase, ADDED],
      [extended, 0],
    ]) {
      const pair = { base, model: full, threads: 1 };
      const sum = await openModel((await swap({ ...pair, add: chat, out: newFolder() })).out);
      expect(await sum.tokenizer.encode([`<turn>${line}`], "plain")).toEqual([ids]);
      expect(await valuesIn(sum, "lm_head.weight", isNew)).toEqual(
        await valuesIn(await openModel(full), "lm_head.weight", isNew),
      );
      const small = { tasks: [], pairs: 4, tokens: 64, draws: 1, lossBytes: 130, attributionBytes: newRows && 64 };
      const { results } = await study(tinyStudy({ base, checkpoints: [full], text, ...small }));
      expect(results.checkpoints[0].drift.embeddings.newRows).toBe(newRows);
      const data = {
        keep: { gle: text.gle },
        restore: { eng: text.eng },
        retain: 0.3,
        steps: 1,
        batchBytes: 100,
        lossBytes: 700,
        health: false,
      };
      const add = base === extended ? chat : undefined;
      const { harms, modelPath } = await repair({ ...pair, ...data, add, out: newFolder() });
      expect(harms).toEqual([]);
      const repaired = await openModel(modelPath);
      expect(repaired.tokenizer.digest).toBe((add ? sum : model).tokenizer.digest);
    }
    // `extend` has checked against the first base. No sentence ends in this text, which leaves a check with no items.
    const words = fileOf("words.txt", readFileSync(TEXT.eng, "utf8").replace(/[.!?]/g, ""));
    const { models } = await health({
      base: extended,
      models: [lora],
      text: { eng: words },
      lossBytes: 260,
      threads: 1,
    });
    expect(models[0].checks.files.status).toBe("fine");
  },
  600_000,
);

/** Its own token has the id of our first. */
async function chatModel() {
  const folder = await editedModel(
    spareBase,
    (name, values) => void (/embed_tokens|lm_head/.test(name) && values.copyWithin(360 * 32, 40 * 32, 41 * 32)),
  );
  cpSync(join(await extendedModel(BASE, ["<turn>"]), "tokenizer.json"), join(folder, "tokenizer.json"));
  writeFileSync(join(folder, "chat_template.jinja"), TEMPLATE);
  return folder;
}

test("old weights, a chat model's files and the cut of protected text stay, and no model is written over", async () => {
  const [chat, out] = [scratchFolder(), newFolder()];
  cpSync(BASE, chat, { recursive: true });
  writeFileSync(join(chat, "chat_template.jinja"), TEMPLATE);
  const settings = tiny({ base: chat, out, protect: { eng: TEXT.eng }, steps: 0 });
  const { languages, training, findings, rows } = await extend(settings);
  expect([training, rows.after]).toEqual([null, 360 + ADDED]);
  await expectOldWeightsKept(await openModel(chat), await openModel(out));
  expect(languages.eng.tokensAfter).toBe(languages.eng.tokensBefore);
  // With the same ids, all of the change is the probability that new tokens take.
  const { loss, bytes, tokensAfter, newTokenProbability } = languages.eng;
  expect((loss.change.value * Math.LN2 * bytes) / tokensAfter / newTokenProbability).toBeCloseTo(1, 0);
  expect(findings.at(-1)).toMatch(/until the model is trained.*speed, and not quality/);
  const [given, written] = [filesUnder(chat), filesUnder(out)];
  for (const name of ["chat_template.jinja", "generation_config.json"])
    expect(written[name]).toBe(given[name] ?? "none");
  expect(Object.keys(written)).toEqual(expect.arrayContaining(["README.md", "report.html", "figures/curve.svg"]));

  await expect(extend(settings)).rejects.toThrow(/already holds files/);
  await expect(extend({ ...settings, out: chat })).rejects.toThrow(/holds files/);
  expect([filesUnder(chat), filesUnder(out)]).toEqual([given, written]);
}, 60_000);

test("a stopped run goes on with its trained rows and its scores, to the same model", async () => {
  const watching = (labels, stopAt?) => ({
    notice() {},
    progress(label) {
      if (label === stopAt) throw new Error("stopped");
      labels.push(label);
      return { advance() {}, finish() {} };
    },
  });
  // A language may have the name of one of Object's members.
  const protect = { constructor: TEXT.eng };
  const small = () => tiny({ base: spareBase, steps: 1, batchBytes: 200, lossBytes: 200, protect });
  const [settings, before, after] = [small(), [], []];
  await expect(extend(settings, { reporter: watching(before, "Writing the model") })).rejects.toThrow("stopped");
  const { training } = await extend(settings, { reporter: watching(after) });
  const ofRows = (labels) => labels.filter((label) => label.endsWith(" rows"));
  expect([ofRows(before).length, ofRows(after)]).toEqual([4, []]);
  const unbroken = await extend(small());
  expect(training).toEqual(unbroken.training);
  expect(filesUnder(settings.out)["model.safetensors"]).toBe(filesUnder(unbroken.modelPath)["model.safetensors"]);
  expect(readdirSync(join(process.env.CPTSCOPE_CACHE, "extend"))).not.toContain(digestOf(settings.out));
});

test("bad input is refused, and leaves nothing", async () => {
  const parent = scratchFolder();
  const refused = (changes, message) =>
    expect(extend(tiny({ out: join(parent, "out"), ...changes }))).rejects.toThrow(message);
  await refused({ text: { gle: "./none.txt" }, protect: { eng: "./gone.txt" } }, /2 problems.*none\.txt.*gone\.txt/s);
  await refused({ protect: { gle: TEXT.eng } }, /gle is in both/);
  await refused({ protect: { same: TEXT.gle } }, /gives no token/);
  await refused({ memory: "100MB" }, /needs .* of memory.*--steps 0/);
  await refused(
    { base: await editedModel(spareBase, () => {}, { config: { pad_token_id: 361 } }) },
    /pad_token_id of 361/,
  );
  const biased = await editedModel(BASE, () => {});
  const weights = join(biased, "model.safetensors");
  const bias = memoryTensor(new Float32Array(360), [360]);
  await writeSafetensors(
    weights,
    new Map(await readSafetensors(join(BASE, "model.safetensors"))).set("lm_head.bias", bias),
  );
  await refused({ base: biased }, /holds the tensor lm_head\.bias/);
  expect(readdirSync(parent)).toEqual([]);
});
