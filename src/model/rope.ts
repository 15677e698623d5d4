// Rotary positions: from a config's settings to frequencies, and from positions to cosines and sines.
// Arithmetic is rounded to float32 where transformers' is, since the angles at late positions depend on it.
import { z } from "zod";
import { range } from "../support/lists.js";

export interface Rope {
  /** Radians per position, one for each rotated pair of a head's dimensions. */
  frequencies: number[];
  /** YaRN scales the cosines and sines. */
  amplitude: number;
  /** LongRoPE: all of a text that has more than `after` tokens turns at these frequencies instead. */
  long?: { after: number; frequencies: number[] };
  /** Queries are multiplied by 1 + `rate` · ln(1 + ⌊position / `every`⌋). */
  growth?: { rate: number; every: number };
}

const positive = z.number().positive();
const common = { rope_theta: positive, original_max_position_embeddings: positive };

export const ropeSettings = z.discriminatedUnion(
  "rope_type",
  [
    // Dynamic scaling starts only past the model's positions, and no text here is longer than those.
    z.object({ ...common, rope_type: z.enum(["default", "dynamic"]) }),
    z.object({
      ...common,
      rope_type: z.literal("longrope"),
      factor: positive,
      attention_factor: positive.nullish(),
      short_factor: z.array(positive),
      long_factor: z.array(positive),
    }),
    z.object({ ...common, rope_type: z.literal("linear"), factor: positive }),
    z.object({
      ...common,
      rope_type: z.literal("proportional"),
      factor: positive.default(1),
      partial_rotary_factor: positive.max(1).default(1),
    }),
    z.object({
      ...common,
      rope_type: z.literal("llama3"),
      factor: positive,
      low_freq_factor: positive,
      high_freq_factor: positive,
    }),
    z.object({
      ...common,
      rope_type: z.literal("yarn"),
      factor: positive,
      attention_factor: positive.nullish(),
      mscale: z.number().nullish(),
      mscale_all_dim: z.number().nullish(),
      beta_fast: z.number().nullish(),
      beta_slow: z.number().nullish(),
      truncate: z.boolean().default(true),
    }),
  ],
  { error: "only default, linear, dynamic, llama3, yarn, longrope and proportional rotary scaling are supported" },
);

type RopeSettings = z.infer<typeof ropeSettings>;

const clamp = (share: number): number => Math.min(1, Math.max(0, share));

/** `size` is how many of a head's dimensions are rotated. */
export function ropeOf(settings: RopeSettings, size: number): Rope {
  const periodOf = (pair: number): number => Math.fround(settings.rope_theta ** Math.fround((2 * pair) / size));
  if (settings.rope_type === "longrope") {
    const { factor, attention_factor, original_max_position_embeddings: after } = settings;
    const [frequencies, long] = [settings.short_factor, settings.long_factor].map((factors) =>
      factors.map((own, pair) => Math.fround(1 / Math.fround(Math.fround(own) * periodOf(pair)))),
    );
    const amplitude = attention_factor ?? Math.sqrt(1 + Math.log(Math.max(1, factor)) / Math.log(after));
    return { frequencies, amplitude, long: { after, frequencies: long } };
  }
  const frequencies = range(size / 2).map((pair) => {
    if (settings.rope_type === "proportional" && pair + 1 > (settings.partial_rotary_factor * size) / 2) return 0;
    const plain = Math.fround(1 / periodOf(pair));
    if (!("factor" in settings)) return plain;
    const slowed = slowedShare(settings, size, pair, plain);
    return Math.fround((slowed * plain) / settings.factor + (1 - slowed) * plain);
  });
  return { frequencies, amplitude: settings.rope_type === "yarn" ? yarnAmplitude(settings) : 1 };
}

/** Every scaling divides the slow frequencies by its factor; they differ in how they blend into the fast ones. */
function slowedShare(settings: RopeSettings, size: number, pair: number, frequency: number): number {
  const context = settings.original_max_position_embeddings;
  if (settings.rope_type === "llama3") {
    const turns = (context * frequency) / (2 * Math.PI);
    return 1 - clamp((turns - settings.low_freq_factor) / (settings.high_freq_factor - settings.low_freq_factor));
  }
  if (settings.rope_type !== "yarn") return 1;
  const pairThatTurns = (turns: number, round: (value: number) => number): number => {
    const exact = (size * Math.log(context / (turns * 2 * Math.PI))) / (2 * Math.log(settings.rope_theta));
    return settings.truncate ? round(exact) : exact;
  };
  const first = Math.max(pairThatTurns(settings.beta_fast || 32, Math.floor), 0);
  const last = Math.min(pairThatTurns(settings.beta_slow || 1, Math.ceil), size - 1);
  return clamp((pair - first) / (last - first || 0.001));
}

function yarnAmplitude(settings: RopeSettings & { rope_type: "yarn" }): number {
  const grow = (strength: number): number => 1 + 0.1 * strength * Math.log(Math.max(1, settings.factor));
  if (settings.attention_factor) return settings.attention_factor;
  return settings.mscale && settings.mscale_all_dim ? grow(settings.mscale) / grow(settings.mscale_all_dim) : grow(1);
}

/** For texts of up to `positionCount` tokens: `cos` and `sin`, [positions, pairs], and any `growth`, [positions, 1]. */
export function rotationTables(rope: Rope, positionCount: number): Record<string, Float32Array> {
  const { frequencies } = rope.long && positionCount > rope.long.after ? rope.long : rope;
  const pairs = frequencies.length;
  const cos = new Float32Array(positionCount * pairs);
  const sin = new Float32Array(positionCount * pairs);
  for (let position = 0; position < positionCount; position++) {
    for (let pair = 0; pair < pairs; pair++) {
      const angle = Math.fround(position * frequencies[pair]);
      cos[position * pairs + pair] = Math.cos(angle) * rope.amplitude;
      sin[position * pairs + pair] = Math.sin(angle) * rope.amplitude;
    }
  }
  if (!rope.growth) return { cos, sin };
  const { rate, every } = rope.growth;
  return {
    cos,
    sin,
    growth: Float32Array.from(range(positionCount), (at) => 1 + rate * Math.log1p(Math.floor(at / every))),
  };
}
