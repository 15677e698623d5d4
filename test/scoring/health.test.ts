import { cpSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { openModel } from "../../src/model/model.js";
import { checkHealth, judged } from "../../src/scoring/health.js";
import { loops } from "../../src/scoring/kinds/running-text.js";
import { Suite } from "../../src/scoring/suite.js";
import { Measurer } from "../../src/store/measurer.js";
import { range } from "../../src/support/lists.js";
import { silentReporter } from "../../src/support/reporter.js";
import { BASE, backend, expectClose, FINAL, FIXTURES, readJson } from "../fixtures.js";
import { scratchFolder } from "../scratch.js";
import { editedModel } from "../study/studies.js";

const base = await openModel(BASE);
const measurer = new Measurer(undefined, backend, silentReporter);

async function checksOf(folder) {
  const { health } = await checkHealth(base, [await openModel(folder, { base })], measurer, silentReporter);
  return health.models[0].checks;
}

function withFile(name, edit) {
  const [folder, content] = [scratchFolder(), readJson(BASE, name)];
  cpSync(BASE, folder, { recursive: true });
  edit(content);
  writeFileSync(join(folder, name), JSON.stringify(content));
  return folder;
}

test("each check's items score as they do in transformers", async () => {
  const expected = readJson(FIXTURES, "study/health.json");
  const data = { base, passages: new Map(), pairs: new Map(), tasks: [], ownText: expected.texts };
  const suite = new Suite({ ...data, settings: { checks: ["copying", "examples"] } });
  const [records] = await suite.score([await openModel(FINAL)], measurer, "");
  expectClose(records.forgetting[""].nats, expected.nats, 1e-2);
  expectClose(records.copying[""], expected.copying, 1e-4);
  expect(records.examples[""]).toEqual(expected.examples);
  expectClose(records.stopping[""].map(Math.log), expected.stopping.map(Math.log), 1e-3);
  expect(records.loops[""].map(({ text }) => text)).toEqual(expected.written);
  expect(records.loops[""].map((own) => own.loops)).toEqual(expected.loops);
});

test.each([
  ["no change", 4, 4, "fine", true],
  ["a change within the interval", 0, 2, "fine", true],
  ["a clear change", 4, 14, "worse", true],
  ["a large change", 4, 24, "broken", true],
  ["an improvement", 14, 0, "fine", true],
  ["a base that fails", 17, 32, "fine", false],
])("%s is judged by its interval and the limits", (_, before, after, status, isJudged) => {
  const looping = (count) => range(32).map((at) => ({ loops: at < count }));
  const { outcome, measure } = loops.scorer("", { "": looping(before) }, {});
  const check = judged({ outcome, base: measure(looping(before)), cpt: measure(looping(after)), direction: -1 });
  expect(check).toMatchObject({ status, isJudged, base: before / 32, value: after / 32 });
});

test("the base is fine against itself", async () => {
  for (const { status, harm } of Object.values(await checksOf(BASE))) expect([status, harm]).toEqual(["fine", 0]);
});

const TENSOR = "layers.2.mlp.down_proj.weight";
const withTensor = (edit) => editedModel(BASE, (name, values) => (name === TENSOR ? { values: values.map(edit) } : {}));

test.each([
  ["a tensor of noise", () => withTensor((_, at) => 0.1 * Math.sin(at * at)), /layers\.2\.mlp\.down_proj.*reset/],
  ["a tensor that is not finite", () => withTensor(() => NaN), /not finite in .*layers\.2\.mlp\.down_proj/],
  [
    "a wrong rope_theta",
    () => withFile("config.json", (config) => Object.assign(config.rope_parameters, { rope_theta: 2 })),
    /rotary.*Put the base's back/,
  ],
  [
    "shifted ids",
    () =>
      withFile("tokenizer.json", ({ model: { vocab } }) => {
        for (const token in vocab) if (vocab[token] >= 10) vocab[token] = 10 + ((vocab[token] - 9) % 350);
      }),
    /^It differs.*ids of \d+ tokens.*Put the base's back/,
  ],
  [
    "a lost end token",
    () => withFile("generation_config.json", (config) => Object.assign(config, { eos_token_id: 7 })),
    /generation_config\.json does not name/,
  ],
])("%s is named", async (_, make, text) => {
  expect((await checksOf(await make())).files).toMatchObject({ status: "broken", text: expect.stringMatching(text) });
});
