// Attribution as users meet it: the command, and the section of a study.

import { readFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { attributionAnalysis } from "../../src/commands/study/attribution.js";
import { attribute, drift, evaluate, readResults, study } from "../../src/index.js";
import { openModel } from "../../src/model/model.js";
import { figure, percent } from "../../src/scoring/wording.js";
import { Measurer } from "../../src/store/measurer.js";
import { Store } from "../../src/store/store.js";
import { range, sum } from "../../src/support/lists.js";
import { Random } from "../../src/support/random.js";
import { run } from "../cli/command.js";
import { BASE, backend, FINAL, readJson, TEXT } from "../fixtures.js";
import { scratchFolder } from "../scratch.js";
import { editedModel, extendedModel, FEW, tinyStudy } from "./studies.js";

const SMALL = { base: BASE, model: FINAL, text: { gle: TEXT.gle }, lossBytes: 600, threads: 1 };

test("the command's shares go by drift's names, and add up to the change in eval's loss", async () => {
  const out = scratchFolder();
  const words = [
    "attribute",
    BASE,
    FINAL,
    "--text",
    `<b>=${TEXT.gle}`,
    "--loss-bytes",
    600,
    "--threads",
    1,
    "--out",
    out,
  ];
  const { code, stdout } = await run(words);
  expect([code, stdout]).toEqual([0, expect.stringMatching(/^Head .* Neuron .* Token .*\n\d, \d /m)]);
  const { base, model, residual, tensors, neurons, top } = readJson(out, "attribution.json").languages["<b>"];
  const losses = await Promise.all([BASE, FINAL].map((own) => evaluate({ ...SMALL, base: undefined, model: own })));
  expect([base, model]).toEqual(losses.map(({ loss }) => expect.closeTo(loss.gle.value, 6)));
  expect(Object.keys(tensors)).toEqual(Object.keys((await drift({ base: BASE, model: FINAL })).tensors));
  expect(sum(Object.values(tensors)) + residual).toBeCloseTo(base - model, 9);
  expect(Math.abs(residual)).toBeLessThan(0.02 * (base - model));
  expect(top.neurons[0].share).toBe(Math.max(...neurons.flat()));
  expect(readFileSync(join(out, "report.html"), "utf8")).toMatch(/by layer and matrix/);
  expect(readFileSync(join(out, "report.html"), "utf8")).not.toContain("in <b>");
});

test("shares that do not add up say so", async () => {
  const model = await editedModel(BASE, (_, values) => ({ values: values.map((value) => 3 * value) }));
  const { languages, notices } = await attribute({ ...SMALL, model, points: 1 });
  expect([languages.gle.addsUp, notices.join()]).toEqual([false, expect.stringMatching(/With 1 point, .* over 2%/)]);
});

test("an unchanged model has no shares", async () => {
  const { gle } = (await attribute({ ...SMALL, model: BASE, lossBytes: 100 })).languages;
  expect([gle.addsUp, gle.points, Object.values(gle.tensors).some(Boolean), gle.top.heads]).toEqual([
    true,
    3,
    false,
    [],
  ]);
});

test("with more tokens, the new rows have no share, and the other start is named", async () => {
  const { languages, notices } = await attribute({ ...SMALL, model: await extendedModel(FINAL, ["ceart", "gach"]) });
  expect([languages.gle.addsUp, ...languages.gle.tokens.slice(-2)]).toEqual([true, 0, 0]);
  expect(notices.join()).toMatch(/keeps the tokenizer and settings/);
});

test("a head that is tied in only one model has its own share", async () => {
  const tied = await editedModel(BASE, (name) => (name === "lm_head.weight" ? { values: null } : undefined));
  for (const pair of [
    { base: tied, model: FINAL },
    { base: FINAL, model: tied },
  ]) {
    const { gle } = (await attribute({ ...SMALL, ...pair, lossBytes: 200 })).languages;
    expect([gle.addsUp, gle.tensors["lm_head.weight"] !== 0]).toEqual([true, true]);
  }
});

test("a weight that is not finite is named", async () => {
  const base = await editedModel(
    BASE,
    (name, values) => void (name === "norm.weight" && values.fill(Number.NaN, 0, 1)),
  );
  await expect(attribute({ ...SMALL, base })).rejects.toThrow(
    `${join(base, "model.safetensors")} holds values that are not finite in norm.weight`,
  );
});

test("a study holds the same shares, and shows them", async () => {
  const settings = tinyStudy({
    checkpoints: [FINAL],
    tasks: [],
    ...FEW,
    lossBytes: 600,
    attributionBytes: undefined,
  });
  const { results, reportPath } = await study(settings);
  const {
    heads: _heads,
    neurons: _neurons,
    tokens: _tokens,
    ...alone
  } = (await attribute({ ...SMALL, window: 32 })).languages.gle;
  expect(results.attribution.languages.gle).toEqual(alone);
  expect((await readResults(settings.out)).attribution).toEqual(results.attribution);
  expect(readFileSync(reportPath, "utf8")).toMatch(
    /Where the gain and the forgetting lie.*Attention learns more.*change in Irish, by layer.*change in English, by layer/s,
  );
  expect(results.findings[0]).toMatch(/; the largest share of the gain in Irish lies in /);
  expect(readFileSync(reportPath, "utf8")).not.toContain("reads only some");
  expect((await study(settings)).computed).toBe(0);

  const fewer = await study({ ...settings, attributionBytes: 300 });
  const { documents, base } = fewer.results.attribution.languages.gle;
  const page = readFileSync(fewer.reportPath, "utf8");
  expect(page).toContain(`only some of the scored passages: ${documents} of ${alone.documents} in Irish`);
  expect(page).not.toContain(`from ${figure(base)} to`);
});

test("progress tells of the points that attribution adds, and ends at its total", async () => {
  const measurement = {
    label: "attribution",
    identity: () => "added points",
    prepare: async () => ({
      cost: () => ({ flops: 3 }),
      async run(_, { progress }, deliver) {
        for (const points of [3, 6]) {
          progress.advance(0, `${points} points`);
          progress.advance(points);
        }
        await deliver(0, {});
      },
    }),
  };
  const moves = [];
  const progress = (label) => ({ advance: (...move) => label === "Measuring" && moves.push(move), finish() {} });
  const reporter = { notice() {}, progress };
  const measurer = new Measurer(new Store(scratchFolder(), reporter), backend, reporter);
  await measurer.complete("Measuring", [{ subject: "final", measurement, models: [await openModel(BASE)] }]);
  await measurer.close();
  expect(moves).toContainEqual([3, "final: attribution, 3 points"]);
  expect(moves.at(-1)).toEqual([0, "final: attribution, 6 points, 3.0 times its estimate"]);
  expect(sum(moves.map(([units]) => units))).toBe(3);
});

/** Four layers, of which 2 and 3 are the hub. Neurons 0 and 1 of layer 0 are the language's. */
function plantedAttribution({ shareOf, neuronBoost = 0, missing = 0, seed = 0 }) {
  const random = new Random(seed);
  const bytes = range(30).map(() => 100);
  const tensors = range(4).flatMap((layer) =>
    ["attention", "ffn"].map((component) => ({
      ...{ name: `${layer}.${component}`, layer, component, matrix: null },
      shares: bytes.map(() => shareOf(layer, component) + random.normal()),
    })),
  );
  const baseNats = bytes.map((_, document) => 500 + missing + sum(tensors.map(({ shares }) => shares[document])));
  const neurons = range(4).map((layer) =>
    range(200).map((unit) => random.normal() + (layer === 0 && unit < 2 ? neuronBoost : 0)),
  );
  const record = {
    points: 3,
    bytes,
    baseNats,
    nats: bytes.map(() => 500),
    tensors,
    heads: [],
    neurons,
    tokens: [],
    tokenNames: {},
  };
  const study = {
    ...{ attribution: { gle: record }, targetLanguage: "gle", layerCount: 4, parameters: { attention: 1, layer: 4 } },
    ...{
      hub: { hub: [2, 3], hubFound: true },
      hubs: {},
      neurons: {
        neurons: {
          gle: [
            [0, 0],
            [0, 1],
          ],
        },
      },
    },
  };
  return attributionAnalysis.conclude({ study, checkpoint: {}, isTrained: true }).attribution;
}

const verdictsOf = (planted) => plantedAttribution(planted).verdicts.map(({ verdict }) => verdict);
const asInPaper = (layer, component) => (layer < 2 ? 4 : 1) * (component === "attention" ? 3 : 1);

test("a verdict gives a component's part of the gain as the table does, also where the shares miss a little", () => {
  const { languages, verdicts } = plantedAttribution({ shareOf: asInPaper, missing: 0.6 });
  const { fraction } = languages.gle.components.find(({ component }) => component === "attention");
  expect(verdicts[1].explanation).toContain(`Attention has ${percent(fraction.value)} of the gain`);
});

test("the paper's claims go either way with the shares, and stay open without a gain or a sum", () => {
  const all = (verdict) => [verdict, verdict, verdict];
  expect(verdictsOf({ shareOf: asInPaper, neuronBoost: 9 })).toEqual(all("supported"));
  expect(verdictsOf({ shareOf: (...place) => 13 - asInPaper(...place), neuronBoost: -9 })).toEqual(all("contradicted"));
  expect(verdictsOf({ shareOf: (...place) => -asInPaper(...place), neuronBoost: 9 })).toEqual(all("inconclusive"));
  expect(verdictsOf({ shareOf: asInPaper, neuronBoost: 9, missing: 10 })).toEqual(all("inconclusive"));
  const underNull = range(60).flatMap((seed) => verdictsOf({ shareOf: () => 3, seed }));
  expect(underNull.filter((verdict) => verdict !== "inconclusive").length / underNull.length).toBeLessThan(0.1);
});
