// Learns BPE merges, for a new tokenizer and for the extension of a base's. The Rust library's Node build can neither go
// on from a vocabulary nor be given a size. The text is one array of symbols, and each pair lists its places in it. A merge
// visits only those, so time and memory follow the text's length, however many of its words are distinct.
import { byteLevelAlphabet } from "tokenizers";
import { InputError } from "../support/errors.js";
import { qwen2 } from "./classes.js";
import { Encoder } from "./encoder.js";
import { writeTokenizerFiles } from "./folder.js";
import { fileOfPipeline, type Merge, type Pipeline } from "./pipeline.js";
import { specialToken } from "./settings.js";

const EOS = qwen2.roles.eos_token;

/** In place of a symbol: the end of a word, and a place that a merge has emptied. */
export const BREAK = -1;
const EMPTY = -2;

export interface Pair {
  left: number;
  right: number;
  /** Of its left symbol, ascending. Merges may since have taken some, so `count` is an upper bound until it is counted again. */
  places: Int32Array;
  count: number;
}

interface PairRules {
  /** Only pairs before this place count. The rest of the text is joined all the same. */
  counted: number;
  /** The least count that is worth a merge. */
  fewest: number;
  /** Asked when its turn has come. */
  allows(pair: Pair): boolean;
}

/**
 * Writes a byte-level BPE tokenizer of `size` tokens, or fewer if the texts run out of pairs. EOS is id 0.
 * It splits words as Qwen2 does, because transformers imposes that on Qwen2 models whatever the file says.
 */
export async function trainTokenizer(texts: string[], size: number, directory: string): Promise<void> {
  const tokens = new Set([EOS, ...byteLevelAlphabet().sort()]);
  if (!Number.isInteger(size) || size < tokens.size) {
    throw new InputError(
      `A byte-level tokenizer needs a whole number of tokens, at least ${tokens.size}, not ${size}.`,
    );
  }
  const pipelineWith = (merges: Merge[]): Pipeline => ({
    added_tokens: [{ ...specialToken(EOS), id: 0 }],
    ...qwen2.steps({}),
    post_processor: null,
    model: { type: "BPE", vocab: Object.fromEntries([...tokens].map((token, id) => [token, id])), merges },
  });

  const splitter = new Encoder(pipelineWith([]), directory);
  const spellings = [...tokens];
  const symbolOf = new Map(spellings.map((token, symbol) => [token, symbol]));
  const symbols = Int32Array.from(
    texts
      .flatMap((text) => splitter.splitIntoWords(text))
      .flatMap((word) => [...Array.from(word, (byte) => symbolOf.get(byte) ?? BREAK), BREAK]),
  );
  const merges: Merge[] = [];
  for (const pair of commonestPairs(symbols, spellings, { counted: symbols.length, fewest: 1, allows: () => true })) {
    if (tokens.size === size) break;
    merges.push([spellings[pair.left], spellings[pair.right]]);
    tokens.add(spellings[pair.left] + spellings[pair.right]);
  }

  const settings = JSON.stringify({ tokenizer_class: "PreTrainedTokenizerFast", eos_token: EOS });
  const files = new Map([
    ["tokenizer.json", Buffer.from(`${fileOfPipeline(pipelineWith(merges))}\n`)],
    ["tokenizer_config.json", Buffer.from(`${settings}\n`)],
  ]);
  await writeTokenizerFiles(files, directory);
}

/**
 * Joins the commonest pair of neighbours in `symbols`, which ends with a break, and yields it with the places where it was
 * joined, over and over. The new symbol is added to `spellings`. Ties go to the pair that sorts first.
 */
export function* commonestPairs(symbols: Int32Array, spellings: string[], rules: PairRules): Generator<Pair> {
  const neighbour = (place: number, step: 1 | -1): number => {
    let at = place + step;
    while (symbols[at] === EMPTY) at += step;
    return at;
  };
  const countOf = (places: Int32Array): number => places.findLastIndex((place) => place < rules.counted) + 1;
  const keyOf = ({ left, right }: Pair): string => `${spellings[left]} ${spellings[right]}`;
  const queue = new Heap<Pair>((a, b) => (a.count === b.count ? keyOf(a) < keyOf(b) : a.count > b.count));
  const offer = (left: number, right: number, places: Int32Array): void => {
    const count = countOf(places);
    if (count >= rules.fewest) queue.push({ left, right, places, count });
  };
  const offerPairsAt = (places: Int32Array, other: (place: number) => number): void => {
    for (const own of groupPlaces(places, other, spellings.length, rules.fewest)) {
      offer(symbols[own[0]], symbols[neighbour(own[0], 1)], own);
    }
  };
  const symbolAfter = (place: number): number => symbols[neighbour(place, 1)];

  const firstOfPair = (place: number): number => (symbols[place + 1] === BREAK ? BREAK : symbols[place]);
  const bySymbol = groupPlaces(symbols.length, firstOfPair, spellings.length, rules.fewest);
  for (let places = bySymbol.pop(); places; places = bySymbol.pop()) offerPairsAt(places, symbolAfter);

  for (let pair = queue.pop(); pair; pair = queue.pop()) {
    const { left, right } = pair;
    const isThere = (place: number): boolean => symbols[place] === left && symbolAfter(place) === right;
    const standing = keepOnly(pair.places, isThere);
    if (countOf(standing) < pair.count) {
      offer(left, right, standing);
      continue;
    }
    if (!rules.allows(pair)) continue;
    const joined = spellings.push(spellings[left] + spellings[right]) - 1;
    const places = keepOnly(standing, (place) => {
      // In a run of one symbol, the join before may have taken this place.
      if (symbols[place] !== left) return false;
      symbols[neighbour(place, 1)] = EMPTY;
      symbols[place] = joined;
      return true;
    });
    yield { ...pair, places };
    // Every pair with the new symbol arises now, so its list of places never has to grow.
    offerPairsAt(places, symbolAfter);
    offerPairsAt(
      places.map((place) => neighbour(place, -1)),
      (place) => (place < 0 || symbols[place] === joined ? BREAK : symbols[place]),
    );
  }
}

/** `filter` in place, since that of a typed array goes through a list several times its size. */
function keepOnly(places: Int32Array, keeps: (place: number) => boolean): Int32Array {
  let count = 0;
  for (let index = 0; index < places.length; index++) if (keeps(places[index])) places[count++] = places[index];
  return places.subarray(0, count);
}

/** Zero between calls of `groupPlaces`, which are too many for each to clear an entry for every symbol. */
let tally = new Int32Array(0);

/** Groups these places, or all below this number, by a symbol. Breaks are left out, and so are groups under `fewest`. */
function groupPlaces(
  places: Int32Array | number,
  symbolAt: (place: number) => number,
  symbolCount: number,
  fewest: number,
): Int32Array[] {
  if (tally.length < symbolCount) tally = new Int32Array(2 * symbolCount);
  const [listed, length] = typeof places === "number" ? [undefined, places] : [places, places.length];
  const seen: number[] = [];
  for (let index = 0; index < length; index++) {
    const symbol = symbolAt(listed ? listed[index] : index);
    if (symbol >= 0 && tally[symbol]++ === 0) seen.push(symbol);
  }
  // From here on, the tally of a symbol is the number of its group, counted from 1.
  const groups: Int32Array[] = [];
  for (const symbol of seen) tally[symbol] = tally[symbol] < fewest ? 0 : groups.push(new Int32Array(tally[symbol]));
  const filled = new Int32Array(groups.length);
  for (let index = 0; index < length; index++) {
    const place = listed ? listed[index] : index;
    const symbol = symbolAt(place);
    const group = symbol < 0 ? -1 : tally[symbol] - 1;
    if (group >= 0) groups[group][filled[group]++] = place;
  }
  for (const symbol of seen) tally[symbol] = 0;
  return groups;
}

class Heap<Item> {
  private readonly items: Item[] = [];

  constructor(private readonly isBefore: (a: Item, b: Item) => boolean) {}

  push(item: Item): void {
    this.raise(item, this.items.length);
  }

  /** The gap at the top sinks to the bottom, and the last item rises from there. */
  pop(): Item | undefined {
    const { items } = this;
    const [first, last] = [items.at(0), items.pop()];
    if (items.length === 0) return first;
    let gap = 0;
    for (let child = 1; child < items.length; child = 2 * gap + 1) {
      if (child + 1 < items.length && this.isBefore(items[child + 1], items[child])) child++;
      items[gap] = items[child];
      gap = child;
    }
    this.raise(last as Item, gap);
    return first;
  }

  private raise(item: Item, from: number): void {
    let gap = from;
    for (; gap > 0 && this.isBefore(item, this.items[(gap - 1) >> 1]); gap = (gap - 1) >> 1) {
      this.items[gap] = this.items[(gap - 1) >> 1];
    }
    this.items[gap] = item;
  }
}
