// The text that loss is measured on, through the commands.

import { cpSync, readFileSync, symlinkSync } from "node:fs";
import { join } from "node:path";
import { gzipSync } from "node:zlib";
import { describe, expect, test } from "vitest";
import { textsInOrder } from "../../src/data/corpus-sample.js";
import { lineDigest } from "../../src/data/running-text.js";
import { attribute, check, evaluate, readRecipe, repair, train } from "../../src/index.js";
import { lossMeasurement } from "../../src/measure/loss.js";
import { measureOne } from "../../src/measure/measurement.js";
import { samplesToRecord, scoredPassages } from "../../src/measure/passages.js";
import { openModel } from "../../src/model/model.js";
import { range } from "../../src/support/lists.js";
import { silentReporter } from "../../src/support/reporter.js";
import { expectRefusal, fileOf, jsonLines } from "../data/samples.js";
import { BASE, backend, data, expectClose, FINAL, FIXTURES, readJson, TEXT, where } from "../fixtures.js";
import { scratchFolder } from "../scratch.js";
import { tinyRecipe } from "../train/runs.js";

const linesOf = (file) => readFileSync(file, "utf8").trimEnd().split("\n");
const lossOf = async (model, file, more = {}) =>
  (await evaluate({ model, text: { gle: file }, ...where, ...more })).loss.gle;

test.each([undefined, 8])("a passage's loss is transformers', without its lead, in windows of %s", async (window) => {
  const { passages, nats, bytes } = readJson(FIXTURES, "study/passages.json");
  const model = await openModel(FINAL);
  const [record, whole] = await Promise.all(
    [{ window }, {}].map((options) => measureOne(lossMeasurement(passages, options), model, { backend })),
  );
  expect([record.bytes, record.tokens]).toEqual([bytes, whole.tokens]);
  expectClose(whole.nats, nats, 1e-3);
});

test("the same lines in two orders score alike", async () => {
  const [eng, gle] = [linesOf(TEXT.eng), linesOf(TEXT.gle)];
  const [first, second] = await Promise.all(
    [eng.concat(gle), gle.concat(eng)].map((lines) =>
      lossOf(BASE, fileOf("a.txt", lines.join("\n")), { lossBytes: 4096 }),
    ),
  );
  const apart = (await lossOf(BASE, TEXT.gle)).value - (await lossOf(BASE, TEXT.eng)).value;
  expect(Math.abs(first.value - second.value)).toBeLessThan(apart / 4);
});

test("a loss over unknown tokens is refused", async () => {
  const model = await openModel(FINAL);
  const [[unknownId]] = await model.tokenizer.encode(["#"], "plain");
  const blind = { ...model, tokenizer: { ...model.tokenizer, unknownId } };
  const measuring = measureOne(lossMeasurement(["Tá an aimsir go breá # inniu."]), blind, { backend });
  await expectRefusal(measuring, /% of its tokens are unknown/);
});

describe("text that a run trained on", async () => {
  const lines = linesOf(TEXT.gle);
  const trained = async (changes) => {
    const { checkpoints } = await train(tinyRecipe({ steps: 1, ...changes }));
    return { model: checkpoints[0].directory };
  };
  const run = await trained({ heldOutBytes: 400 });

  test.each([
    ["a.txt", lines.join("\n")],
    ["a.jsonl.gz", gzipSync(jsonLines(lines.toReversed().map((text) => ({ text }))))],
  ])("gives only its held-out rows, as %s too", async (name, content) => {
    const { loss, notices } = await evaluate({ model: run.model, text: { gle: fileOf(name, content) }, ...where });
    expect(loss.gle.bytes).toSatisfy((bytes) => bytes > 0 && bytes < 0.05 * lines.join("").length);
    expect(notices).toEqual([expect.stringContaining("only the part that was held out")]);
  });

  test("is told from other text", async () => {
    expect((await evaluate({ model: run.model, text: { gle: TEXT.eng }, ...where })).notices).toEqual([]);
  });

  test("is left out of a text that it is part of", async () => {
    const others = linesOf(data("gle.txt")).filter((line) => !lines.includes(line));
    const { model } = await trained({ heldOutBytes: 0 });
    expect(await lossOf(model, data("gle.txt"))).toEqual(await lossOf(model, fileOf("a.txt", others.join("\n"))));
  });

  test("is known with separate lines that end in spaces", async () => {
    const file = fileOf("a.txt", lines.map((line) => `${line} \n`).join(""));
    const { model } = await trained({ text: file, heldOutBytes: 0, separateLines: true });
    await expectRefusal(lossOf(model, file, { separateLines: true }), /memorised/);
  });

  test("is known through a link, and in a run that goes on from the checkpoint", async () => {
    const link = join(scratchFolder(), "best");
    symlinkSync((await trained({ heldOutBytes: 0 })).model, link);
    await expectRefusal(lossOf(link, TEXT.gle), /memorised/);
    const { model } = await trained({ base: link, text: TEXT.eng, heldOutBytes: 0 });
    for (const file of [TEXT.gle, TEXT.eng]) await expectRefusal(lossOf(model, file), /memorised/);
  });

  test("is refused by every command where nothing was held out, also in part", async () => {
    const { model } = await trained({ heldOutBytes: 0 });
    const text = { gle: fileOf("head.txt", lines.slice(0, 20).join("\n")) };
    const [pair, out] = [{ base: BASE, model, ...where }, join(scratchFolder(), "out")];
    await expectRefusal(evaluate({ model, text, ...where }), /memorised/);
    await expectRefusal(evaluate({ ...pair, take: "ffn", text }), /memorised/);
    await expectRefusal(attribute({ ...pair, text }), /memorised/);
    await expectRefusal(repair({ ...pair, keep: text, restore: { eng: TEXT.eng }, out }), /memorised/);
    await expectRefusal(check({ base: BASE, checkpoints: model, text, out, ...where }), /memorised/);
  });

  test("is refused for a run of the first format", async () => {
    const folder = scratchFolder();
    cpSync(join(FIXTURES, "releases/v1/run"), folder, { recursive: true });
    await expectRefusal(lossOf(join(folder, "checkpoint-2"), TEXT.gle), /memorised/);
    // Once it is resumed, it has a record like any other.
    await train(await readRecipe(join(FIXTURES, "releases/v1/recipe.yaml"), { out: folder }));
    const { notices } = await evaluate({ model: join(folder, "checkpoint-2"), text: { gle: TEXT.gle }, ...where });
    expect(notices).toEqual([expect.stringContaining("only the part that was held out")]);
  });
});

describe("a record of corpora", async () => {
  const linesFrom = (first, count) => range(count).map((at) => `Line ${first + at} of it.`);
  const recordOf = async (corpora, heldOut = []) => {
    const files = corpora.map((lines) => fileOf("a.txt", lines.join("\n")));
    const samples = (await Promise.all(files.map((file) => samplesToRecord(file)))).flat();
    return new Map([["the run", { formatVersion: 1, runs: [{ samples, heldOut: heldOut.map(lineDigest) }] }]]);
  };
  const scored = async (rows, planned) => {
    const passages = await scoredPassages(rows, { bytes: 1e6, checkpoints: [], planned, reporter: silentReporter });
    return textsInOrder(passages).flatMap((text) => text.split("\n"));
  };
  const footers = ["Share this.", "Read more.", "A stub.", "See also."];
  const large = [...linesFrom(0, 140_000), ...range(50).flatMap(() => footers)];
  const small = range(6).map((at) => linesFrom(1e6 + 100 * at, 100));
  const fresh = linesFrom(2e6, 170);
  const record = await recordOf([large, ...small], [large[7], large[90_000]]);

  test.each([
    ["a head", large.slice(0, 20), [large[7]]],
    ["a half, backwards", large.slice(70_000).reverse(), [large[90_000]]],
    ["lines grouped in a row", [large.slice(89_900, 90_100).join("\n")], [large[90_000]]],
    ["six corpora in one", [...small.flat(), fresh[0]], [fresh[0]]],
    ["a small share", [...small[0].slice(0, 30), ...fresh], fresh],
  ])("knows %s", async (_, rows, left) => expect(await scored(rows, record)).toEqual(left));

  test("lets other text pass, though it shares footers and a line or two", async () => {
    const text = [...footers, ...fresh.slice(0, 10), large[0], large[0], large[0], small[0][0]];
    expect(await scored(text, record)).toEqual(text);
  });
});
