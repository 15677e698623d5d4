// 16,000 merges from 10 MB and from 100 MB of Chinese, whose words, as a tokenizer finds them, are long and seldom repeat.
import { join } from "node:path";
import { streamCorpus } from "../../dist/data/corpus.js";
import { writeAtomically } from "../../dist/support/files.js";
import { randomFor } from "../../dist/support/random.js";
import type { Bench, CaseResult } from "../case.js";
import { runOurs } from "../child.js";
import { finding } from "../findings.js";
import { baseFolder, modelLabel } from "../inputs/models.js";
import { runRounds } from "../rounds.js";

const [MERGES, MEGABYTES, FACTOR] = [16_000, 100, 10];

export async function merges(bench: Bench): Promise<CaseResult> {
  const base = await baseFolder(bench);
  const rows: string[][] = [];
  for await (const batch of streamCorpus(join(bench.data, "corpus/zh.txt.gz"))) rows.push(batch);
  const contenders = [];
  for (const megabytes of [MEGABYTES / FACTOR, MEGABYTES]) {
    const text = join(bench.temporary, `chinese-${megabytes}.txt`);
    await writeAtomically(text, textLike(rows.flat(), 1e6 * megabytes));
    contenders.push([`${megabytes} MB`, () => runOurs(bench, "merges", { base, text, most: MERGES })]);
  }
  const { standings } = await runRounds(bench, bench.sizes.repeats ?? 1, Object.fromEntries(contenders));
  const [few, many] = standings.map(({ runs }) => (runs[0].details as { cpuSeconds: number }).cpuSeconds);
  return {
    work: `${modelLabel(bench)}; ${MERGES} merges from generated Chinese, with reading, sampling and tokenizing.`,
    standings,
    agreements: [],
    findings: [
      finding(`seconds of CPU for ${MEGABYTES} MB`, Math.round(many), "count", { atMost: 300 }),
      finding("peak memory", standings[1].peakBytes, "bytes", { atMost: 2e9 }),
      finding(`CPU time for ${FACTOR}× the text`, many / few, "ratio", { atMost: FACTOR }),
    ],
  };
}

/** Each character follows the one before as it does somewhere in the rows, so new words keep coming. */
function textLike(rows: string[], bytes: number): Buffer {
  const characters = [...`\n${rows.join("\n")}\n`];
  const followers = new Map(characters.map((character): [string, string[]] => [character, []]));
  for (let at = 1; at < characters.length; at++) followers.get(characters[at - 1])?.push(characters[at]);
  const [random, text] = [randomFor("text"), Buffer.alloc(bytes + 4)];
  let length = 0;
  for (let last = "\n"; length < bytes; length += text.write(last, length)) {
    const next = followers.get(last) as string[];
    last = next[Math.floor(random.uniform() * next.length)];
  }
  return text.subarray(0, length);
}
