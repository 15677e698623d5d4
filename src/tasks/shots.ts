// Which examples precede each item: the draws of lm-evaluation-harness 0.4.13, one for one.
import { InputError } from "../support/errors.js";
import { groupBy } from "../support/lists.js";
import { Random } from "../support/random.js";
import type { Reporter } from "../support/reporter.js";
import type { Example, TaskSource } from "./task-source.js";

const HARNESS_SEED = 1234;

/**
 * The item itself, or its prompt in another row. Any written answer to that prompt helps, such as a second translation.
 * Items with choices may share one prompt, so there it must be the same answer.
 */
function givesAway(shot: Example, item: Example): boolean {
  if (shot.identity === item.identity) return true;
  if (shot.text !== item.text) return false;
  return shot.gold < 0 || (shot.answers[0] === item.answers[0] && shot.ending === item.ending);
}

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
  const requireRows = (available: number): void => {
    if (count <= available) return;
    throw new InputError(
      `${path}: ${count} shots were asked for, but only ${available} rows can serve as shots for an item. ` +
        `Ask for ${available} or fewer.`,
    );
  };
  requireRows(
    items.reduce(
      (least, item) => Math.min(least, pool.length - (copies.get(item.identity)?.length ?? 0)),
      pool.length - (shots.excludesItem && shots.sampler === "default" ? 1 : 0),
    ),
  );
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
    const kept = examples.filter((shot) => !givesAway(shot, item));
    if (kept.length === count) return kept;
    // Here the harness would show an item its own answer. Another generator keeps the other items' shots the same.
    if (kept.length < examples.length) mended++;
    const spare = pool.filter((shot) => !givesAway(shot, item) && !kept.includes(shot));
    requireRows(kept.length + spare.length);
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
  return drawn;
}
