// Every measure, held to what PyTorch and lm-evaluation-harness give on the tiny run.
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { describe, expect, test } from "vitest";
import { streamCorpus } from "../../src/data/corpus.js";
import { readParallel } from "../../src/data/parallel.js";
import { drift, evaluate, neurons, retrieve } from "../../src/index.js";
import { bitsPerByte, lossMeasurement } from "../../src/measure/loss.js";
import { measureOne } from "../../src/measure/measurement.js";
import { unitsByLayer } from "../../src/measure/neurons.js";
import { topTokensMeasurement } from "../../src/measure/probes.js";
import { RETRIEVAL_VIEWS, retrievalMeasurement } from "../../src/measure/retrieval.js";
import { taskMeasurement } from "../../src/measure/tasks.js";
import { windowedText } from "../../src/measure/windows.js";
import { silenced } from "../../src/model/gates.js";
import { hybridOf } from "../../src/model/hybrid.js";
import { openModel } from "../../src/model/model.js";
import { select } from "../../src/model/selector.js";
import { mean, sum } from "../../src/support/lists.js";
import { silentReporter } from "../../src/support/reporter.js";
import { loadTask } from "../../src/tasks/load.js";
import {
  BASE,
  backend,
  data,
  expectClose,
  FINAL,
  measureAll,
  PAPER_RETRIEVAL,
  PARALLEL,
  RUN,
  reference,
  TEXT,
  where,
} from "../fixtures.js";

const base = await openModel(BASE);
const model = await openModel(FINAL);
const parallel = await readParallel(PARALLEL);
const one = { model: FINAL, ...where };
const TASKS = { sib200: data("sib200"), belebele: data("belebele.jsonl"), choices: data("choices.jsonl") };

function expectItems(result, expected) {
  const of = (items, key) => items.map((item) => item[key]);
  expectClose(of(result.items, "logLikelihoods"), of(expected.items, "logLikelihoods"), 1e-3);
  expect(of(result.items, "predicted")).toEqual(of(expected.items, "predicted"));
  expect(of(result.items, "predictedNormalized")).toEqual(of(expected.items, "predictedNorm"));
  expect(of(result.items, "gold")).toEqual(of(expected.items, "gold"));
  expectClose([result.accuracy, result.normalizedAccuracy], [expected.acc, expected.accNorm], 1e-6);
}

describe("retrieval", () => {
  const measurement = retrievalMeasurement(parallel, PAPER_RETRIEVAL, () => RETRIEVAL_VIEWS);
  const withoutSinks = ["mean", "without-sinks"];

  test.each([undefined, 500, 1])("in every view, with chunks of %s rows", async (chunkRows) => {
    const { hits, views } = await measureOne(measurement, model, { backend, chunkRows });
    expect(hits).toEqual(reference.retrieval["checkpoint-12"].hits);
    for (const view of RETRIEVAL_VIEWS) {
      const key = view.replace(/-(.)/, (_, letter) => letter.toUpperCase());
      // This model has no sinks.
      expect(views[view], view).toEqual(withoutSinks.includes(view) ? hits : reference.retrievalVariants[key].hits);
    }
  });

  test("of hybrids that share a pass in chunks", async () => {
    const hybrids = Object.keys(reference.hybrids).map((take) =>
      hybridOf(base, model, select(model.architecture, take)),
    );
    const records = await measureAll(retrievalMeasurement(parallel, PAPER_RETRIEVAL), hybrids, {
      backend,
      chunkRows: 900,
    });
    expect(records.map(({ hits }) => hits)).toEqual(Object.values(reference.hybrids).map((own) => own.retrieval.hits));
  });

  test("with the split into hub and interface", async () => {
    const result = await retrieve({ ...one, parallel: PARALLEL });
    expectClose(
      result.layers.map(({ accuracy }) => accuracy),
      reference.retrieval["checkpoint-12"].accuracy,
      1e-6,
    );
    expect([result.hub, result.interface]).toEqual([reference.hub, reference.interface]);
  });

  test("in both directions", async () => {
    const { layers } = await retrieve({ ...one, parallel: PARALLEL, direction: "both" });
    const [there, back] = [reference.retrieval["checkpoint-12"], reference.retrievalVariants.backward];
    const expected = there.accuracy.map((accuracy, layer) => (accuracy + back.accuracy[layer]) / 2);
    expectClose(
      layers.map(({ accuracy }) => accuracy),
      expected,
      1e-6,
    );
  });
});

describe("tasks", () => {
  test.each(Object.keys(TASKS))("%s, item by item", async (name) => {
    const { shots, results } = reference.tasks[name];
    expectItems(await evaluate({ ...one, task: `${name}:${TASKS[name]}`, shots }), results["checkpoint-12"]);
  });

  test("a prompt that is too long is cut from the left, with a notice", async () => {
    const result = await evaluate({ ...one, task: `choices:${TASKS.choices}` });
    expect(result.truncated).toBe(1);
    expect(result.notices.join()).toMatch(/1 of \d+ items of choices were too long/);
  });

  test.each(Object.keys(reference.hybrids))("the hybrid %s", async (take) => {
    const result = await evaluate({ ...one, base: BASE, take, task: `sib200:${TASKS.sib200}`, shots: 3 });
    expectItems(result, reference.hybrids[take].sib200);
  });

  test.each([undefined, 1])("generation by models that share a pass, with chunks of %s rows", async (chunkRows) => {
    const { shots, results, maxGenToks } = reference.tasks.irishqa;
    const task = { ...(await loadTask(`irishqa:${data("irishqa")}`, { shots })), maxTokens: maxGenToks };
    const early = await openModel(join(RUN, "checkpoint-4"));
    const late = hybridOf(base, model, select(model.architecture, "layers@4"));
    const records = await measureAll(taskMeasurement(task), [late, early, model], { backend, chunkRows });
    const texts = records.map(({ items }) => items.map((item) => item.generated));
    expect(texts.slice(1)).toEqual([results["checkpoint-4"].generations, results["checkpoint-12"].generations]);
  });
});

describe("loss", () => {
  const lines = readFileSync(PARALLEL[1], "utf8").trimEnd().split("\n");
  const expected = reference.loss.gle;

  test("by document, in bits per byte", async () => {
    const record = await measureOne(lossMeasurement(lines, { separateLines: true }), model, { backend });
    expectClose(record.nats, expected.nats["checkpoint-12"], 1e-3);
    expect([record.bytes, record.tokens]).toEqual([expected.bytes, sum(expected.tokens)]);
    expectClose(bitsPerByte(record), sum(expected.nats["checkpoint-12"]) / Math.log(2) / sum(expected.bytes), 1e-5);
  });

  test("of documents that span windows", async () => {
    const { nats } = await measureOne(lossMeasurement(lines, { window: 32, separateLines: true }), model, {
      backend,
      chunkRows: 300,
    });
    expectClose(nats, expected.natsWindow32, 1e-3);
  });

  test("with neurons silenced", async () => {
    const quiet = silenced(model, unitsByLayer(reference.neurons.byLanguage.gle));
    expectClose(
      (await measureOne(lossMeasurement(lines, { separateLines: true }), quiet, { backend })).nats,
      expected.natsSilenced,
      1e-3,
    );
  });
});

test("drift, by tensor and by group", async () => {
  const result = await drift({ base: BASE, ...one });
  const expected = reference.drift["checkpoint-12"];
  expect(Object.keys(result.tensors).sort()).toEqual(Object.keys(expected.tensors).sort());
  for (const [name, { meanAbs, relative }] of Object.entries(expected.tensors)) {
    expectClose([result.tensors[name].meanAbs, result.tensors[name].relative], [meanAbs, relative], 1e-6);
  }
  for (const group of ["attention", "ffn"]) {
    const { weighted, unweighted, maximum, relativeByLayer } = expected[group];
    const ways = ["weighted", "mean", "maximum", "relative"].map((way) => result.ways[way][group]);
    expectClose([result[group], ...ways], [weighted, weighted, unweighted, maximum, relativeByLayer], 1e-6);
  }
  const part = await drift({ base: BASE, model: FINAL, only: `attention@${reference.interface}` });
  expectClose(part.attention, expected.interfaceAttention.weighted, 1e-6);
  expect([part.ffn, part.embeddings]).toEqual([null, null]);
});

describe("neurons", () => {
  test("by LAPE", async () => {
    const result = await neurons({ ...one, text: TEXT, window: 32 });
    expect(result.neurons).toEqual(reference.neurons.byLanguage);
    expect(result.tokens.gle).toBe(32 * reference.neurons.windows.gle);
  });

  test("the tokens that excite one lie above its mean activation, best first", async () => {
    const windows = windowedText("gle", () => streamCorpus(TEXT.gle), { window: 32 }, silentReporter);
    const found = reference.neurons.byLanguage.gle.toReversed();
    const described = await measureOne(topTokensMeasurement(windows, found), model, { backend, chunkRows: 2000 });
    const means = reference.neurons.activationByNeuron["checkpoint-12"].toReversed();
    for (const [index, { neuron, tokens }] of described.entries()) {
      const activations = tokens.map(({ activation }) => activation);
      expect(neuron).toEqual(found[index]);
      expect(activations).toEqual(activations.toSorted((a, b) => b - a));
      expect(mean(activations)).toBeGreaterThan(means[index]);
      const [alone] = await measureOne(topTokensMeasurement(windows, [neuron]), model, { backend });
      expectClose(
        activations,
        alone.tokens.map(({ activation }) => activation),
        1e-5,
      );
    }
  });
});
