// The paths that only large inputs take: scratch files, strips of the score matrix, and slices of the head.

import { readdirSync } from "node:fs";
import { expect, test } from "vitest";
import { listOf, rowsOfWidth } from "../../src/backend/backend.js";
import { memoryTensor } from "../../src/checkpoint/tensor.js";
import { logProbabilities } from "../../src/engine/head.js";
import { nextTokens } from "../../src/measure/decoding.js";
import { Spool } from "../../src/measure/retrieval.js";
import { matchSentences } from "../../src/measure/sentence-vectors.js";
import { openModel } from "../../src/model/model.js";
import { mean, range, sum } from "../../src/support/lists.js";
import { Random } from "../../src/support/random.js";
import { BASE, backend, contextWith, expectClose } from "../fixtures.js";
import { scratchFolder } from "../scratch.js";

const random = new Random(1);
const normals = (count) => new Float32Array(count).map(() => random.normal());
const bestOf = (values) => values.indexOf(Math.max(...values));

function products(left, right, width) {
  const rowsOf = (values) => range(values.length / width).map((row) => values.subarray(row * width, (row + 1) * width));
  const others = rowsOf(right);
  return rowsOf(left).map((row) =>
    others.map((other) => row.reduce((total, value, at) => total + value * other[at], 0)),
  );
}

function unitVectors(values, width) {
  return values.map(
    (value, at) => value / Math.hypot(...values.subarray(at - (at % width), at - (at % width) + width)),
  );
}

async function match(first, second, width) {
  const pairs = first.length / width;
  const [firstRows, secondRows] = [0, pairs].map((start) =>
    listOf(Int32Array.from(range(pairs), (row) => start + row)),
  );
  const vectors = rowsOfWidth(Float32Array.from([...first, ...second]), width);
  return (await matchSentences({ vectors, firstRows, secondRows, pairs }, false, backend)).matches;
}

test("a spool gives back what did not fit in memory, and leaves no file", async () => {
  const folder = scratchFolder();
  const spool = new Spool(50, folder);
  const arrays = range(6).map((index) => normals(5 + index));
  for (const [index, values] of arrays.entries()) await spool.add(`key ${index % 2}`, values);
  expect(readdirSync(folder)).toEqual([]);
  expect(await spool.take("key 1")).toEqual([arrays[1], arrays[3], arrays[5]]);
  expect(await spool.take("key 0")).toEqual([arrays[0], arrays[2], arrays[4]]);
  await spool.close();
});

test("matching in strips equals matching on the whole matrix", async () => {
  const [count, width] = [2100, 6];
  const own = normals(count * width);
  const [first, second] = [own, own.map((value) => value + 0.25 * random.normal())].map((values) =>
    unitVectors(values, width),
  );
  const rows = products(first, second, width);
  const columns = range(count).map((column) => rows.map((row) => row[column]));
  const near = (line) => mean(Float64Array.from(line).sort().subarray(-4));
  const [rowMeans, columnMeans] = [rows.map(near), columns.map(near)];
  const found = (lines, means, otherMeans) =>
    lines.map((line, at) =>
      Number(bestOf(line.map((value, other) => value / ((means[at] + otherMeans[other]) / 2 + 1e-6))) === at),
    );
  const { margin, unstable } = await match(first, second, width);
  expect(margin).toEqual({
    forward: found(rows, rowMeans, columnMeans),
    backward: found(columns, columnMeans, rowMeans),
  });
  expect(Math.abs(mean(margin.forward) - 0.5)).toBeLessThan(0.4);
  expect(unstable).toBe(false);
});

test("a margin whose denominator is negative is flagged", async () => {
  const first = normals(40).map(Math.abs);
  expect(
    (
      await match(
        first,
        first.map((value) => -value),
        4,
      )
    ).unstable,
  ).toBe(true);
});

test("a head in slices and blocks equals one softmax", async () => {
  const base = await openModel(BASE);
  const [vocabularySize, hiddenSize, rowCount] = [8500, 4, 2100];
  const [head, normed] = [normals(vocabularySize * hiddenSize), normals(rowCount * hiddenSize)];
  const architecture = { ...base.architecture, vocabularySize, hiddenSize };
  const model = {
    ...base,
    architecture,
    tensors: new Map([["lm_head.weight", memoryTensor(head, [vocabularySize, hiddenSize])]]),
  };
  const rows = { buffer: backend.upload(rowsOfWidth(normed, hiddenSize)), rows: rowCount };
  const logits = products(normed, head, hiddenSize);
  const targets = range(300).map(() => ({
    row: rowCount - 1 - random.below(200),
    token: random.below(vocabularySize),
  }));
  const expected = targets.map(({ row, token }) => logits[row][token] - Math.log(sum(logits[row].map(Math.exp))));
  expectClose(await logProbabilities(model, rows, targets, contextWith()), expected, 1e-4);
  const drafts = range(rowCount).map(() => ({ prompt: [], ids: [] }));
  expect([...(await nextTokens(model, rows, drafts, contextWith()))]).toEqual(logits.map(bestOf));
});
