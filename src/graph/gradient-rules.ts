// What differentiation needs to know about each operator: the shapes it makes, and its gradient as more nodes.
// Shapes are worked out here and not asked for at run time, since a Shape node would keep its input alive.
import { product, range } from "../support/lists.js";
import type { Graph, GraphNode, Value } from "./graph.js";

/** The size of an axis that is known only at run time. A reshaped value may have one such axis. */
export const ANY_SIZE = Number.NaN;

export type Shape = readonly number[];

export interface Site extends GraphNode {
  graph: Graph;
  /** Of the inputs. */
  shapes: Shape[];
}

interface Rule {
  /** Of the outputs. Default: that of the first input. */
  shapes?(site: Site): Shape[];
  /** From the outputs' gradients to a maker of each input's, which is called only if that gradient is needed. */
  backward(site: Site, gradients: Value[]): (() => Value)[];
}

function integersAt({ graph, inputs, operator }: Site, index: number): number[] {
  const constant = graph.constants.get(inputs[index]);
  if (!constant) throw new Error(`Input ${index} of ${operator} must be a constant to find a gradient.`);
  return [...constant.values].map(Number);
}

function broadcast({ shapes: [left, right] }: Site): Shape[] {
  const rank = Math.max(left.length, right.length);
  const sizeAt = (shape: Shape, axis: number): number => shape.at(axis - rank) ?? 1;
  return [range(rank).map((axis) => Math.max(sizeAt(left, axis), sizeAt(right, axis)))];
}

const reshapeTo = (graph: Graph, value: Value, shape: Shape): Value =>
  graph.reshape(
    value,
    shape.map((size) => (Number.isNaN(size) ? -1 : size)),
  );

/** Undoes broadcasting: sums a gradient of shape `whole` over the axes along which the input at `index` was repeated. */
function sumToInput({ graph, shapes }: Site, index: number, gradient: Value, whole: Shape): Value {
  const shape = shapes[index];
  const axes = range(whole.length).filter((axis) => (shape.at(axis - whole.length) ?? 1) === 1 && whole[axis] !== 1);
  if (axes.length === 0 && shape.length === whole.length) return gradient;
  const total = axes.length > 0 ? graph.apply("ReduceSum", [gradient, graph.integers(axes)]) : gradient;
  return reshapeTo(graph, total, shape);
}

function elementwise(
  gradientOf: (graph: Graph, gradient: Value, input: Value, output: Value, site: Site) => Value,
): Rule {
  return {
    backward: (site, [gradient]) => [() => gradientOf(site.graph, gradient, site.inputs[0], site.outputs[0], site)],
  };
}

function geluSlope(graph: Graph, input: Value, approximate: boolean): Value {
  const one = graph.scalar(1);
  const square = graph.multiply(input, input);
  if (!approximate) {
    const below = graph.scale(graph.add(graph.apply("Erf", [graph.scale(input, Math.SQRT1_2)]), one), 0.5);
    const density = graph.scale(graph.apply("Exp", [graph.scale(square, -0.5)]), 1 / Math.sqrt(2 * Math.PI));
    return graph.add(below, graph.multiply(input, density));
  }
  // The tanh form is x·σ(u), with u = a·x + b·x³.
  const linear = 2 * Math.sqrt(2 / Math.PI);
  const polynomial = (cubic: number): Value =>
    graph.multiply(input, graph.add(graph.scale(square, cubic * linear), graph.scalar(linear)));
  const share = graph.apply("Sigmoid", [polynomial(0.044715)]);
  const growth = graph.multiply(graph.subtract(one, share), polynomial(3 * 0.044715));
  return graph.multiply(share, graph.add(growth, one));
}

/** Over the last axis. Layer normalization is RMS normalization of centred rows. */
function normalization(centres: boolean): Rule {
  return {
    backward(site, [given]) {
      const { graph, inputs, attributes, shapes } = site;
      const gradient = graph.toFloat(given);
      const mean = (value: Value): Value => graph.reduce("ReduceMean", value, -1);
      const centre = (value: Value): Value => (centres ? graph.subtract(value, mean(value)) : value);
      const epsilon = graph.scalar((attributes.epsilon as { float: number }).float);
      const rows = centre(graph.toFloat(inputs[0]));
      const spread = graph.apply("Sqrt", [graph.add(mean(graph.multiply(rows, rows)), epsilon)]);
      const inverse = graph.apply("Reciprocal", [spread]);
      const unit = graph.multiply(rows, inverse);
      return [
        () => {
          const scaled = graph.multiply(gradient, inputs[1]);
          const along = graph.multiply(unit, mean(graph.multiply(scaled, unit)));
          return graph.multiply(graph.subtract(centre(scaled), along), inverse);
        },
        () => sumToInput(site, 1, graph.multiply(gradient, unit), shapes[0]),
        () => sumToInput(site, 2, gradient, shapes[0]),
      ];
    },
  };
}

function gemmShape({ shapes: [rows, weight], attributes }: Site): Shape {
  return [rows[0], weight[attributes.transB ? 0 : 1]];
}

/** Each covers its operator as this project uses it: Gemm has no `transA`, a mixer no past, and Transpose two axes. */
export const RULES: Readonly<Record<string, Rule | undefined>> = {
  Relu: elementwise((graph, gradient, _input, output) => graph.multiply(gradient, graph.apply("Sign", [output]))),
  Silu: elementwise((graph, gradient, input) => graph.apply("SiluGradient", [gradient, input])),
  Tanh: elementwise((graph, gradient, _input, output) =>
    graph.multiply(gradient, graph.subtract(graph.scalar(1), graph.multiply(output, output))),
  ),
  Gelu: elementwise((graph, gradient, input, _output, { attributes }) =>
    graph.multiply(gradient, geluSlope(graph, input, attributes.approximate === "tanh")),
  ),
  Cast: elementwise((_graph, gradient) => gradient),
  Exp: elementwise((graph, gradient, _input, output) => graph.multiply(gradient, output)),
  Softplus: elementwise((graph, gradient, input) => graph.multiply(gradient, graph.apply("Sigmoid", [input]))),
  Sigmoid: elementwise((graph, gradient, _input, output) =>
    graph.multiply(gradient, graph.multiply(output, graph.subtract(graph.scalar(1), output))),
  ),
  Softmax: elementwise((graph, gradient, _input, output) =>
    graph.multiply(output, graph.subtract(gradient, graph.reduce("ReduceSum", graph.multiply(gradient, output), -1))),
  ),
  DeltaRule: {
    shapes: ({ shapes }) => [shapes[2], shapes[2]],
    backward: ({ graph, inputs, outputs }, [gradient]) =>
      graph.applyMany("DeltaRuleGradient", [...inputs, outputs[1], gradient], 5).map((own) => () => own),
  },
  TopK: { shapes: (site) => range(2).map(() => site.shapes[0].with(-1, integersAt(site, 1)[0])), backward: () => [] },
  Experts: {
    backward({ graph, inputs }, [gradient]) {
      const [ofRows, ofShares] = graph.applyMany("ExpertsGradient", [...inputs, gradient], 2);
      return [() => ofRows, () => graph.scale(inputs[1], 0), () => ofShares];
    },
  },
  TreeAttention: {
    backward({ graph, inputs, attributes }, [gradient]) {
      const gradients = graph.applyMany("TreeAttentionGradient", [...inputs, gradient], 3, attributes);
      return gradients.map((own) => () => own);
    },
  },
  RotaryEmbedding: elementwise((graph, gradient, _input, _output, { inputs: [, cos, sin], attributes }) =>
    graph.apply("RotaryEmbedding", [gradient, cos, graph.apply("Neg", [sin])], attributes),
  ),
  RMSNormalization: normalization(false),
  LayerNormalization: normalization(true),
  Add: {
    shapes: broadcast,
    backward: (site, [gradient]) => [0, 1].map((index) => () => sumToInput(site, index, gradient, broadcast(site)[0])),
  },
  Sub: {
    shapes: broadcast,
    backward: (site, [gradient]) =>
      [1, -1].map((sign, index) => () => sumToInput(site, index, site.graph.scale(gradient, sign), broadcast(site)[0])),
  },
  Mul: {
    shapes: broadcast,
    backward: (site, [gradient]) =>
      [0, 1].map(
        (index) => () =>
          sumToInput(site, index, site.graph.multiply(gradient, site.inputs[1 - index]), broadcast(site)[0]),
      ),
  },
  Gemm: {
    shapes: (site) => [gemmShape(site)],
    backward(site, [gradient]) {
      const { graph, inputs, attributes, shapes } = site;
      const [rows, weight] = inputs;
      const [left, right] = attributes.transB ? [gradient, rows] : [rows, gradient];
      return [
        () => graph.apply("Gemm", [gradient, weight], { transB: attributes.transB ? 0 : 1 }),
        () => graph.apply("ProductOverRows", [left, right], { leftIsNarrower: Number(shapes[1][0] <= shapes[1][1]) }),
        () => sumToInput(site, 2, gradient, gemmShape(site)),
      ];
    },
  },
  Reshape: {
    shapes(site) {
      const [shape] = site.shapes;
      const sizes = integersAt(site, 1).map((size, axis) => (size === 0 ? shape[axis] : size));
      return [sizes.map((size) => (size === -1 ? product(shape) / -product(sizes) : size))];
    },
    backward: ({ graph, shapes }, [gradient]) => [() => reshapeTo(graph, gradient, shapes[0])],
  },
  Transpose: {
    shapes: ({ shapes }) => [shapes[0].toReversed()],
    backward: ({ graph }, [gradient]) => [() => graph.transpose(gradient, [1, 0])],
  },
  ReduceSum: {
    shapes: (site) => [site.shapes[0].with(integersAt(site, 1)[0], 1)],
    backward(site, [gradient]) {
      const [axis] = integersAt(site, 1);
      return [
        () =>
          site.graph.concat(
            range(site.shapes[0].at(axis) ?? 0).map(() => gradient),
            axis,
          ),
      ];
    },
  },
  Gather: {
    shapes: ({ shapes: [table, indices] }) => [[...indices, ...table.slice(1)]],
    backward: ({ graph, inputs: [table, indices] }, [gradient]) => [
      () => graph.apply("AddRows", [graph.apply("ZerosLike", [table]), indices, gradient]),
    ],
  },
  GatherElements: {
    shapes: ({ shapes }) => [shapes[1]],
    backward: ({ graph, inputs: [table, indices], attributes }, [gradient]) => [
      () =>
        graph.apply("ScatterElements", [graph.apply("ZerosLike", [table]), indices, gradient], {
          ...attributes,
          reduction: "add",
        }),
    ],
  },
  Split: {
    shapes: (site) => integersAt(site, 1).map((size) => site.shapes[0].with(Number(site.attributes.axis), size)),
    backward: ({ graph, attributes }, gradients) => [() => graph.apply("Concat", gradients, attributes)],
  },
};
