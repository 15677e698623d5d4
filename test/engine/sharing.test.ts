import { join } from "node:path";
import fc from "fast-check";
import { expect, test } from "vitest";
import { PromptTree, sequenceRows } from "../../src/engine/prompt-tree.js";
import { copiesNeeded, visitsOf } from "../../src/engine/stages.js";
import { hybridOf } from "../../src/model/hybrid.js";
import { openModel } from "../../src/model/model.js";
import { select } from "../../src/model/selector.js";
import { range } from "../../src/support/lists.js";
import { Random } from "../../src/support/random.js";
import { BASE, BLOCK_ROWS, expectClose, FAMILIES, FINAL, score } from "../fixtures.js";
import { RUNS_SLOW } from "../slow.js";

const base = await openModel(BASE);
const model = await openModel(FINAL);
const hybrid = (selector) => hybridOf(base, model, select(model.architecture, selector));

/** Each request starts with a part of an earlier one, so that the tree branches at every depth. */
function branchingRequests(count, longest, seed) {
  const random = new Random(seed);
  const requests = [];
  for (const _ of range(count)) {
    const earlier = requests[random.below(requests.length + 1)]?.ids ?? [];
    const ids = earlier.slice(0, random.below(earlier.length + 1));
    const length = Math.max(2, ids.length + random.below(longest - ids.length + 1));
    while (ids.length < length) ids.push(random.below(250));
    requests.push({ ids, scored: 1 + random.below(Math.min(5, length - 1)) });
  }
  return requests;
}

test("a packed tree gives back every sequence, with each prefix stored once", () => {
  const sequences = fc.array(fc.array(fc.nat(2), { minLength: 1, maxLength: 8 }), { minLength: 1, maxLength: 20 });
  fc.assert(
    fc.property(sequences, fc.integer({ min: 1, max: 60 }), (given, maxRows) => {
      const tree = new PromptTree(given);
      const prefixes = new Set(given.flatMap((ids) => ids.map((_, end) => String(ids.slice(0, end + 1)))));
      expect(tree.rowCount).toBe(prefixes.size);
      const back = [];
      for (const text of tree.chunks(maxRows)) {
        expect(text.tokens.length).toBeLessThanOrEqual(Math.max(maxRows, tree.longest));
        for (const { index, lastRow } of text.sequences) {
          back[index] = Array.from(sequenceRows(text, lastRow), (row) => text.tokens[row]);
        }
      }
      expect(back).toEqual(given);
    }),
    { seed: 1 },
  );
});

test.each(["gpt2", "gemma4", "qwen3.5-moe", ...(RUNS_SLOW ? ["llama", "mistral", "gemma3", "gpt-neox"] : [])])(
  "%s: sharing prompts, across blocks and in any chunks, changes no score",
  async (name) => {
    const own = await openModel(join(FAMILIES, name));
    const requests = branchingRequests(50, 250, 3);
    expect(new PromptTree(requests.map(({ ids }) => ids)).rowCount).toBeGreaterThan(3 * BLOCK_ROWS);
    const alone = [];
    for (const request of requests) alone.push(...(await score([own], [request]))[0]);
    for (const chunkRows of [undefined, 1500, 1])
      expectClose((await score([own], requests, chunkRows))[0], alone, 1e-4);
  },
);

test("a sequence longer than a block attends across blocks", async () => {
  const random = new Random(5);
  const ids = range(2 * BLOCK_ROWS + 100).map(() => random.below(250));
  // The short sequences sort first, and so move the edges of the blocks to other places in the long one.
  const before = range(7).map((token) => ({ ids: [0, token, ...ids.slice(0, 60)], scored: 1 }));
  const request = { ids: [1, ...ids], scored: 40 };
  const [[alone]] = await score([model], [request]);
  expectClose((await score([model], [request, ...before]))[0][0], alone, 1e-3);
  const [[otherStart]] = await score(
    [model],
    [{ ids: [1, ...ids.slice(0, 900).reverse(), ...ids.slice(900)], scored: 40 }],
  );
  expect(Math.abs(otherStart - alone)).toBeGreaterThan(1e-2);
});

test("hybrids that share work score as they do alone", async () => {
  const selectors = [
    "",
    "layers@3-5",
    "layers@5",
    "ffn@3",
    "attention@0-2",
    "head",
    "final-norm",
    "embeddings",
    "layers@5",
  ];
  const models = selectors.map(hybrid);
  const requests = branchingRequests(12, 60, 4);
  const alone = [];
  for (const one of models) alone.push((await score([one], requests))[0]);
  expect(new Set(alone.map(String)).size).toBe(selectors.length - 1);
  for (const chunkRows of [undefined, 100]) expectClose(await score(models, requests, chunkRows), alone, 1e-4);
});

test("a sublayer runs once for all hybrids that agree up to it", () => {
  const runs = (selectors) => visitsOf(selectors.map(hybrid)).filter(({ stage }) => stage?.sublayers.length).length;
  expect(runs(["", "layers@3-5", "layers@5", "head"])).toBe(2 * (6 + 3 + 1));
  expect(runs(["", "ffn@3"])).toBe(2 * 6 + 5);
  expect(copiesNeeded(visitsOf(range(6).map((first) => hybrid(`layers@${first}-5`))))).toBe(2);
});
