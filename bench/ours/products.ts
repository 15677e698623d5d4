// How long retrieval would take if it were nothing but its layers' matrix products, at ONNX Runtime's best speed.
import { readParallel } from "../../dist/data/parallel.js";
import { encodeSentences } from "../../dist/measure/retrieval.js";
import { BLOCK_ROWS } from "../../dist/model/blocks.js";
import { layerSlots } from "../../dist/model/layout.js";
import { openModel } from "../../dist/model/model.js";
import { Runtime } from "../../dist/runtime/runtime.js";
import { productSpeed } from "../../dist/runtime/speed.js";
import type { Place, Timed } from "../child.js";

const REPEATS = 10;

/** Needed operations leave out padding, the head, the products inside attention, and prefixes that sentences share. */
export async function products(job: Place & { model: string; parallel: string[] }): Promise<Timed<{ flops: number }>> {
  const model = await openModel(job.model);
  const { architecture } = model;
  const { rowCount } = await encodeSentences(model, await readParallel(job.parallel));
  const runtime = new Runtime(job);
  let [flops, seconds] = [0, 0];
  for (const { shape } of layerSlots(architecture, 0).filter((slot) => slot.shape.length === 2)) {
    const [outputs, inputs] = architecture.family.transposed ? shape.toReversed() : shape;
    const needed = 2 * rowCount * inputs * outputs * architecture.layers.length;
    flops += needed;
    seconds += needed / (await productSpeed(runtime, { rows: BLOCK_ROWS, inputs, outputs, repeats: REPEATS }));
  }
  return { seconds, details: { flops } };
}
