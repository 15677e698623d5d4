// Cross-lingual retrieval at every layer: pool each sentence, then see which ones find their translation.
import { randomBytes } from "node:crypto";
import { type FileHandle, open, unlink } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { z } from "zod";
import {
  awaitedLater,
  type Backend,
  type Budget,
  COPY,
  collect,
  type DeviceBuffer,
  listOf,
  rowsOfWidth,
} from "../backend/backend.js";
import type { Parallel } from "../data/parallel.js";
import { blockRowsFor, freeBytes, type SweepNeeds, sweepCost } from "../engine/cost.js";
import { type Chunk, type ChunkObserver, forward, type RunContext } from "../engine/forward.js";
import { requireFinite } from "../engine/head.js";
import { PromptTree } from "../engine/prompt-tree.js";
import type { Model } from "../model/model.js";
import { InputError, messageOf } from "../support/errors.js";
import { cached, mean, sum } from "../support/lists.js";
import { underBaseRules } from "./base-rules.js";
import { type Deliver, defineMeasurement, type Measurement } from "./measurement.js";
import type { Hits, RetrievalRecord, RetrievalView } from "./records.js";
import {
  type DIRECTIONS,
  type Matches,
  matchSentences,
  Pooler,
  type Pooling,
  type SCORES,
  type Sentences,
} from "./sentence-vectors.js";

interface RetrievalSettings {
  score: (typeof SCORES)[number];
  /** `forward` looks for each first-language sentence's translation. */
  direction: (typeof DIRECTIONS)[number];
  pooling: Pooling;
  /** Subtract each language's mean vector first. */
  centred: boolean;
}

const VIEWS: Record<RetrievalView, Partial<RetrievalSettings>> = {
  cosine: { score: "cosine" },
  centred: { centred: true },
  backward: { direction: "backward" },
  mexa: { score: "mexa" },
  "last-token": { pooling: "last-token" },
  "position-weighted": { pooling: "position-weighted" },
  mean: { pooling: "mean" },
  "without-sinks": { pooling: "without-sinks" },
};

export const RETRIEVAL_VIEWS = Object.keys(VIEWS) as RetrievalView[];

/**
 * Other tokens partly cancel and sinks do not, so a small share of the pooled norms is enough. At 5%, position-weighted
 * retrieval in SmolLM2-135M is already halved.
 */
const DOMINANT_SINK_SHARE = 0.05;

/** Of the variance between sentences. In most layers of real models, the largest feature holds under a tenth. */
const DOMINANT_FEATURE_SHARE = 0.25;

/** The share of free memory in which the vectors of earlier chunks may wait. */
const SPOOL_SHARE = 0.3;

/** Both languages' sentences, the first language's first. */
export async function encodeSentences(model: Model, parallel: Parallel): Promise<PromptTree> {
  const encoded = await model.tokenizer.encode(parallel.sentences.flat(), "sentence");
  const { maxPositions } = model.architecture;
  const misfit = encoded.findIndex((ids) => ids.length === 0 || ids.length > maxPositions);
  if (misfit >= 0) {
    const count = parallel.sentences[0].length;
    throw new InputError(
      `A sentence of ${parallel.names[Math.floor(misfit / count)]} has ${encoded[misfit].length} tokens, but ` +
        `${model.name} takes 1 to ${maxPositions}. Shorten or remove the pair with ` +
        `${JSON.stringify(parallel.sentences.flat()[misfit].slice(0, 60))}.`,
    );
  }
  return new PromptTree(encoded);
}

function waysOf(settings: RetrievalSettings, views: readonly RetrievalView[]): RetrievalSettings[] {
  return [settings, ...views.map((view) => ({ ...settings, ...VIEWS[view] }))];
}

/** That of the settings comes first. */
function poolingsOf(settings: RetrievalSettings, views: readonly RetrievalView[]): Pooling[] {
  return [...new Set(waysOf(settings, views).map((way) => way.pooling))];
}

type ViewsOf = (model: Model) => readonly RetrievalView[];

/**
 * The views that a model asks for are scored beside `settings`, from the same sweep.
 * With `base`, every model's sentences get that model's special tokens.
 */
export function retrievalMeasurement(
  parallel: Parallel,
  settings: RetrievalSettings,
  viewsOf: ViewsOf = () => [],
  base?: Model,
): Measurement<RetrievalRecord> {
  const { score, direction, centred } = settings;
  const measurement = defineMeasurement<RetrievalRecord>({
    label: "retrieval",
    identity: (model) => ["retrieval", parallel.digest, score, direction, settings.pooling, centred, viewsOf(model)],
    async prepare(model) {
      const prompts = await encodeSentences(model, parallel);
      const { hiddenSize, layers } = model.architecture;
      const vectorBytes = 4 * prompts.sequences.length * hiddenSize;
      // While a layer is scored: its vectors in each pooling, and three more copies of one.
      const needsOf = (models: readonly Model[]): SweepNeeds => ({
        extraBytes: (poolingsOf(settings, models.flatMap(viewsOf)).length + 3) * vectorBytes,
        prefersOneChunk: true,
      });
      const spoolBytes = (models: readonly Model[], budget: Budget): number =>
        SPOOL_SHARE * Math.min(budget.hostMemory, freeBytes(model.architecture, prompts, budget, needsOf(models)));
      return {
        cost(models, budget) {
          const cost = sweepCost(models, prompts, budget, needsOf(models));
          const poolings = sum(models.map((own) => poolingsOf(settings, viewsOf(own)).length));
          const waiting = (poolings * layers.length * vectorBytes * (cost.chunks - 1)) / cost.chunks;
          const held = Math.min(waiting, spoolBytes(models, budget));
          return { ...cost, bytes: cost.bytes + held, scratchBytes: waiting - held };
        },
        async run(models, context, deliver) {
          const spool = new Spool(spoolBytes(models, context.backend.budget), context.scratchFolder);
          const observe = layerScorer(models, settings, viewsOf, spool, context, deliver);
          await forward(models, prompts, context, observe, needsOf(models)).finally(() => spool.close());
        },
      };
    },
  });
  return underBaseRules(measurement, base, { mode: "sentence" });
}

/** What one layer of one model gave. */
interface LayerScores {
  hits: number[];
  views: Map<RetrievalView, number[]>;
  unstable: boolean;
  largestFeatureShare: number;
}

/** `spool` holds the vectors of earlier chunks, where the text needs several. */
function layerScorer(
  models: readonly Model[],
  settings: RetrievalSettings,
  viewsOf: ViewsOf,
  spool: Spool,
  { backend, blockRows }: RunContext,
  deliver: Deliver<RetrievalRecord>,
): (chunk: Chunk) => ChunkObserver {
  const [{ architecture }] = models;
  /** The sentences so far, in the order of their vectors. */
  const order: number[] = [];
  /** By model and layer. Nothing waits for these until a model has passed its last layer. */
  const scores = models.map((): Promise<LayerScores>[] => []);
  const sinks = models.map(() => new Float64Array(architecture.layers.length));
  const arriving: Promise<void>[] = [];

  const recordOf = async (member: number): Promise<RetrievalRecord> => {
    const layers = await Promise.all(scores[member].splice(0));
    const where = (holds: (own: LayerScores, layer: number) => boolean): number[] =>
      layers.flatMap((own, layer) => (holds(own, layer) ? layer : []));
    return {
      hits: layers.map(({ hits }) => hits),
      views: Object.fromEntries(
        viewsOf(models[member]).map((view) => [view, layers.map((own) => own.views.get(view))]),
      ),
      unstableLayers: where(({ unstable }) => unstable),
      sinkLayers: where((_, layer) => sinks[member][layer] > DOMINANT_SINK_SHARE * order.length),
      outlierLayers: where(({ largestFeatureShare }) => largestFeatureShare > DOMINANT_FEATURE_SHARE),
    };
  };

  return ({ text, isLast }) => {
    const pooler = new Pooler(text, backend, blockRows ?? blockRowsFor(architecture, backend.budget));
    const earlier = isLast ? order.length : 0;
    for (const index of pooler.order) order.push(index);
    const own = { start: earlier, end: earlier + pooler.order.length };
    const sentences = isLast ? uploadPairs(order, backend) : undefined;

    const onLayer = async (members: number[], layer: number, hidden: DeviceBuffer): Promise<void> => {
      const views = [...new Set(members.flatMap((member) => viewsOf(models[member])))];
      const vectors = new Map(
        poolingsOf(settings, views).map((pooling) => [pooling, backend.zeros([own.end, architecture.hiddenSize])]),
      );
      const sinkShares = backend.zeros([1]);
      const places = new Map([...vectors].map(([pooling, all]) => [pooling, backend.view(all, own)]));
      await pooler.pool(hidden, places, sinkShares);
      const added = collect(backend, { sinkShares }).then((read) => {
        for (const member of members) sinks[member][layer] += requireFinite(models[member], read.sinkShares)[0];
      });
      arriving.push(awaitedLater(added));
      for (const [pooling, all] of vectors) {
        const key = `${members[0]} ${layer} ${pooling}`;
        if (isLast) await fillFrom(await spool.take(key), all, architecture.hiddenSize, backend);
        else await spool.add(key, await backend.read(all));
      }
      if (sentences) {
        const started = await scoreViews(settings, views, vectors, sentences, backend);
        for (const member of members) scores[member][layer] = started.scores;
      }
      backend.free(...vectors.values());
    };
    return {
      onLayer,
      async onOutput(members, normed) {
        await onLayer(members, architecture.layers.length - 1, normed);
        await Promise.all(arriving.splice(0));
        for (const member of isLast ? members : []) await deliver(member, await recordOf(member));
      },
      finish() {
        pooler.free();
        if (sentences) backend.free(sentences.firstRows, sentences.secondRows);
      },
    };
  };
}

function uploadPairs(order: number[], backend: Backend): Omit<Sentences, "vectors"> {
  const [rows, pairs] = [new Int32Array(order.length), order.length / 2];
  for (const [row, sentence] of order.entries()) rows[sentence] = row;
  const [firstRows, secondRows] = [0, pairs].map((first) =>
    backend.upload(listOf(rows.subarray(first, first + pairs))),
  );
  return { firstRows, secondRows, pairs };
}

/** Writes these arrays' rows one after another, from the buffer's first. */
async function fillFrom(arrays: Float32Array[], buffer: DeviceBuffer, width: number, backend: Backend): Promise<void> {
  let start = 0;
  for (const values of arrays) {
    const end = start + values.length / width;
    await backend.run(COPY, { values: rowsOfWidth(values, width) }, { copy: backend.view(buffer, { start, end }) });
    start = end;
  }
}

/** Sets the work going. The scores arrive later. */
async function scoreViews(
  settings: RetrievalSettings,
  views: RetrievalView[],
  vectors: Map<Pooling, DeviceBuffer>,
  sentences: Omit<Sentences, "vectors">,
  backend: Backend,
): Promise<{ scores: Promise<LayerScores> }> {
  const ways = waysOf(settings, views);
  const started = new Map<string, Promise<Matches>>();
  const matchesByWay: Promise<Matches>[] = [];
  for (const { pooling, centred } of ways) {
    const all = { ...sentences, vectors: vectors.get(pooling) as DeviceBuffer };
    const matches = started.get(`${pooling} ${centred}`) ?? (await matchSentences(all, centred, backend)).matches;
    started.set(`${pooling} ${centred}`, matches);
    matchesByWay.push(matches);
  }
  const scores = Promise.all(matchesByWay).then(([own, ...others]) => ({
    hits: hitsOf(own, settings),
    views: new Map(views.map((view, index) => [view, hitsOf(others[index], ways[index + 1])])),
    unstable: settings.score === "margin" && own.unstable,
    largestFeatureShare: own.largestFeatureShare,
  }));
  return { scores: awaitedLater(scores) };
}

function hitsOf(matches: Matches, { score, direction }: RetrievalSettings): number[] {
  if (score === "mexa") return matches.mexa;
  const { forward: there, backward: back } = matches[score];
  return direction === "both" ? there.map((hit, index) => (hit + back[index]) / 2) : matches[score][direction];
}

// Keeps arrays until later: in memory while there is room, then in a scratch file.

type Entry = Float32Array | { position: number; length: number };

export class Spool {
  private readonly entries = new Map<string, Entry[]>();
  private file: FileHandle | undefined;
  private fileSize = 0;

  constructor(
    private roomInBytes: number,
    private readonly folder: string = tmpdir(),
  ) {}

  async add(key: string, values: Float32Array): Promise<void> {
    const entries = cached(this.entries, key, (): Entry[] => []);
    this.roomInBytes -= values.byteLength;
    entries.push(this.roomInBytes >= 0 ? values : await this.write(values));
  }

  /** Everything added under the key, in order. It is then forgotten. */
  async take(key: string): Promise<Float32Array[]> {
    const arrays: Float32Array[] = [];
    for (const entry of this.entries.get(key) ?? []) {
      if (entry instanceof Float32Array) {
        arrays.push(entry);
        continue;
      }
      const values = new Float32Array(entry.length);
      const read = await this.file?.read(values, 0, values.byteLength, entry.position);
      if (read?.bytesRead !== values.byteLength) throw new Error("The scratch file was cut short.");
      arrays.push(values);
    }
    this.entries.delete(key);
    return arrays;
  }

  async close(): Promise<void> {
    await this.file?.close();
  }

  private async write(values: Float32Array): Promise<Entry> {
    try {
      if (!this.file) {
        const path = join(this.folder, `.cptscope-${randomBytes(8).toString("hex")}`);
        this.file = await open(path, "ax+", 0o600);
        // Without a name, the file goes when the process does, however that ends.
        await unlink(path);
      }
      await this.file.appendFile(new Uint8Array(values.buffer, values.byteOffset, values.byteLength));
    } catch (error) {
      throw new InputError(
        `Cannot keep sentence vectors in ${this.folder} (${messageOf(error)}). Make room there, or raise --memory.`,
      );
    }
    this.fileSize += values.byteLength;
    return { position: this.fileSize - values.byteLength, length: values.length };
  }
}

const byLayer = z.array(z.number());

export const retrievalCurves = z.object({
  /** Empty without parallel text. */
  accuracy: byLayer,
  views: z.partialRecord(z.string<RetrievalView>(), byLayer),
  unstableLayers: z.array(z.number()),
});

export type RetrievalCurves = z.infer<typeof retrievalCurves>;

/** Over all sentences, whichever of them the outcomes are judged on. */
export function curvesOf(record: RetrievalRecord | undefined): RetrievalCurves {
  const { hits = [], views = {}, unstableLayers = [] } = record ?? {};
  const curveOf = (some: Hits): number[] => some.map((layer) => mean(layer));
  return {
    accuracy: curveOf(hits),
    views: Object.fromEntries(Object.entries<Hits>(views).map(([view, some]) => [view, curveOf(some)])),
    unstableLayers,
  };
}
