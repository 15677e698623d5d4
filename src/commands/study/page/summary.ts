// A study in the terminal, in the order of its page.

import { counted } from "../../../report/numbers.js";
import { bulletList, listing } from "../../../report/sections.js";
import { type Content, tablesIn } from "../../../report/text.js";
import { describeAttribution } from "../../../scoring/attribution.js";
import { sideOfZero } from "../../../stats/intervals.js";
import { nextStepOf } from "../advice/next-step.js";
import { isBroken } from "../analysis.js";
import { languagesOf } from "../attribution.js";
import { overview } from "../gains.js";
import { overview as healthOverview } from "../health.js";
import type { StudyResults } from "../results.js";
import { upgraded } from "../results.js";
import { claimsSection } from "./write.js";

export function summarise(stored: StudyResults): Content {
  const results = upgraded(stored);
  const { checkpoints, skipped, recommendation } = results;
  const places = languagesOf(results).flatMap(([language, own]) =>
    sideOfZero(own.change) === 0 ? [] : describeAttribution(language, own),
  );
  const { action, reason, command } = nextStepOf(results);
  const flagged = checkpoints.filter(({ flags }) => flags.length > 0).length;
  const findings = results.findings.filter((finding) => !places.some((place) => finding.includes(place)));
  const cautions = [
    ...skipped.map((own) => `Skipped ${own.name}: ${own.reason}`),
    ...(flagged > 0 ? [`${counted(flagged, "checkpoint")} flagged; the report says why.`] : []),
  ];
  // Their reasons, in the last column, are too long for a terminal.
  const verdicts = tablesIn([claimsSection(results)], "verdicts").map((table) => ({
    ...table,
    columns: table.columns.slice(0, -1),
    title: "",
    caption: "",
  }));
  const freezing = `To train only ${recommendation?.selector} in your own trainer, right after from_pretrained:`;
  return [
    `${results.name}: ${results.base.name} against ${results.final.name}`,
    ...healthOverview(results),
    ...overview(results),
    { title: "Where the gain and the forgetting lie", content: places },
    { title: "Next step", content: [action, reason, command] },
    { title: "The paper's claims", content: isBroken(results) ? claimsSection(results).content : verdicts },
    { title: "Findings", content: [bulletList("findings", findings)] },
    { title: "Cautions", content: [bulletList("caution", cautions)] },
    !isBroken(results) && recommendation?.transformersCode && listing(freezing, recommendation.transformersCode),
  ];
}
