import type { StudyResults } from "../study/results.js";
import { oneLine } from "./markup.js";
import { counted } from "./numbers.js";

/** A few plain lines for the terminal: findings, verdicts, what to beware of, and the recommendation. */
export function summarise(results: StudyResults): string {
  const { findings, verdicts, recommendation, checkpoints, skipped } = results;
  const verdictWidth = Math.max(0, ...verdicts.map(({ verdict }) => verdict.length));
  const flagged = checkpoints.filter(({ flags }) => flags.length > 0).length;
  const parts: [heading: string, lines: string[]][] = [
    ["Findings", findings.map((finding) => `- ${finding}`)],
    ["The paper's claims, in this run", verdicts.map((each) => `${each.verdict.padEnd(verdictWidth)}  ${each.title}`)],
    [
      "Cautions",
      [
        ...skipped.map(({ name, reason }) => `- Skipped ${name}: ${reason}`),
        ...(flagged > 0 ? [`- ${counted(flagged, "checkpoint")} flagged; the report says why.`] : []),
      ],
    ],
    ["Recommendation", recommendation ? [recommendation.explanation, ...recommendation.trainCommand.split("\n")] : []],
  ];
  return parts
    .filter(([, lines]) => lines.length > 0)
    .map(([heading, lines]) => [heading, ...lines.map((line) => `  ${oneLine(line)}`)].join("\n"))
    .join("\n\n");
}
