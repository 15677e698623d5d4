/** The integers from 0 up to, not including, `count`. */
export function range(count: number): number[] {
  return Array.from({ length: count }, (_, index) => index);
}

export function sum(values: Iterable<number>): number {
  let total = 0;
  for (const value of values) total += value;
  return total;
}

export function mean(values: ArrayLike<number> & Iterable<number>): number {
  return sum(values) / values.length;
}

export function product(values: readonly number[]): number {
  return values.reduce((result, value) => result * value, 1);
}

/** A plain loop, which on millions of values is several times as fast as `every`. */
export function allFinite(values: ArrayLike<number>): boolean {
  for (let index = 0; index < values.length; index++) if (!Number.isFinite(values[index])) return false;
  return true;
}

/** Groups keep the order of their first members. */
export function groupBy<Item, Key>(items: Iterable<Item>, keyOf: (item: Item) => Key): Map<Key, Item[]> {
  const groups = new Map<Key, Item[]>();
  for (const item of items) cached(groups, keyOf(item), (): Item[] => []).push(item);
  return groups;
}

/** In their order, as many at a time as have a size of at most `most` together, but one at least. */
export function inBatches<Item>(items: readonly Item[], sizeOf: (item: Item) => number, most: number): Item[][] {
  const batches: Item[][] = [];
  let size = Infinity;
  for (const item of items) {
    if (size + sizeOf(item) > most) [size] = [0, batches.push([])];
    batches[batches.length - 1].push(item);
    size += sizeOf(item);
  }
  return batches;
}

/** What `cache` holds under `key`, which is made on first use. */
export function cached<Key, Value>(
  cache: { get(key: Key): Value | undefined; set(key: Key, value: Value): unknown },
  key: Key,
  make: () => Value,
): Value {
  let value = cache.get(key);
  if (value === undefined) {
    value = make();
    cache.set(key, value);
  }
  return value;
}

/** At most `most` of them, from all through the list. */
export function evenlySpaced<Item>(items: readonly Item[], most: number): Item[] {
  const count = Math.min(most, items.length);
  return range(count).map((place) => items[Math.floor((place * items.length) / count)]);
}

/** `[0, 1, 2, 5]` as `0-2,5`, the form that selectors take. */
export function formatRanges(values: readonly number[]): string {
  const runs: [number, number][] = [];
  for (const value of values.toSorted((a, b) => a - b)) {
    const last = runs.at(-1);
    if (last && value <= last[1] + 1) last[1] = value;
    else runs.push([value, value]);
  }
  return runs.map(([first, last]) => (first === last ? `${first}` : `${first}-${last}`)).join(",");
}

const LIST_FORMAT = new Intl.ListFormat("en-GB");

export function listText(parts: readonly (string | number)[]): string {
  return LIST_FORMAT.format(parts.map(String));
}

export function layersText(layers: readonly number[]): string {
  return `${layers.length === 1 ? "layer" : "layers"} ${formatRanges(layers)}`;
}

/** Adds the first of `values` to each of `totals`. */
export function addInto(totals: Float64Array, values: Float32Array): void {
  for (let index = 0; index < totals.length; index++) totals[index] += values[index];
}

/** Names come from users, and may be those of `Object`'s own members. */
export function entryOf<Value>(record: Record<string, Value>, name: string): Value | undefined {
  return Object.hasOwn(record, name) ? record[name] : undefined;
}

export function mapValues<Key extends string, From, To>(
  record: Record<Key, From>,
  convert: (value: From, key: string) => To,
): Record<Key, To> {
  const entries = Object.entries<From>(record).map(([key, value]) => [key, convert(value, key)]);
  return Object.fromEntries(entries) as Record<Key, To>;
}

export function withoutUndefined(values: object): Record<string, unknown> {
  return Object.fromEntries(Object.entries(values).filter(([, value]) => value !== undefined));
}

/** Gives each taker at most one item, and each item to one taker. A rule pairs what the rules before it have left. */
export async function dealOut<Taker, Item>(
  items: readonly Item[],
  takers: readonly Taker[],
  rules: ((item: Item, taker: Taker) => boolean | Promise<boolean>)[],
): Promise<Map<Taker, Item>> {
  const [dealt, free] = [new Map<Taker, Item>(), new Set(items)];
  for (const fits of rules) {
    for (const taker of takers) {
      for (const item of free) {
        if (dealt.has(taker) || !(await fits(item, taker))) continue;
        dealt.set(taker, item);
        free.delete(item);
      }
    }
  }
  return dealt;
}
