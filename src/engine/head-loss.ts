// The head's cross-entropy and its gradient, for some rows. The vocabulary goes in slices, twice: the first time
// finds each row's total, and keeps the logits for the second.
import {
  awaitedLater,
  type Backend,
  type Buffers,
  collect,
  type DeviceBuffer,
  type Inputs,
  rowsOfWidth,
  type Span,
  spansOf,
} from "../backend/backend.js";
import { differentiate } from "../graph/differentiable.js";
import { ANY_SIZE } from "../graph/gradient-rules.js";
import type { Graph, Value } from "../graph/graph.js";
import type { Architecture } from "../model/architecture.js";
import { headName } from "../model/layout.js";
import { headOf, heldName, type Weights } from "../model/model.js";
import { Modules } from "../model/sublayers/modules.js";
import type { GradientSink } from "./gradient-sink.js";
import { graphKeyOf } from "./stages.js";

export interface ScoredRows {
  /** Of the whole text. */
  block: Span;
  /** [T, D], after the final norm. */
  normed: DeviceBuffer;
  /** Its gradient is added here, if it is wanted. */
  gradient: DeviceBuffer | null;
  targets: Int32Array;
  /** How much each row's nats count in the loss. Not negative. */
  weights: Float32Array;
}

/** Gives each row's nats, which arrive later. */
export async function backwardThroughHead(
  model: Weights,
  { block, normed, gradient, targets, weights }: ScoredRows,
  { sink, backend, vocabularyRows }: { sink: GradientSink; backend: Backend; vocabularyRows: number },
): Promise<{ nats: Promise<Float32Array> }> {
  const { architecture } = model;
  const [head, name] = [headOf(model), heldName(model, headName(architecture))];
  const shape = [ANY_SIZE, architecture.hiddenSize];
  const wanted = sink.names.has(name) ? [{ name, localName: "head", shape: head.shape, axis: 0 }] : [];
  const form = sink.formOf(wanted);
  const programs = differentiate({
    key: `head ${graphKeyOf(architecture)}`,
    shapes: { input: shape, head: shape },
    returned: [],
    ...form,
    summed: [...(gradient ? ["input"] : []), ...form.summed],
    savesProducts: true,
    build: (graph) => buildSlice(graph, architecture),
  });
  const column = (values: Float32Array | Int32Array): DeviceBuffer => backend.upload(rowsOfWidth(values, 1));
  const fixed = { input: normed, weights: column(weights), logWeights: column(weights.map(Math.log)) };
  let carried: Buffers = {
    logTotals: column(new Float32Array(targets.length).fill(-1e30)),
    picked: column(new Float32Array(targets.length)),
  };
  const slices = [];
  for (const rows of spansOf(head.shape[0], vocabularyRows)) {
    const holds = (target: number): boolean => target >= rows.start && target < rows.end;
    const own = {
      columns: column(targets.map((target) => (holds(target) ? target - rows.start : 0))),
      holds: column(Float32Array.from(targets, (target) => Number(holds(target)))),
    };
    const slice = await backend.load(head, { rows });
    const outputs = await backend.run(programs.forward, { ...fixed, ...own, ...carried, head: slice });
    backend.free(slice, ...Object.values(carried));
    const { "new logTotals": logTotals, "new picked": picked, ...saved } = outputs;
    for (const buffer of Object.values(saved)) backend.keep(buffer);
    carried = { logTotals, picked };
    slices.push({ rows, buffers: { ...own, ...saved } });
  }
  for (const { rows, buffers } of slices) {
    const open = await sink.open(wanted.map((own) => ({ ...own, rows })));
    const slice = await backend.load(head, { rows });
    const inputs: Inputs = { ...fixed, ...buffers, ...carried, ...open.inputs, head: slice };
    const into: Buffers = { ...open.into };
    if (gradient) inputs["sum of input"] = into["gradient of input"] = gradient;
    open.take(block, await backend.run(programs.backward, inputs, into));
    backend.free(slice, ...Object.values(buffers));
    await open.close();
  }
  backend.free(fixed.weights, fixed.logWeights);
  const nats = collect(backend, carried).then(({ logTotals, picked }) =>
    logTotals.map((total, row) => total - picked[row]),
  );
  return { nats: awaitedLater(nats) };
}

/** The gradient of a row's logits is its weight times (softmax - one-hot). */
function buildSlice(graph: Graph, architecture: Architecture): { result: Value; seed: Value } {
  const logits = new Modules(graph, architecture).logits(graph.input("input"), graph.input("head"), false);
  const [columns, holds, logTotals] = [graph.input("columns", "int32"), graph.input("holds"), graph.input("logTotals")];
  const own = graph.multiply(graph.apply("GatherElements", [logits, columns], { axis: 1 }), holds);
  graph.output("new picked", graph.add(graph.input("picked"), own));
  // The slice's own total comes first, where LogSumExp needs a value of ordinary size.
  graph.output(
    "new logTotals",
    graph.apply("LogSumExp", [graph.concat([graph.apply("LogSumExp", [logits]), logTotals], 1)]),
  );
  const shares = graph.apply("Exp", [graph.subtract(logits, graph.subtract(logTotals, graph.input("logWeights")))]);
  const pulls = graph.apply("Neg", [graph.multiply(holds, graph.input("weights"))]);
  return {
    result: logits,
    seed: graph.apply("ScatterElements", [shares, columns, pulls], { axis: 1, reduction: "add" }),
  };
}
