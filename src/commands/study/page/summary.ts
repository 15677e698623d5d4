// A study in the terminal, in the order of its page.

import { counted, textOf } from "../../../report/numbers.js";
import { oneLine } from "../../../report/sections.js";
import { describeAttribution } from "../../../scoring/attribution.js";
import { sideOfZero } from "../../../stats/intervals.js";
import { textTable } from "../../../support/lists.js";
import { nextStepOf } from "../advice/next-step.js";
import { languagesOf } from "../attribution.js";
import { changesOf } from "../gains/changes.js";
import type { StudyResults } from "../results.js";
import { finalCheckpoint } from "../results.js";
import { findingsOf, verdictsOf } from "./findings.js";

export function summarise(results: StudyResults): string {
  const { checkpoints, skipped } = results;
  const changes = changesOf(results).map(({ label, base, final, change, reading }) => [
    label,
    base.text,
    final.text,
    textOf(change),
    reading,
  ]);
  const places = languagesOf(results).flatMap(([language, own]) =>
    sideOfZero(own.change) === 0 ? [] : describeAttribution(language, own),
  );
  const { action, reason, command } = nextStepOf(results);
  const verdicts = verdictsOf(results).map(({ verdict, title, target }) => [
    verdict,
    results.otherTargets ? `${title} (${target})` : title,
  ]);
  const flagged = checkpoints.filter(({ flags }) => flags.length > 0).length;
  const findings = findingsOf(results).filter((finding) => !places.some((place) => finding.includes(place)));
  const parts: [heading: string, lines: string[]][] = [
    [
      `${results.name}: ${results.base.name} against ${finalCheckpoint(results).name}`,
      textTable([["", "base", "final", "change [95% interval]", ""], ...changes]),
    ],
    ["Where the gain and the forgetting lie", places],
    ["Next step", [action, reason, ...(command ? [command] : [])]],
    ["The paper's claims, in this run", textTable(verdicts)],
    ["Findings", findings.map((finding) => `- ${finding}`)],
    [
      "Cautions",
      [
        ...skipped.map(({ name, reason }) => `- Skipped ${name}: ${reason}`),
        ...(flagged > 0 ? [`- ${counted(flagged, "checkpoint")} flagged; the report says why.`] : []),
      ],
    ],
  ];
  const texts = parts
    .filter(([, lines]) => lines.length > 0)
    .map(([heading, lines]) => [oneLine(heading), ...lines.map((line) => `  ${oneLine(line)}`)].join("\n"));
  return [...texts, ...freezingCode(results)].join("\n\n");
}

/** Not indented, so that it can be pasted into Python. */
function freezingCode({ recommendation }: StudyResults): string[] {
  if (!recommendation?.transformersCode) return [];
  const heading = `# To train only ${recommendation.selector} in your own trainer, right after from_pretrained:`;
  return [`${oneLine(heading)}\n${recommendation.transformersCode.trimEnd()}`];
}
