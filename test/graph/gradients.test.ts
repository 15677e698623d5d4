import fc from "fast-check";
import { expect, test } from "vitest";
import { collect } from "../../src/backend/backend.js";
import { ANY_SIZE, RULES } from "../../src/graph/gradient-rules.js";
import { addGradients, pruneGraph } from "../../src/graph/gradients.js";
import { Graph } from "../../src/graph/graph.js";
import { product, sum } from "../../src/support/lists.js";
import { Random } from "../../src/support/random.js";
import { backend } from "../fixtures.js";

const run = async (program, feeds) => collect(backend, await backend.run(program, feeds));
const epsilon = { axis: -1, epsilon: { float: 0.1 } };
const plain =
  (operator, attributes = {}) =>
  (graph, inputs) =>
    graph.apply(operator, inputs, attributes);

/** As a router's. They go by an input that takes no step, so they stay the same. */
const picksOf = (graph, logits, count) =>
  graph.detach(graph.applyMany("TopK", [logits, graph.integers([count])], 2)[1]);

/** A tree with long runs and a short branch, and a window that cuts the longest. */
const layout = backend.layOut({
  parents: Int32Array.of(-1, 0, 1, 2, 3, 2, -1, 6, 7),
  positions: Int32Array.of(0, 1, 2, 3, 4, 3, 0, 1, 2),
  block: { start: 0, end: 9 },
  queries: Int32Array.from({ length: 9 }, (_, row) => row),
  past: { count: 0, places: new Int32Array() },
  window: 4,
});

/** The operator, the shapes of its inputs as "2x3 3", how it is applied, and its result's shape if that is not the first's. */
const CASES = [
  ...["Relu", "Silu", "Tanh", "Gelu", "Exp", "Softplus", "Sigmoid", "Softmax"].map((name) => [
    name,
    "3x5",
    plain(name),
  ]),
  ["Gelu", "3x5", plain("Gelu", { approximate: "tanh" })],
  ["Add", "2x3x4 3x1", plain("Add")],
  ["Sub", "3x1 3x4", plain("Sub"), "3x4"],
  ["Cast", "3x5", plain("Cast", { to: 1 })],
  ["Transpose", "3x5", (graph, [value]) => graph.transpose(value, [1, 0]), "5x3"],
  ["ReduceSum", "3x5", (graph, [value]) => graph.reduce("ReduceSum", value, -1), "3x1"],
  ...["TopK", "GatherElements"].map((name, more) => [
    name,
    "3x5 3x5",
    (graph, [value, logits]) => graph.apply("GatherElements", [value, picksOf(graph, logits, 1 + more)], { axis: 1 }),
    `3x${1 + more}`,
    1,
  ]),
  [
    "Gather",
    "3x5 4x3",
    (graph, [value, logits]) => graph.gather(value, graph.reshape(picksOf(graph, logits, 1), [-1])),
    "4x5",
    1,
  ],
  ["Mul", "4 3x4", plain("Mul"), "3x4"],
  ["Mul", "3x4", (graph, [value]) => graph.multiply(value, value)],
  ["Gemm", "3x4 4x5 5", plain("Gemm"), "3x5"],
  ["Gemm", "3x4 5x4", plain("Gemm", { transB: 1 }), "3x5"],
  ["Gemm", "3x4 2x4 2", plain("Gemm", { transB: 1 }), "3x2"],
  ["RMSNormalization", "3x6 6", plain("RMSNormalization", epsilon)],
  ["LayerNormalization", "3x6 6 6", plain("LayerNormalization", epsilon)],
  ["Reshape", "2x3x4", (graph, [value]) => graph.apply("Tanh", [graph.reshape(value, [0, -1])]), "2x12"],
  ["Split", "3x4", (graph, [value]) => graph.multiply(...graph.split(value, [2, 2])), "3x2"],
  ...[0, 1.5].map((softcap) => [
    "TreeAttention",
    "9x8 9x4 9x4",
    (graph, inputs) =>
      graph.attention(...inputs, graph.input("layout", "layout"), {
        heads: 4,
        keyValueHeads: 2,
        headSize: 2,
        scale: 0.7,
        softcap,
      }),
  ]),
  [
    "RotaryEmbedding",
    "1x3x12 1x3x2 1x3x2",
    plain("RotaryEmbedding", { num_heads: 2, rotary_embedding_dim: 4 }),
    undefined,
    1,
  ],
];

test("every rule has a case below", () => {
  // No backend runs these alone. test/train/step.test.ts holds their gradients to PyTorch's.
  const composite = ["DeltaRule", "Experts"];
  expect(new Set([...CASES.map(([operator]) => operator), ...composite])).toEqual(new Set(Object.keys(RULES)));
});

test.each(CASES.map((row, index) => [row[0], row[1], index]))(
  "the gradient of %s on %s equals a finite difference",
  async (_operator, shapeText, index) => {
    const [, , apply, resultText, wantedCount] = CASES[index];
    const resultShape = (resultText ?? shapeText.split(" ")[0]).split("x").map(Number);
    const shapes = Object.fromEntries(shapeText.split(" ").map((text, at) => [`x${at}`, text.split("x").map(Number)]));
    const wanted = Object.keys(shapes).slice(0, wantedCount);
    const resultIn = (graph) =>
      apply(
        graph,
        Object.keys(shapes).map((name) => graph.input(name)),
      );
    const forward = { key: `forward ${index}`, build: (graph) => graph.output("result", resultIn(graph)) };
    const backward = {
      key: `backward ${index}`,
      build(graph) {
        const result = resultIn(graph);
        const gradients = addGradients(graph, {
          result,
          seed: graph.input("seed"),
          wanted,
          shapes: { ...shapes, layout: [] },
        });
        for (const [at, name] of wanted.entries()) graph.output(`by ${name}`, gradients[at]);
      },
    };
    const dot = (left, right) => sum(Array.from(left, (value, at) => value * right[at]));

    const agrees = async (seed) => {
      const random = new Random(seed);
      // Away from zero, where Relu bends.
      const draw = (length) =>
        Float32Array.from({ length }, () => (random.below(2) ? 1 : -1) * (0.1 + random.uniform()));
      const feeds = Object.fromEntries(
        Object.entries(shapes).map(([name, shape]) => [name, { values: draw(product(shape)), shape }]),
      );
      const weights = draw((await run(forward, { ...feeds, layout })).result.length);
      const gradients = await run(backward, { ...feeds, layout, seed: { values: weights, shape: resultShape } });
      for (const name of wanted) {
        const { values, shape } = feeds[name];
        const direction = draw(values.length);
        const lossAt = async (step) => {
          const moved = { values: values.map((value, at) => value + step * direction[at]), shape };
          return dot((await run(forward, { ...feeds, layout, [name]: moved })).result, weights);
        };
        expect(gradients[`by ${name}`]).toHaveLength(values.length);
        expect(dot(gradients[`by ${name}`], direction)).toBeCloseTo(
          ((await lossAt(0.005)) - (await lossAt(-0.005))) / 0.01,
          2,
        );
      }
    };
    await fc.assert(fc.asyncProperty(fc.nat(), agrees), { seed: 1, numRuns: 5 });
  },
);

function twoProducts() {
  const graph = new Graph();
  const hidden = graph.linear(graph.input("rows"), graph.input("lower"));
  const result = graph.linear(hidden, graph.input("upper"));
  const shapes = { rows: [ANY_SIZE, 4], lower: [4, 4], upper: [4, 4] };
  return { graph, hidden, request: { result, seed: graph.input("seed"), shapes } };
}

const productsIn = (graph) => graph.nodes.filter((node) => ["Gemm", "ProductOverRows"].includes(node.operator)).length;

test.each([
  [["upper"], 1],
  [["lower"], 2],
  [["rows", "lower", "upper"], 4],
])("the gradients of %j take %d more products", (wanted, count) => {
  const { graph, request } = twoProducts();
  addGradients(graph, { ...request, wanted });
  expect(productsIn(graph)).toBe(2 + count);
});

test("pruning keeps only what lies between the inputs and the outputs", () => {
  const { graph, hidden, request } = twoProducts();
  graph.output("gradient", addGradients(graph, { ...request, wanted: ["upper"] })[0]);
  graph.input(hidden);
  pruneGraph(graph);
  expect(productsIn(graph)).toBe(1);
  expect([...graph.inputs.keys()]).toEqual(["seed", hidden]);
});

test("a gradient that cannot be found is an error, never a zero", () => {
  const { graph, request } = twoProducts();
  const attempt = (changes) => () => addGradients(graph, { ...request, wanted: ["lower"], ...changes });
  expect(attempt({ result: graph.apply("Cos", [request.result]) })).toThrow(/no gradient rule for input 0 of Cos/);
  expect(attempt({ wanted: [graph.input("unused")] })).toThrow(/does not depend on unused/);
  expect(attempt({ shapes: {} })).toThrow(/shape of an input of Gemm/);
});
