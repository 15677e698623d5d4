// A model with attention sinks planted in all layers but the last, on pairs that every layer can match.
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { readParallel } from "../../src/data/parallel.js";
import { drift, retrieve, study } from "../../src/index.js";
import { measureOne } from "../../src/measure/measurement.js";
import { retrievalMeasurement } from "../../src/measure/retrieval.js";
import { openModel } from "../../src/model/model.js";
import { BASE, backend, expectClose, FIXTURES, PAPER_RETRIEVAL, readJson, where } from "../fixtures.js";
import { editedModel, tinyStudy } from "../study/studies.js";

const model = join(FIXTURES, "sink/model");
const parallel = ["first", "second"].map((side) => join(FIXTURES, `sink/${side}.txt`));
const reference = readJson(FIXTURES, "sink/reference.json");
const sizes = { checkpoints: [model], parallel, pairs: undefined, tasks: [], text: undefined, ...where };

test.each([undefined, 300])("each rule gives PyTorch's hits, with chunks of %s rows", async (chunkRows) => {
  const settings = { ...PAPER_RETRIEVAL, pooling: "without-sinks" };
  const measurement = retrievalMeasurement(await readParallel(parallel), settings, () => ["mean", "centred"]);
  const { hits, views } = await measureOne(measurement, await openModel(model), { backend, chunkRows });
  expect([hits, views.mean, views.centred]).toEqual(
    ["without-sinks", "mean", "centred"].map((rule) => reference[rule].hits),
  );
});

test("retrieve leaves sinks out by default, and says that the paper's rule disagrees", async () => {
  const { layers, curves, hubs, notices } = await retrieve({ model, parallel, ...where });
  expectClose(
    [layers.map(({ accuracy }) => accuracy), curves.mean],
    [reference["without-sinks"].accuracy, reference.mean.accuracy],
    1e-6,
  );
  expect(hubs).toMatchObject({ disputedBy: expect.arrayContaining(["mean"]), isArtefact: false });
  expect(notices[0]).toMatch(/disagree on the hub.*layer 5 by the paper's mean/);
  expect(notices.join()).not.toContain("dominate");
});

test.each(["mean", "position-weighted", "last-token"])("pooling %s warns where sinks dominate it", async (pooling) => {
  const { notices } = await retrieve({ model, parallel, pooling, ...where });
  expect(notices.join()).toContain("In layers 0-4 of model, attention sinks can dominate");
});

test("a study says first that the rules disagree, and again wherever the hub is used", async () => {
  const settings = tinyStudy({ ...sizes, pooling: "mean" });
  const { results, reportPath } = await study(settings);
  expect(results.hub).toMatchObject({ hub: [5], hubFound: true });
  expect(results.findings[1]).toMatch(/disagree on the hub.*artefact of the sinks/);
  for (const { verdict, explanation } of results.verdicts.slice(0, 4)) {
    expect([verdict, explanation]).toEqual(["inconclusive", expect.stringContaining("artefact")]);
  }
  expect(readFileSync(reportPath, "utf8")).toContain("(poolings disagree)");
  const { notices } = await drift({ base: BASE, model, only: "ffn@hub", study: settings.out });
  expect(notices.join()).toContain("disagree on the hub");

  // The same folder under the default rule serves none of that.
  const again = (await study({ ...settings, pooling: undefined })).results;
  expectClose(again.checkpoints[0].retrieval.accuracy, reference["without-sinks"].accuracy, 1e-6);
  expect(again.hubs.rules.mean).toEqual(results.hub);
});

test("one feature that holds much of the variance is named", async () => {
  // The final norm's gain scales one feature of the last layer alone.
  const edited = await editedModel(model, (name, values) => void (name === "norm.weight" && values.fill(30, 3, 4)));
  const { notices } = await retrieve({ model: edited, parallel, ...where });
  expect(notices.join()).toMatch(/In layer 5 of .*, one feature holds over a quarter/);
});
