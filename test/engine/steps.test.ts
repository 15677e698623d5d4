import { join } from "node:path";
import { expect, test, vi } from "vitest";
import { rowsOfWidth } from "../../src/backend/backend.js";
import { forward } from "../../src/engine/forward.js";
import { PromptTree } from "../../src/engine/prompt-tree.js";
import { GrowingTree } from "../../src/engine/steps.js";
import { nextTokens } from "../../src/measure/decoding.js";
import { openModel } from "../../src/model/model.js";
import { range } from "../../src/support/lists.js";
import { randomFor } from "../../src/support/random.js";
import { BASE, backend, contextWith, expectClose, FAMILIES } from "../fixtures.js";

const PROMPTS = [[5, 6, 7, 8], [5, 6, 9], [5, 6, 9], [11], [12, 13]];
const ANSWERS = [12, 2, 11, 3, 12].map((length, item) => range(length).map((at) => 20 + 13 * item + at));

test.each(["mistral", "gemma4", "qwen3.5-moe"])(
  "%s: texts that outgrow their room wait and come back, and each step gives what one pass does",
  async (name) => {
    const model = await openModel(join(FAMILIES, name));
    const context = contextWith();
    const width = model.architecture.hiddenSize;
    const rowOf = (values, row) => [...values.subarray(row * width, (row + 1) * width)];

    const expected = [];
    const prefixes = ANSWERS.flatMap((ids, item) => ids.map((_, at) => [...PROMPTS[item], ...ids.slice(0, at + 1)]));
    await forward([model], new PromptTree(prefixes), context, ({ text }) => ({
      async onOutput(_members, buffer) {
        const values = await backend.read(buffer);
        for (const { index, lastRow } of text.sequences) expected[index] = rowOf(values, lastRow);
      },
    }));

    const plan = { maxTokens: 12, likelyTokens: 3, mostRows: 25, blockRows: 4 };
    const [found, batches] = [ANSWERS.map(() => []), []];
    const prompts = new PromptTree(PROMPTS);
    const zeros = vi.spyOn(backend, "zeros");
    const observe = ({ text, rotations }) => {
      const tree = new GrowingTree(text, PROMPTS.length, plan, rotations, context);
      const branches = text.sequences.map(({ index, lastRow }) => ({
        index,
        promptRow: lastRow,
        ids: [ANSWERS[index][0]],
        rows: [],
      }));
      const takeTokens = async (live, { buffer }) => {
        const values = await backend.read(buffer);
        batches.push(live.map(({ index }) => index));
        for (const [row, { index }] of live.entries()) found[index].push(rowOf(values, row));
        const unfinished = live.filter(({ index, ids }) => ids.length < ANSWERS[index].length);
        for (const { index, ids } of unfinished) ids.push(ANSWERS[index][ids.length]);
        return unfinished;
      };
      return {
        stateOf: tree.stateOf,
        onOutput: () => tree.grow(model, branches, takeTokens),
        finish: () => tree.free(),
      };
    };
    await forward([model], prompts, context, observe, { extraPositions: plan.maxTokens });
    const keyRows = zeros.mock.calls.flatMap(([shape, options]) =>
      options?.isNarrow ? shape[0] - prompts.rowCount : [],
    );
    zeros.mockRestore();

    expectClose(found.flat(), expected, 1e-4);
    // All start together, though at their longest only two would fit.
    expect([batches[0].length, batches.at(-1), keyRows[0], Math.max(...keyRows)]).toEqual([5, [4], 15, 25]);
    expect(batches.length).toBeGreaterThan(plan.maxTokens);
  },
);

test.runIf(backend.engine === "torch")("a device draws the tokens that the host draws", async () => {
  const model = await openModel(BASE);
  const [rows, width, random] = [500, model.architecture.hiddenSize, randomFor("rows")];
  const buffer = backend.upload(
    rowsOfWidth(
      new Float32Array(rows * width).map(() => random.normal()),
      width,
    ),
  );
  const draw = async (changes) => {
    const own = Object.create(backend, { budget: { value: { ...backend.budget, ...changes } } });
    for (const call of ["load", "run", "read"]) own[call] = backend[call].bind(backend);
    const drafts = range(rows).map((row) => ({ prompt: [], ids: [], leastTokens: 1, random: randomFor(row) }));
    return [...(await nextTokens(model, { buffer, rows }, drafts, { ...contextWith(), backend: own }))];
  };
  const drawn = await draw({ memoryFlag: "--memory" });
  expect(new Set(drawn).size).toBeGreaterThan(100);
  expect(await draw({ memoryFlag: "--device-memory", vocabularyRows: 77 })).toEqual(drawn);
  backend.free(buffer);
});
