// Which examples precede each item: the draws of lm-evaluation-harness 0.4.13, one for one.
import { InputError } from "../support/errors.js";
import { groupBy } from "../support/lists.js";
import { Random } from "../support/random.js";
import type { Reporter } from "../support/reporter.js";
import type { Example, TaskSource } from "./task-source.js";

const HARNESS_SEED = 1234;

/** The shots of every item. They come from one stream, so all are drawn even when few items are scored. */
export async function drawShots(
  source: TaskSource,
  count: number,
  fixed: boolean,
  reporter: Reporter,
): Promise<Example[][]> {
  const { items, path, shots } = source;
  if (count === 0) return items.map(() => []);
  const pool = await shots.readPool();
  const copies = groupBy(pool, (example) => example.identity);
  const available = items.reduce(
    (least, item) => Math.min(least, pool.length - (copies.get(item.identity)?.length ?? 0)),
    pool.length - (shots.excludesItem && shots.sampler === "default" ? 1 : 0),
  );
  if (count > available) {
    throw new InputError(
      `${path}: ${count} shots were asked for, but only ${available} rows can serve as shots for an item. ` +
        `Ask for ${available} or fewer.`,
    );
  }
  const sample = (random: Random, from: Example[], size: number): Example[] =>
    random.sample(from.length, size).map((position) => from[position]);
  const without = (item: Example, examples: Example[]): Example[] =>
    examples.filter((example) => example.identity !== item.identity);
  const stream = new Random(HARNESS_SEED);
  const draw = (item: Example): Example[] => {
    if (shots.sampler === "first_n") {
      return shots.excludesItem ? without(item, pool.slice(0, count + 1)).slice(0, count) : pool.slice(0, count);
    }
    const random = fixed ? new Random(HARNESS_SEED) : stream;
    if (!shots.excludesItem) return sample(random, pool, count);
    const drawn = without(item, sample(random, pool, count + 1)).slice(0, count);
    return drawn.length === count ? drawn : sample(random, without(item, pool), count);
  };

  let mended = 0;
  const drawn = items.map((item, row) => {
    const examples = draw(item);
    const kept = without(item, examples);
    if (kept.length === count) return kept;
    // Here the harness would show an item its own answer. Another generator keeps the other items' shots the same.
    if (kept.length < examples.length && !shots.excludesItem) mended++;
    const spare = without(item, pool).filter((example) => !kept.includes(example));
    const missing = count - kept.length;
    return [
      ...kept,
      ...(shots.sampler === "first_n" ? spare.slice(0, missing) : sample(new Random(row), spare, missing)),
    ];
  });
  if (mended > 0) {
    reporter.notice(
      `${path}: ${mended} items were drawn among their own shots and got another shot instead. ` +
        "lm-evaluation-harness would show them their answers, so its score will differ.",
    );
  }
  const isTwin = (a: Example, b: Example): boolean => a.text === b.text && a.answers[0] === b.answers[0];
  const exposed = items.filter((item, row) => drawn[row].some((shot) => isTwin(shot, item))).length;
  if (exposed > 0) {
    reporter.notice(`${path}: ${exposed} items have a shot with their own prompt and answer. Remove repeated rows.`);
  }
  return drawn;
}
