import type { Graph } from "./graph.js";
import type { Runtime } from "./runtime.js";

const PRODUCT = {
  key: "bare product",
  build(graph: Graph): void {
    const product = graph.linear(graph.input("rows"), graph.input("weight"));
    graph.output("largest", graph.apply("ReduceMax", [product]));
  },
};

/** Floating-point operations a second of [rows, inputs] × [outputs, inputs], at best of `repeats`. */
export async function productSpeed(
  runtime: Runtime,
  { rows, inputs, outputs, repeats = 3 }: { rows: number; inputs: number; outputs: number; repeats?: number },
): Promise<number> {
  const feeds = {
    rows: { values: new Float32Array(rows * inputs).fill(1), shape: [rows, inputs] },
    weight: { values: new Float32Array(outputs * inputs).fill(1), shape: [outputs, inputs] },
  };
  let fastest = Infinity;
  for (let repeat = 0; repeat < repeats; repeat++) {
    const start = performance.now();
    await runtime.run(PRODUCT, feeds);
    fastest = Math.min(fastest, (performance.now() - start) / 1000);
  }
  return (2 * rows * inputs * outputs) / fastest;
}
