// Work that is run for its memory, and has no peer.
import type { Backend } from "../../dist/backend/backend.js";
import { withBackend } from "../../dist/backend/open.js";
import { BlendSpace } from "../../dist/commands/repair/blends.js";
import { batchSlopes } from "../../dist/commands/repair/fit.js";
import { backward } from "../../dist/engine/backward.js";
import { type GradientPiece, GradientSums } from "../../dist/engine/gradient-sinks.js";
import { retrieve } from "../../dist/index.js";
import { attributionMeasurement } from "../../dist/measure/attribution.js";
import { lossRequests } from "../../dist/measure/loss.js";
import { measureOne } from "../../dist/measure/measurement.js";
import { slotsOf } from "../../dist/model/layout.js";
import { openModel, type StoredModel, tensorOf } from "../../dist/model/model.js";
import { selectorOf } from "../../dist/model/selector.js";
import { range } from "../../dist/support/lists.js";
import { Random } from "../../dist/support/random.js";
import { silentReporter } from "../../dist/support/reporter.js";
import type { Place, Timed } from "../child.js";
import { timed } from "./timed.js";

interface Pair extends Place {
  base: string;
  model: string;
  parallel: string[];
}

export async function retrievalAndSwap({
  base,
  take,
  folder: _folder,
  ...job
}: Pair & { take: string }): Promise<Timed> {
  const own = await timed((options) => retrieve(job, options));
  const swapped = await timed((options) => retrieve({ ...job, base, take }, options));
  return { seconds: own.seconds + swapped.seconds, details: { retrieval: own.seconds, swap: swapped.seconds } };
}

/** Resident bytes after each variant. Variant n takes from the base the layers that are set in n's binary form. */
export async function manyVariants({
  folder: _folder,
  variants,
  ...job
}: Pair & { variants: number; memory: number }): Promise<Timed<number[]>> {
  const { seconds, result } = await timed(async () => {
    const resident: number[] = [];
    for (let variant = 1; variant <= variants; variant++) {
      const layers = range(31).filter((layer) => (variant >> layer) & 1);
      await retrieve({ ...job, take: selectorOf("layers", layers) });
      resident.push(process.memoryUsage.rss());
    }
    return resident;
  });
  return { seconds, details: result };
}

/** A model whose one stored layer stands for each of `layers`. */
async function deepened(folder: string, layers: number): Promise<StoredModel> {
  const stored = await openModel(folder);
  const architecture = { ...stored.architecture, layers: range(layers).map(() => stored.architecture.layers[0]) };
  const tensors = new Map(
    slotsOf(architecture).map(({ name }) => [name, tensorOf(stored, name.replace(/\.\d+\./, ".0."))]),
  );
  return { ...stored, architecture, tensors };
}

type DeepPair = Place & { base: string; model: string; layers: number; documents: string[] };

/** Gives the number of tensors without a share. */
async function slopesOver(
  job: DeepPair,
  work: (base: StoredModel, model: StoredModel, backend: Backend) => Promise<number[][]>,
): Promise<Timed<number>> {
  const [base, model] = [await deepened(job.base, job.layers), await deepened(job.model, job.layers)];
  const { seconds, result } = await timed(() =>
    withBackend(job, silentReporter, (backend) => work(base, model, backend)),
  );
  return { seconds, details: model.tensors.size - result.filter((own) => own.some(Boolean)).length };
}

export function attributionSweep(job: DeepPair): Promise<Timed<number>> {
  return slopesOver(job, async (base, model, backend) => {
    const { tensors } = await measureOne(attributionMeasurement(base, job.documents, { points: 1 }), model, {
      backend,
    });
    return tensors.map(({ shares }) => shares);
  });
}

export function repairStep(job: DeepPair): Promise<Timed<number>> {
  return slopesOver(job, async (base, model, backend) => {
    const space = new BlendSpace(
      { base, model, sources: { base, model }, add: (blend) => blend },
      new Set(model.tensors.keys()),
    );
    const slopes = batchSlopes(space, [await lossRequests(job.documents, model, { base })]);
    return measureOne(slopes, space.at({ tensors: space.slots.map(() => 0.3) }), { backend });
  });
}

export async function backwardSweep(
  job: Place & { model: string; layers: number; lengths: number[] },
): Promise<Timed<number>> {
  const model = await deepened(job.model, job.layers);
  const { architecture, tensors } = model;
  const random = new Random(0);
  const documents = job.lengths.map((length) => ({
    ids: Int32Array.from(range(length), () => random.below(architecture.vocabularySize)),
    weight: 1,
  }));
  return withBackend(job, silentReporter, async (backend) => {
    const seen = new Set<string>();
    // An observer's work is its own, so this one looks at one row of each piece.
    const onGradients = async (pieces: GradientPiece[]): Promise<void> => {
      for (const { name, buffer } of pieces) {
        if ((await backend.read(backend.view(buffer, { start: 0, end: 1 }))).every(Number.isFinite)) seen.add(name);
      }
    };
    const context = { backend, progress: silentReporter.progress("", 0) };
    const sink = new GradientSums({ names: new Set(tensors.keys()), onGradients }, backend);
    const { seconds } = await timed(() => backward(model, documents, context, sink));
    return { seconds, details: tensors.size - seen.size };
  });
}
