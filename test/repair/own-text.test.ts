// A repair with nothing but --keep: the base's own text, health, the end token's row, and a chat model.
import { cpSync, readdirSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { harmsOf, verdictOf } from "../../src/commands/repair/results.js";
import { repair, swap, train } from "../../src/index.js";
import { openModel, weightsDigest } from "../../src/model/model.js";
import { range } from "../../src/support/lists.js";
import { valuesOf } from "../checkpoint/layouts.js";
import { fileOf } from "../data/samples.js";
import { BASE, data, expectClose, FINAL, RUN, readJson, TEXT, tokenLogProbabilities } from "../fixtures.js";
import { scratchFolder } from "../scratch.js";
import { editedModel, extendedModel } from "../study/studies.js";
import { tinyRecipe } from "../train/runs.js";

const newFolder = () => join(scratchFolder(), "out");
const digestOf = async (folder) => weightsDigest(await openModel(folder));
const sizes = { retain: 0.6, steps: 3, batchBytes: 100, lossBytes: 1000, threads: 1 };

function sentencesOf(file) {
  const words = readFileSync(file, "utf8").match(/\p{L}+/gu);
  return range(words.length >> 2).map((at) => `${words.slice(4 * at, 4 * at + 4).join(" ")}.`);
}
const sentences = sentencesOf(TEXT.gle);
const trained = async (recipe) => {
  const text = { gle: fileOf("lines.txt", sentences.slice(0, 200).join("\n")) };
  return (await train(tinyRecipe({ text, saveEvery: 30, window: 64, heldOutBytes: 0, ...recipe }))).checkpoints[0]
    .directory;
};
// The fixtures' base stops after every line itself, so one is made that knows running text, in English.
const flowing = await trained({
  text: { eng: fileOf("english.txt", sentencesOf(TEXT.eng).join("\n")) },
  steps: 20,
  lr: 1e-2,
});
const stopper = await trained({ base: flowing, separateLines: true, steps: 30 });
const keep = { gle: fileOf("other.txt", sentences.slice(200).join("\n")) };
const result = await repair({ base: flowing, model: stopper, keep, ...sizes, out: newFolder() });

test("the base's own text is restored, and its figures are those of the health check", () => {
  const [before, after] = result.health.models.map(({ checks }) => checks.forgetting);
  expect(Object.keys(result.languages)).toEqual(["gle", "own text"]);
  expect(result.forgettingUndone).toBeCloseTo((before.value - after.value) / (before.value - before.base), 6);
  expect(result.forgettingUndone).toBeGreaterThan(0.3);
  expect(readFileSync(result.reportPath, "utf8")).toContain(result.verdict.slice(0, 8));
  const card = readFileSync(join(result.modelPath, "README.md"), "utf8");
  expect(card).toMatch(/language:\s+- ga.*Forgetting.*cptscope repair BASE MODEL --keep gle=FILE/s);
  expect(card).not.toContain(scratchFolder().split("/").slice(0, 3).join("/"));
});

test("a model that was taught to stop goes on again, by the end token's row", async () => {
  const chanceOfStopping = async (take) => {
    const model = await openModel((await swap({ base: flowing, model: stopper, take, out: newFolder() })).out);
    const [ids] = await model.tokenizer.encode([sentences[3]], "plain");
    return Math.exp((await tokenLogProbabilities(model, [0, ...ids, 1])).at(-1));
  };
  const [before, after] = result.health.models.map(({ checks }) => checks["stopping:gle"]);
  expect([before.status, after.status, result.mergekitRecipe]).toEqual(["broken", "fine", null]);
  expect(result.endTokenShare).toBeGreaterThan(1);
  const withoutRow = await chanceOfStopping(result.take.replace(/\+end-token:.*/, ""));
  expect(await chanceOfStopping(result.take)).toBeLessThan(withoutRow / 2);
});

test.each([
  ["untied", "lm_head.weight"],
  ["tied", "embed_tokens.weight"],
])("in a model that is %s, end-token moves that row of the head alone", async (kind, head) => {
  const dropHead = (name) => (kind === "tied" && name === "lm_head.weight" ? { values: null } : {});
  const [base, model] = await Promise.all([BASE, FINAL].map((folder) => editedModel(folder, dropHead)));
  const read = async (folder) => valuesOf((await openModel(folder)).tensors.get(head));
  const { out } = await swap({ base, model, take: "all:0.5+end-token:4", out: newFolder() });
  const [start, end, { tokenizer, architecture, tensors }] = [
    await read(base),
    await read(model),
    await openModel(out),
  ];
  const shareAt = (at) => (Math.floor(at / architecture.hiddenSize) === tokenizer.eosId ? 4 : 0.5);
  expectClose(
    await read(out),
    end.map((own, at) => own + shareAt(at) * (start[at] - own)),
    1e-5,
  );
  expect(tensors.size).toBe((await openModel(model)).tensors.size);
  for (const take of ["end-token", "end-token:51", "head:2"])
    await expect(swap({ base, model, take, out: newFolder() })).rejects.toThrow(/a blend factor from 0 to/);
});

test("the verdict names what still fails, and a blend that breaks what was sound is not written", () => {
  const withCopying = (...statuses) => {
    const models = result.health.models.map((model, at) => {
      const fine = Object.entries(model.checks).map(([id, own]) => [id, { ...own, status: "fine" }]);
      return {
        ...model,
        checks: { ...Object.fromEntries(fine), copying: { ...model.checks.copying, status: statuses[at] } },
      };
    });
    const judged = { ...result, health: { ...result.health, models } };
    return verdictOf(harmsOf(judged), judged);
  };
  expect(withCopying("broken", "worse")).toEqual({
    ships: true,
    verdict: expect.stringMatching(/^Ship.*worse .* copying/),
  });
  expect(withCopying("broken", "broken")).toEqual({
    ships: false,
    verdict: expect.stringMatching(/still broken in copying/),
  });
  expect(withCopying("fine", "broken")).toEqual({
    ships: false,
    verdict: expect.stringMatching(/no model was written/),
  });
});

test("a fitted chat model is the sum that swap makes, also where the checkpoint has new tokens", async () => {
  const add = scratchFolder();
  cpSync(await extendedModel(join(RUN, "checkpoint-4"), ["<turn>", "<end>"]), add, { recursive: true });
  const template =
    "{% for m in messages %}<turn>{{ m.content }}<end>{% endfor %}{% if add_generation_prompt %}<turn>{% endif %}";
  writeFileSync(join(add, "chat_template.jinja"), template);
  writeFileSync(join(add, "generation_config.json"), JSON.stringify({ eos_token_id: 361 }));
  const pair = { base: BASE, model: await extendedModel(FINAL, ["ceart"]), add };
  const own = await repair({
    ...pair,
    keep: { gle: data("text-gle.txt") },
    ...sizes,
    retain: 0.3,
    health: false,
    out: newFolder(),
  });
  expect(own).toMatchObject({ ok: true, ships: null, mergekitRecipe: null });
  expect(own.languages["own answers"].blend.interval.low).toBeGreaterThan(0);
  const { out } = await swap({ ...pair, take: own.take, out: newFolder() });
  expect([await digestOf(own.modelPath), readdirSync(own.modelPath)]).toEqual([
    await digestOf(out),
    [...readdirSync(out), "cptscope-repair.json"].sort(),
  ]);
  expect(readFileSync(join(own.modelPath, "chat_template.jinja"), "utf8")).toBe(template);
  expect(readJson(own.modelPath, "generation_config.json").eos_token_id).toContain(362);
});
