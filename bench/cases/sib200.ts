import type { Bench, CaseResult } from "../case.js";
import { oursOn, runPeer } from "../child.js";
import { speedUps } from "../findings.js";
import { baseFolder, modelLabel } from "../inputs/models.js";
import { sib200Sample } from "../inputs/texts.js";
import { runRounds } from "../rounds.js";

export const SHOTS = 10;

interface BatchChoice {
  batchSize: number;
  /** How it was chosen, in words. */
  reason: string;
}

let chosenBatch: Promise<BatchChoice> | undefined;

/** Searched once in a run, for all the cases that use lm-eval. */
export function bestBatch(bench: Bench): Promise<BatchChoice> {
  chosenBatch ??= searchBatch(bench);
  return chosenBatch;
}

async function searchBatch(bench: Bench): Promise<BatchChoice> {
  const { batchSizes } = bench;
  if (batchSizes.length === 1) return { batchSize: batchSizes[0], reason: "as given" };
  // An item is two sequences or more, since the harness can share one only among choices of a single token.
  const sib200 = await sib200Sample(bench, Math.ceil(Math.max(...batchSizes) / 2));
  const job = { model: await baseFolder(bench), sib200, shots: SHOTS, fixedShots: false, batchSizes };
  const { details: times = [] } = await runPeer<number[]>(bench, "topics", job);
  return {
    batchSize: batchSizes[times.indexOf(Math.min(...times))],
    reason: `the best of ${batchSizes.map((size, index) => `${size}: ${times[index].toFixed(2)} s`).join(", ")}`,
  };
}

async function contestOf(
  bench: Bench,
  fixedShots: boolean,
  items: number,
  repeats: number,
  target: number,
): Promise<CaseResult> {
  const job = { model: await baseFolder(bench), sib200: await sib200Sample(bench, items), shots: SHOTS, fixedShots };
  const { batchSize, reason } = await bestBatch(bench);
  const contest = await runRounds(bench, repeats, {
    ...oursOn(bench, "sib200", job, fixedShots ? ["onnx"] : ["onnx", "torch"]),
    "lm-eval": () => runPeer(bench, "topics", { ...job, batchSizes: [batchSize] }),
  });
  return {
    work:
      `${modelLabel(bench)}; ${items} Irish items with ${SHOTS} ${fixedShots ? "fixed" : "drawn"} shots; ` +
      `lm-eval at batch size ${batchSize} (${reason}).`,
    ...contest,
    findings: speedUps(contest.standings, { onnx: { "lm-eval": target }, torch: { "lm-eval": target } }),
  };
}

export function sib200(bench: Bench): Promise<CaseResult> {
  const { items = 4, repeats = 3 } = bench.sizes;
  return contestOf(bench, false, items, repeats, 2.5);
}

export function sib200Fixed(bench: Bench): Promise<CaseResult> {
  const { items = 16, repeats = 1 } = bench.sizes;
  return contestOf(bench, true, items, repeats, 10);
}
