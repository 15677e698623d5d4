// How long retrieval would take if it were nothing but its layers' matrix products, at the backend's best speed.

import { openBackend } from "../../dist/backend/open.js";
import { productSpeed } from "../../dist/backend/speed.js";
import { readParallel } from "../../dist/data/parallel.js";
import { encodeSentences } from "../../dist/measure/retrieval.js";
import { slotsOf } from "../../dist/model/layout.js";
import { openModel } from "../../dist/model/model.js";
import { groupBy } from "../../dist/support/lists.js";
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
  const matrices = slotsOf(architecture).filter(
    ({ layer, matrix, shape }) => layer !== null && matrix && shape.length === 2,
  );
  for (const alike of groupBy(matrices, ({ localName, shape }) => `${localName} ${shape}`).values()) {
    const [{ shape, storedShape = shape, ofExperts }] = alike;
    const [outputs, inputs] = architecture.family.transposed ? shape.toReversed() : storedShape.slice(-2);
    const needed = 2 * rowCount * inputs * outputs * alike.length * ((ofExperts && architecture.experts?.picks) || 1);
    flops += needed;
    seconds += needed / (await productSpeed(backend, { rows, inputs, outputs, repeats: REPEATS }));
  }
  await backend.close();
  return { seconds, details: { flops } };
}
