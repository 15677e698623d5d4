// The first exhibit of the page.

import type { SectionItem } from "../../../report/sections.js";
import { tableOf } from "../../../report/sections.js";
import type { StudyResults } from "../results.js";
import { changesOf } from "./changes.js";

export function overview(results: StudyResults): SectionItem[] {
  const about = {
    name: "base-and-final",
    title: "Base against final",
    caption: "Loss is in bits per byte, and lower is better. Intervals are 95%.",
    half: true,
  };
  return tableOf(about, changesOf(results), {
    Measure: ({ label }) => label,
    Base: ({ base }) => base,
    Final: ({ final }) => final,
    Change: ({ change }) => change,
    Is: ({ reading }) => reading,
  });
}
