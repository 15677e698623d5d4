// Cross-lingual retrieval at every layer: pool each sentence, then see which ones find their translation.
import type { Parallel } from "../data/parallel.js";
import { freeBytes, type PassNeeds, passCost } from "../model/cost.js";
import { type Chunk, forward, type Observer } from "../model/forward.js";
import { requireFinite } from "../model/head.js";
import type { Model } from "../model/model.js";
import { PromptTree } from "../model/packed-text.js";
import type { Runtime } from "../runtime/runtime.js";
import { InputError } from "../support/errors.js";
import { sum } from "../support/lists.js";
import { type DIRECTIONS, type Matches, matchSentences, type SCORES, unitVectors } from "./matching.js";
import { defineMeasurement, type Measurement } from "./measurement.js";
import { type Pooling, pool } from "./pooling.js";
import type { RetrievalRecord, RetrievalView } from "./records.js";
import { Spool } from "./spool.js";

export interface RetrievalSettings {
  score: (typeof SCORES)[number];
  /** `forward` looks for each first-language sentence's translation. */
  direction: (typeof DIRECTIONS)[number];
  pooling: Pooling;
  /** Subtract each language's mean vector first. */
  centred: boolean;
}

export const PAPER_RETRIEVAL: RetrievalSettings = {
  score: "margin",
  direction: "forward",
  pooling: "mean",
  centred: false,
};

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

/** Sinks dominate a layer where they hold this share of the pooled norms. Other tokens partly cancel, and sinks do not. */
const DOMINANT_SINK_SHARE = 0.25;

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

/** The views that a model asks for are scored beside `settings`, from the same forward pass. */
export function retrievalMeasurement(
  parallel: Parallel,
  settings: RetrievalSettings = PAPER_RETRIEVAL,
  viewsOf: (model: Model) => readonly RetrievalView[] = () => [],
): Measurement<RetrievalRecord> {
  const waysOf = (views: readonly RetrievalView[]): RetrievalSettings[] => [
    settings,
    ...views.map((view) => ({ ...settings, ...VIEWS[view] })),
  ];
  /** That of the settings comes first. */
  const poolingsOf = (views: readonly RetrievalView[]): Pooling[] => [
    ...new Set(waysOf(views).map((way) => way.pooling)),
  ];
  const { score, direction, centred } = settings;
  return defineMeasurement({
    label: "retrieval",
    identity: (model) => ["retrieval", parallel.digest, score, direction, settings.pooling, centred, viewsOf(model)],
    async prepare(model) {
      const prompts = await encodeSentences(model, parallel);
      const { hiddenSize, layers } = model.architecture;
      const vectorBytes = 4 * prompts.sequences.length * hiddenSize;
      // While a layer is scored: its vectors in each pooling, and two more copies of one.
      const needsOf = (models: readonly Model[]): PassNeeds => ({
        extraBytes: (poolingsOf(models.flatMap(viewsOf)).length + 2) * vectorBytes,
        prefersOneChunk: true,
      });
      const spoolBytes = (models: readonly Model[], memory: number): number =>
        SPOOL_SHARE * freeBytes(model.architecture, prompts, memory, needsOf(models));
      return {
        cost(models, memory) {
          const cost = passCost(models, prompts, memory, needsOf(models));
          const poolings = sum(models.map((variant) => poolingsOf(viewsOf(variant)).length));
          const waiting = (poolings * layers.length * vectorBytes * (cost.chunks - 1)) / cost.chunks;
          const held = Math.min(waiting, spoolBytes(models, memory));
          return { ...cost, bytes: cost.bytes + held, scratchBytes: waiting - held };
        },
        async run(models, context, deliver) {
          const records = models.map(
            (): RetrievalRecord => ({ hits: [], views: {}, unstableLayers: [], sinkLayers: [] }),
          );
          const sinkShares = models.map(() => new Float64Array(layers.length));
          const spool = new Spool(spoolBytes(models, context.runtime.memory), context.scratchFolder);
          const order: number[] = [];
          const observe = ({ text, isLast }: Chunk): Observer => {
            for (const { index } of text.sequences) order.push(index);
            const onLayer = async (members: number[], layer: number, hidden: Float32Array): Promise<void> => {
              const views = [...new Set(members.flatMap((member) => viewsOf(models[member])))];
              const vectors = new Map<Pooling, Float32Array>();
              const poolings = poolingsOf(views);
              const results = pool(text, hidden, poolings);
              for (const member of members)
                sinkShares[member][layer] += results[0].sinkShares / prompts.sequences.length;
              for (const [index, pooling] of poolings.entries()) {
                const key = `${members[0]} ${layer} ${pooling}`;
                const pooled = requireFinite(models[members[0]], results[index].vectors);
                if (isLast) vectors.set(pooling, inOrder([...(await spool.take(key)), pooled], order, hiddenSize));
                else await spool.add(key, pooled);
              }
              if (!isLast) return;
              const [own, ...others] = await scoreWays(waysOf(views), vectors, hiddenSize, context.runtime);
              for (const member of members) {
                const record = records[member];
                record.hits.push(own.hits);
                if (own.unstable) record.unstableLayers.push(layer);
                if (sinkShares[member][layer] > DOMINANT_SINK_SHARE) record.sinkLayers?.push(layer);
                for (const view of viewsOf(models[member])) {
                  record.views[view] = [...(record.views[view] ?? []), others[views.indexOf(view)].hits];
                }
              }
            };
            return {
              onLayer,
              async onOutput(members, normed) {
                await onLayer(members, layers.length - 1, normed);
                if (isLast) for (const member of members) await deliver(member, records[member]);
              },
            };
          };
          await forward(models, prompts, context, observe, needsOf(models)).finally(() => spool.close());
        },
      };
    },
  });
}

/** Joins the chunks' vectors, and moves the n-th to row `order[n]`. */
function inOrder(chunks: Float32Array[], order: number[], width: number): Float32Array {
  const vectors = new Float32Array(order.length * width);
  let next = 0;
  for (const chunk of chunks) {
    for (let start = 0; start < chunk.length; start += width) {
      vectors.set(chunk.subarray(start, start + width), order[next++] * width);
    }
  }
  return vectors;
}

async function scoreWays(
  ways: RetrievalSettings[],
  vectorsByPooling: Map<Pooling, Float32Array>,
  width: number,
  runtime: Runtime,
): Promise<{ hits: number[]; unstable: boolean }[]> {
  const results: { hits: number[]; unstable: boolean }[] = [];
  for (const [pooling, vectors] of vectorsByPooling) {
    for (const centred of [false, true]) {
      let matches: Matches | undefined;
      for (const [index, way] of ways.entries()) {
        if (way.pooling !== pooling || way.centred !== centred) continue;
        matches ??= await matchSentences(
          unitVectors(vectors.subarray(0, vectors.length / 2), width, centred),
          unitVectors(vectors.subarray(vectors.length / 2), width, centred),
          width,
          runtime,
        );
        results[index] = { hits: hitsOf(matches, way), unstable: way.score === "margin" && matches.unstable };
      }
    }
  }
  return results;
}

function hitsOf(matches: Matches, { score, direction }: RetrievalSettings): number[] {
  if (score === "mexa") return matches.mexa;
  const { forward: there, backward: back } = matches[score];
  return direction === "both" ? there.map((hit, index) => (hit + back[index]) / 2) : matches[score][direction];
}
