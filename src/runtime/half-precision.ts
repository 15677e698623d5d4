// Half precision for the products with weights, where a GPU's time goes. Norms, attention and the residual stream stay
// in float32, and so does everything that enters or leaves a graph.
import type { Graph, Value } from "./graph.js";

export const PRECISIONS = ["float32", "float16"] as const;

export type Precision = (typeof PRECISIONS)[number];

export const HALF_PRECISION_NOTICE =
  "The layers' matrix products ran in float16, which moves log-likelihoods a little and can turn close calls.";

const [FLOAT32, FLOAT16] = [1, 10];

export function useHalfProducts(graph: Graph): void {
  // Without the Reshape, which changes nothing, ONNX Runtime drops the casts on a CPU, where we measure their error.
  const pinned = (value: Value): Value => graph.apply("Reshape", [value, graph.apply("Shape", [value])]);
  for (const node of graph.nodes.splice(0)) {
    if (node.operator !== "Gemm") {
      graph.nodes.push(node);
      continue;
    }
    const inputs = node.inputs.map((input) => pinned(graph.apply("Cast", [input], { to: FLOAT16 })));
    const product = pinned(graph.apply("Gemm", inputs, node.attributes));
    graph.nodes.push({ operator: "Cast", inputs: [product], outputs: node.outputs, attributes: { to: FLOAT32 } });
  }
}
