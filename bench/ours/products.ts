// How long retrieval would take if it were nothing but its layers' matrix products, at the backend's best speed.

import { openBackend } from "../../dist/backend/open.js";
import { productSpeed } from "../../dist/backend/speed.js";
import { readParallel } from "../../dist/data/parallel.js";
import { encodeSentences } from "../../dist/measure/retrieval.js";
import { layerSlots } from "../../dist/model/layout.js";
import { openModel } from "../../dist/model/model.js";
import { silentReporter } from "../../dist/support/reporter.js";
import type { Place, Timed } from "../child.js";

const REPEATS = 10;

/** Needed operations leave out padding, the head, the products inside attention, and prefixes that sentences share. */
export async function products(job: Place & { model: string; parallel: string[] }): Promise<Timed<{ flops: number }>> {
  const model = await openModel(job.model);
  const { architecture } = model;
  const { rowCount } = await encodeSentences(model, await readParallel(job.parallel));
  const backend = await openBackend(job, silentReporter);
  const rows = Math.min(rowCount, backend.budget.blockRows);
  let [flops, seconds] = [0, 0];
  for (const { shape } of layerSlots(architecture, 0).filter((slot) => slot.shape.length === 2)) {
    const [outputs, inputs] = architecture.family.transposed ? shape.toReversed() : shape;
    const needed = 2 * rowCount * inputs * outputs * architecture.layers.length;
    flops += needed;
    seconds += needed / (await productSpeed(backend, { rows, inputs, outputs, repeats: REPEATS }));
  }
  await backend.close();
  return { seconds, details: { flops } };
}
