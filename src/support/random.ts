// Python's `random.Random`, draw for draw, because lm-evaluation-harness picks its shots with it.
// Every other seeded draw in the project uses it too, so that there is one generator.

import { InputError } from "./errors.js";
import { digestOf } from "./files.js";
import { range } from "./lists.js";

const STATE_WORDS = 624;

export class Random {
  private readonly state = new Uint32Array(STATE_WORDS);
  private cursor = STATE_WORDS;

  /** `seed` is an integer from 0 to 2^32 - 1. */
  constructor(seed: number) {
    const { state } = this;
    const spread = (index: number, factor: number): number => Math.imul(state[index] ^ (state[index] >>> 30), factor);
    state[0] = 19650218;
    for (let index = 1; index < STATE_WORDS; index++) state[index] = spread(index - 1, 1812433253) + index;
    let index = 1;
    for (let round = 0; round < 2 * STATE_WORDS - 1; round++) {
      state[index] =
        round < STATE_WORDS
          ? (state[index] ^ spread(index - 1, 1664525)) + seed
          : (state[index] ^ spread(index - 1, 1566083941)) - index;
      if (++index === STATE_WORDS) {
        state[0] = state[STATE_WORDS - 1];
        index = 1;
      }
    }
    state[0] = 0x80000000;
  }

  private nextWord(): number {
    const { state } = this;
    if (this.cursor === STATE_WORDS) {
      for (let index = 0; index < STATE_WORDS; index++) {
        const joined = (state[index] & 0x80000000) | (state[(index + 1) % STATE_WORDS] & 0x7fffffff);
        state[index] = state[(index + 397) % STATE_WORDS] ^ (joined >>> 1) ^ (joined & 1 ? 0x9908b0df : 0);
      }
      this.cursor = 0;
    }
    let word = state[this.cursor++];
    word ^= word >>> 11;
    word ^= (word << 7) & 0x9d2c5680;
    word ^= (word << 15) & 0xefc60000;
    return (word ^ (word >>> 18)) >>> 0;
  }

  /** Uniform in [0, 1). */
  uniform(): number {
    return ((this.nextWord() >>> 5) * 2 ** 26 + (this.nextWord() >>> 6)) / 2 ** 53;
  }

  /** Standard normal. */
  normal(): number {
    return Math.sqrt(-2 * Math.log(1 - this.uniform())) * Math.cos(2 * Math.PI * this.uniform());
  }

  /** An integer from 0 up to, not including, `limit` (at least 1, below 2^32). */
  below(limit: number): number {
    if (!(limit >= 1)) throw new RangeError(`Cannot draw from ${limit} values.`);
    const unusedBits = Math.clz32(limit);
    for (;;) {
      const drawn = this.nextWord() >>> unusedBits;
      if (drawn < limit) return drawn;
    }
  }

  /** `count` distinct integers below `population`, as `sample(range(population), count)` draws them. */
  sample(population: number, count: number): number[] {
    if (count > population) throw new RangeError(`Cannot draw ${count} distinct values from ${population}.`);
    const poolLimit = 21 + (count > 5 ? 4 ** Math.ceil(Math.log(count * 3) / Math.log(4)) : 0);
    if (population > poolLimit) {
      const chosen = new Set<number>();
      while (chosen.size < count) chosen.add(this.below(population));
      return [...chosen];
    }
    const pool = range(population);
    return range(count).map((taken) => {
      const position = this.below(population - taken);
      const chosen = pool[position];
      pool[position] = pool[population - taken - 1];
      return chosen;
    });
  }

  shuffle<Item>(items: { length: number; [index: number]: Item }): void {
    for (let last = items.length - 1; last > 0; last--) {
      const other = this.below(last + 1);
      [items[last], items[other]] = [items[other], items[last]];
    }
  }
}

/** One generator for each purpose, so that any part of a run can be drawn again without those before it. */
export function randomFor(...purpose: (string | number)[]): Random {
  return new Random(Number.parseInt(digestOf(purpose).slice(0, 8), 16));
}

/** A seeded sample of positions, in order. Files are often sorted by label or source, so their top is no sample. */
export function samplePositions(count: number, limit: number | undefined, seed = 0): number[] {
  if (limit !== undefined && !(Number.isInteger(limit) && limit >= 1)) {
    throw new InputError(`The limit must be a whole number from 1 up, not ${limit}.`);
  }
  if (limit === undefined || limit >= count) return range(count);
  return new Random(seed).sample(count, limit).sort((a, b) => a - b);
}
