// Contenders take turns, so that a machine that warms up or slows down favours none of them.
import { quantile } from "../dist/stats/descriptive.js";
import { groupBy, range } from "../dist/support/lists.js";
import { formatBytes } from "../dist/support/settings.js";
import { type Agreement, compareAnswers } from "./agreement.js";
import type { Bench } from "./case.js";
import type { Outcome } from "./child.js";

export interface Standing {
  name: string;
  /** The median of the runs. */
  seconds: number;
  /** The highest of the runs. */
  peakBytes: number;
  runs: Omit<Outcome, "answer">[];
}

/** The first contender is ours, and opens the first round. Every other round runs in reverse. */
export async function runRounds(
  { precision }: Bench,
  repeats: number,
  contenders: Record<string, () => Promise<Outcome>>,
): Promise<{ standings: Standing[]; agreements: Agreement[] }> {
  const entries = Object.entries(contenders).map(([name, run]) => ({ name, run, outcomes: [] as Outcome[] }));
  for (const round of range(repeats)) {
    for (const { name, run, outcomes } of round % 2 === 0 ? entries : entries.toReversed()) {
      const outcome = await run();
      outcomes.push(outcome);
      console.error(
        `  ${round + 1}/${repeats} ${name}: ${outcome.seconds.toFixed(2)} s, ${formatBytes(outcome.peakBytes)}`,
      );
    }
  }

  const [ours, ...peers] = entries;
  const checks = peers.flatMap(({ name, outcomes }) =>
    outcomes.flatMap(({ answer }, round) =>
      answer ? compareAnswers(name, ours.outcomes[round].answer ?? {}, answer, precision) : [],
    ),
  );
  const worstOf = (rounds: Agreement[]): Agreement =>
    rounds.find(({ agrees }) => !agrees) ?? rounds.toSorted((a, b) => b.difference - a.difference)[0];
  return {
    standings: entries.map(({ name, outcomes }) => ({
      name,
      seconds: quantile(
        outcomes.map(({ seconds }) => seconds),
        0.5,
      ),
      peakBytes: Math.max(...outcomes.map(({ peakBytes }) => peakBytes)),
      runs: outcomes.map(({ answer: _answer, ...run }) => run),
    })),
    agreements: [...groupBy(checks, ({ peer, measure }) => `${peer} ${measure}`).values()].map(worstOf),
  };
}
