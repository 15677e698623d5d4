// Ten times the input under one memory limit, and a hundred variants in one process, on a small generated model.
import { join } from "node:path";
import { writeModel } from "../../dist/model/export.js";
import { parameterCount } from "../../dist/model/model.js";
import { mean } from "../../dist/support/lists.js";
import { formatBytes } from "../../dist/support/settings.js";
import type { Bench, CaseResult } from "../case.js";
import { type Outcome, runOurs } from "../child.js";
import { type Finding, finding } from "../findings.js";
import { checkpointFolders } from "../inputs/models.js";
import { corpora, floresSample, floresTokenizer } from "../inputs/texts.js";
import { randomModel } from "../inputs/weights.js";
import { runRounds, type Standing } from "../rounds.js";

const FACTOR = 10;
/** Linear growth, with room for noise. */
const TIME_LIMIT = 1.2 * FACTOR;
const CHECKPOINTS = 2;
const VARIANTS = 100;
const VARIANT_PAIRS = 8;

export async function scaling(bench: Bench): Promise<CaseResult> {
  const { repeats = 1, pairs = 99, tokens = 4096, window = 2048, memory = 700 * 2 ** 20 } = bench.sizes;
  const base = join(bench.temporary, "small");
  const small = randomModel("small", 0);
  await writeModel({ ...small, tokenizer: await floresTokenizer(bench) }, base);
  const checkpoints = await checkpointFolders(base, FACTOR * CHECKPOINTS, bench.temporary);
  const parallel = await floresSample(bench, VARIANT_PAIRS);
  const text = corpora(bench);

  const standings: Standing[] = [];
  const findings: Finding[] = [];
  const withinLimit = ({ name, peakBytes }: Standing): Finding =>
    finding(`${name}: peak memory`, peakBytes, "bytes", { atMost: memory });
  const grow = async (unit: string, size: number, run: (size: number) => Promise<Outcome>): Promise<void> => {
    // The two sizes are different work, so their answers are not compared.
    const costOf = async (own: number): Promise<Outcome> => {
      const { seconds, peakBytes } = await run(own);
      return { seconds, peakBytes };
    };
    const contenders = [size, FACTOR * size].map((own) => [`${own} ${unit}`, () => costOf(own)]);
    const [few, many] = (await runRounds(bench, repeats, Object.fromEntries(contenders))).standings;
    standings.push(few, many);
    const growth = many.seconds / few.seconds;
    findings.push(
      finding(`time for ${FACTOR}× the ${unit}`, growth, "ratio", { atMost: TIME_LIMIT }),
      withinLimit(many),
    );
  };
  await grow("pairs", pairs, async (size) =>
    runOurs(bench, "retrieval", { model: base, parallel: await floresSample(bench, size), memory }),
  );
  await grow("tokens", tokens, (size) =>
    runOurs(bench, "neurons", { model: base, text, tokens: size, window, memory }),
  );
  await grow("checkpoints", CHECKPOINTS, (size) => {
    const job = { base, checkpoints: checkpoints.slice(0, size), parallel, text, tokens: 512, window: 512 };
    return runOurs(bench, "study", { ...job, lossBytes: 0, memory });
  });

  const growths: number[] = [];
  const {
    standings: [variants],
  } = await runRounds(bench, repeats, {
    [`${VARIANTS} variants`]: async () => {
      const job = { base, model: checkpoints[0], parallel, memory, variants: VARIANTS };
      const outcome = await runOurs(bench, "manyVariants", job);
      const resident = outcome.details ?? [];
      // The first variants are left out: they open the sessions and fill the allocators' pools.
      growths.push(mean(resident.slice(-20)) / mean(resident.slice(20, 40)));
      return outcome;
    },
  });
  return {
    work:
      `A generated Llama of ${(parameterCount(small) / 1e6).toFixed(1)}M parameters, whatever --model says, with ` +
      `--memory ${formatBytes(memory)}. Pairs time retrieval, tokens the neurons, and checkpoints a study without tasks.`,
    standings: [...standings, variants],
    agreements: [],
    findings: [
      ...findings,
      withinLimit(variants),
      finding("resident memory, variants 81-100 against 21-40", Math.max(...growths), "ratio", { atMost: 1.1 }),
    ],
  };
}
