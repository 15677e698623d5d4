import type { Program } from "../graph/graph.js";
import { type Backend, type Buffers, collect, type HostArray, rowsOfWidth } from "./backend.js";

export const PRODUCT: Program = {
  key: "bare product",
  build(graph) {
    const product = graph.linear(graph.input("rows"), graph.input("weight"));
    graph.output("corner", graph.toFloat(graph.slice(graph.reshape(product, [-1]), 0, 0, 1)));
  },
};

const LONG_ENOUGH_SECONDS = 0.01;

/** Floating-point operations a second of [rows, inputs] × [outputs, inputs], at best of `repeats`. */
export async function productSpeed(
  backend: Backend,
  { rows, inputs, outputs, repeats = 3 }: { rows: number; inputs: number; outputs: number; repeats?: number },
): Promise<number> {
  // A GPU multiplies equal values faster than real ones, since they draw less power.
  const varied = (height: number): HostArray =>
    rowsOfWidth(
      new Float32Array(height * inputs).map((_, index) => ((index * 37) % 101) / 101 - 0.5),
      inputs,
    );
  const operands = { rows: backend.upload(varied(rows)), weight: backend.upload(varied(outputs)) };
  const secondsOf = async (count: number): Promise<number> => {
    const start = performance.now();
    let result: Buffers = {};
    for (let run = 0; run < count; run++) {
      backend.free(...Object.values(result));
      result = await backend.run(PRODUCT, operands);
    }
    await collect(backend, result);
    return (performance.now() - start) / 1000 / count;
  };
  // The first run opens a session or a library. On a GPU one product is over before its result has made the trip.
  await secondsOf(1);
  const count = Math.min(50, Math.ceil(LONG_ENOUGH_SECONDS / (await secondsOf(1))));
  let fastest = Infinity;
  for (let repeat = 0; repeat < repeats; repeat++) fastest = Math.min(fastest, await secondsOf(count));
  backend.free(...Object.values(operands));
  return (2 * rows * inputs * outputs) / fastest;
}

/** At a model's widths, cut down to what this backend multiplies in a moment. */
export function speedAt(backend: Backend, hiddenSize: number, ffnSize: number): Promise<number> {
  const rows = Math.min(backend.budget.blockRows, 8192);
  const [inputs, outputs] = [hiddenSize, ffnSize].map((width) => Math.min(width, 1.5 * rows, 4096));
  return productSpeed(backend, { rows, inputs, outputs });
}
