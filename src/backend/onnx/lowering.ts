// Rewrites our own operators as ONNX's, each in the way that ONNX Runtime runs fastest.
import type { Expansions, Graph, Value } from "../../graph/graph.js";
import type { Dtype } from "../backend.js";
import { attentionInTiles } from "./attention.js";

const TYPE_CODES = { F32: 1, INT64: 7, F16: 10, BF16: 16 };

/** All that makes one lowering of a program differ from another. */
export interface Form {
  /** The inputs that come as bits of half precision, since the binding cannot be given either such type. */
  halves: [name: string, type: Dtype][];
  /** Of the attention's layout; 0 without one. */
  tiles: number;
  /** ONNX's own Attention operator. Not every device has it, and one that lacks it would hand the work to the CPU. */
  fusesAttention: boolean;
  halfProducts: boolean;
}

export function lower(graph: Graph, form: Form): void {
  const cast = (value: Value, type: keyof typeof TYPE_CODES): Value =>
    graph.apply("Cast", [value], { to: TYPE_CODES[type] });
  // Without the Reshape, which changes nothing, ONNX Runtime drops a cast that is undone again.
  const rounded = (value: Value, type: Dtype): Value =>
    graph.apply("Reshape", [cast(value, type), graph.apply("Shape", [value])]);
  const sigmoid = (value: Value): Value => graph.apply("Sigmoid", [value]);

  const expansions: Expansions = {
    ...attentionInTiles(graph, form),
    Gemm({ inputs, attributes: { isWide, ...attributes } }) {
      if (!form.halfProducts || isWide) return graph.apply("Gemm", inputs, attributes);
      const product = graph.apply(
        "Gemm",
        inputs.map((input) => rounded(input, "F16")),
        attributes,
      );
      return graph.toFloat(graph.apply("Reshape", [product, graph.apply("Shape", [product])]));
    },
    // Gemm's own `transA` is a fifth slower than a Transpose of the narrower operand. The Reshape, which changes
    // nothing, stops ONNX Runtime from folding that Transpose back into the product.
    ProductOverRows({ inputs: [left, right], attributes }) {
      const flip = (value: Value): Value => graph.reshape(graph.transpose(value, [1, 0]), [0, -1]);
      if (attributes.leftIsNarrower) return graph.apply("MatMul", [flip(left), right]);
      return graph.transpose(graph.reshape(graph.apply("MatMul", [flip(right), left]), [0, -1]), [1, 0]);
    },
    Silu: ({ inputs: [input] }) => graph.multiply(input, sigmoid(input)),
    SiluGradient({ inputs: [gradient, input] }) {
      const share = sigmoid(input);
      const slope = graph.add(
        share,
        graph.multiply(graph.multiply(input, share), graph.subtract(graph.scalar(1), share)),
      );
      return graph.multiply(gradient, slope);
    },
    // Any logit minus its log-softmax is the log of the total, and ReduceLogSumExp is not vectorized.
    LogSumExp({ inputs: [logits] }) {
      const [logit, logShare] = [logits, graph.apply("LogSoftmax", [logits])].map((rows) => graph.slice(rows, 1, 0, 1));
      return graph.subtract(logit, logShare);
    },
    // ScatterND is faster, but its threads race where an index repeats.
    AddRows({ inputs: [table, indices, rows] }) {
      const spread = graph.apply("Expand", [graph.reshape(indices, [-1, 1]), graph.apply("Shape", [rows])]);
      return graph.apply("ScatterElements", [table, spread, rows], { axis: 0, reduction: "add" });
    },
    // ONNX Runtime's own is not vectorized.
    ReduceSumSquare: ({ inputs: [input, axes] }) => graph.apply("ReduceSum", [graph.multiply(input, input), axes]),
    Sort: ({ inputs: [input] }) =>
      graph.applyMany("TopK", [input, graph.apply("Shape", [input], { start: -1 })], 2, { largest: 0 })[0],
    SumsBefore: ({ inputs: [input] }) => graph.apply("CumSum", [input, graph.integers([-1])], { exclusive: 1 }),
    SumsAfter: ({ inputs: [input] }) =>
      graph.apply("CumSum", [input, graph.integers([-1])], { exclusive: 1, reverse: 1 }),
    ZerosLike: ({ inputs: [input] }) => graph.apply("ConstantOfShape", [graph.apply("Shape", [input])]),
    RoundTo: ({ inputs: [input], attributes }) => graph.toFloat(rounded(input, attributes.type as Dtype)),
  };
  graph.expand(expansions);

  const rest = graph.nodes.splice(0);
  for (const [name, type] of form.halves) {
    if (!graph.inputs.delete(name as Value)) continue;
    const half = graph.apply("BitCast", [graph.input(bitsName(name), "uint16")], { to: TYPE_CODES[type] });
    graph.nodes.push({
      operator: "Cast",
      inputs: [half],
      outputs: [name as Value],
      attributes: { to: TYPE_CODES.F32 },
    });
  }
  graph.nodes.push(...rest);
  for (const [name, type] of graph.inputs) if (type === "layout") graph.inputs.delete(name);
}

export function bitsName(name: string): string {
  return `bits of ${name}`;
}
