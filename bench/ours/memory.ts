// Work that is run for its memory, and has no peer.
import { retrieve } from "../../dist/index.js";
import { selectorOf } from "../../dist/model/selector.js";
import { range } from "../../dist/support/lists.js";
import type { Place, Timed } from "../child.js";
import { timed } from "./timed.js";

interface Pair extends Place {
  base: string;
  model: string;
  parallel: string[];
}

export async function retrievalAndSwap({
  base,
  model,
  parallel,
  threads,
  take,
}: Pair & { take: string }): Promise<Timed> {
  const own = await timed(() => retrieve({ model, parallel, threads }));
  const swapped = await timed(() => retrieve({ model, parallel, threads, base, take }));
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
