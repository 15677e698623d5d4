// A study in the terminal, in the order of its page.

import { counted, textOf } from "../../../report/numbers.js";
import { oneLine } from "../../../report/sections.js";
import { describeAttribution } from "../../../scoring/attribution.js";
import { sideOfZero } from "../../../stats/intervals.js";
import { textTable } from "../../../support/lists.js";
import { nextStepOf } from "../advice/next-step.js";
import { languagesOf } from "../attribution.js";
import { changesOf } from "../gains.js";
import type { StudyResults } from "../results.js";
import { type Results, upgraded } from "../results.js";

export function summarise(stored: StudyResults): string {
  const results = upgraded(stored);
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
  const verdicts = results.verdicts.map(({ verdict, title, target }) => [
    verdict,
    results.targets.length > 1 ? `${title} (${target})` : title,
  ]);
  const flagged = checkpoints.filter(({ flags }) => flags.length > 0).length;
  const findings = results.findings.filter((finding) => !places.some((place) => finding.includes(place)));
  const parts: [heading: string, lines: string[]][] = [
    [
      `${results.name}: ${results.base.name} against ${results.final.name}`,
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
function freezingCode({ recommendation }: Results): string[] {
  if (!recommendation?.transformersCode) return [];
  const heading = `# To train only ${recommendation.selector} in your own trainer, right after from_pretrained:`;
  return [`${oneLine(heading)}\n${recommendation.transformersCode.trimEnd()}`];
}
