// The text that loss is measured on, through the commands.

import { cpSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { gzipSync } from "node:zlib";
import { describe, expect, test } from "vitest";
import { attribute, check, evaluate, repair, train } from "../../src/index.js";
import { lossMeasurement } from "../../src/measure/loss.js";
import { measureOne } from "../../src/measure/measurement.js";
import { openModel } from "../../src/model/model.js";
import { range } from "../../src/support/lists.js";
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

  test("gives the run's slice where the corpus is too large to record", async () => {
    const file = fileOf("a.txt", lines.flatMap((line) => range(40).map((copy) => `${copy} ${line}`)).join("\n"));
    const { model } = await trained({ text: file, heldOutBytes: 400 });
    expect((await lossOf(model, file)).bytes).toSatisfy((bytes) => bytes > 200 && bytes < 2000);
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
  });
});
