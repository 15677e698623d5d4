// How often and how strongly every FFN unit fires on one language's text. All units are kept, so that any choice of
// neurons can be tracked later without running the model again.
import { awaitedLater, collect, type Inputs, rowsOfWidth, type Span } from "../backend/backend.js";
import { sweepCost } from "../engine/cost.js";
import { forward } from "../engine/forward.js";
import { requireFinite } from "../engine/head.js";
import { PromptTree, rowsOf } from "../engine/packed-text.js";
import { unitCounts } from "../model/layout.js";
import type { Model } from "../model/model.js";
import { InputError } from "../support/errors.js";
import { addInto, range, sum } from "../support/lists.js";
import { defineMeasurement, type Measurement } from "./measurement.js";
import { type WindowsOf, windowsDigest } from "./windows.js";

export interface FiringRecord {
  /** The first half of the windows, and the second. */
  halves: { tokens: number; positive: number[][] }[];
  /** [layer][unit], like `positive`, which counts the positions where the gate's pre-activation is above zero. */
  meanActivation: number[][];
  /** Only for a model with experts. In these layers a unit is an expert: it fires when picked, and its share is its activation. */
  expertLayers?: number[];
}

const HALVES = 2;

export function firingMeasurement(language: string, windowsOf: WindowsOf): Measurement<FiringRecord> {
  return defineMeasurement({
    label: `neurons (${language})`,
    identity: async (model) => ["firing", windowsDigest(await windowsOf(model))],
    async prepare(model) {
      const windows = await windowsOf(model);
      const prompts = new PromptTree(windows);
      const { architecture } = model;
      const counts = architecture.layers.map((_, layer) => unitCounts(architecture, layer));
      const widths = counts.map(({ neuron, expert }) => neuron + expert);
      const expertLayers = range(counts.length).filter((layer) => counts[layer].expert > 0);
      const halfOf = (window: number): number => Math.floor((HALVES * window) / windows.length);
      const tokens = range(HALVES).map((half) => sum(windows.map((ids, at) => (halfOf(at) === half ? ids.length : 0))));
      const table = (): Float64Array[] => widths.map((width) => new Float64Array(HALVES * width));
      return {
        cost: (models, budget) => sweepCost(models, prompts, budget),
        async run(models, context, deliver) {
          const totals = models.map(() => ({ positive: table(), activation: table() }));
          const arriving: Promise<void>[] = [];
          await forward(models, prompts, context, ({ text }) => {
            // A row that several windows begin with stands for each of them.
            const uses = range(HALVES).map(() => new Float32Array(text.tokens.length));
            for (const { index, lastRow } of text.sequences) {
              for (const row of rowsOf(text, lastRow)) uses[halfOf(index)][row]++;
            }
            const inputs = ({ start, end }: Span): Inputs => {
              const values = new Float32Array(HALVES * (end - start));
              for (const [half, own] of uses.entries()) values.set(own.subarray(start, end), half * (end - start));
              return { rowWeights: rowsOfWidth(values, end - start) };
            };
            return {
              tapOf: () => ({ form: { sumsNeurons: true }, inputs }),
              onBlock(members, { layer }, _block, outputs) {
                const added = collect(context.backend, outputs).then(({ positiveCounts, activationSums }) => {
                  for (const member of members) {
                    addInto(totals[member].positive[layer ?? 0], positiveCounts);
                    addInto(totals[member].activation[layer ?? 0], requireFinite(models[member], activationSums));
                  }
                });
                arriving.push(awaitedLater(added));
              },
              finish: async () => void (await Promise.all(arriving.splice(0))),
            };
          });
          for (const [member, { positive, activation }] of totals.entries()) {
            await deliver(member, {
              halves: tokens.map((count, half) => ({
                tokens: count,
                positive: positive.map((units, at) =>
                  Array.from(units.subarray(half * widths[at], (half + 1) * widths[at])),
                ),
              })),
              meanActivation: activation.map((sums, at) =>
                range(widths[at]).map((unit) =>
                  Number(((sums[unit] + sums[widths[at] + unit]) / sum(tokens)).toPrecision(7)),
                ),
              ),
              ...(expertLayers.length > 0 && { expertLayers }),
            });
          }
        },
      };
    },
  });
}

/** LAPE would give two names for one text the same "specific" neurons. */
export async function requireDistinctTexts(
  byLanguage: Iterable<[string, Measurement<FiringRecord>]>,
  model: Model,
): Promise<void> {
  const seen = new Map<string, string>();
  for (const [language, measurement] of byLanguage) {
    const identity = String(await measurement.identity(model));
    const twin = seen.get(identity);
    if (twin !== undefined) {
      throw new InputError(`${twin} and ${language} have the same text. Give --text each language's own file.`);
    }
    seen.set(identity, language);
  }
}

export function tokenCount({ halves }: FiringRecord): number {
  return sum(halves.map((half) => half.tokens));
}
