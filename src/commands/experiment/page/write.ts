import { stringify } from "yaml";
import { COUNT, counted } from "../../../report/numbers.js";
import { writePage } from "../../../report/page.js";
import type { Section } from "../../../report/sections.js";
import { bulletList, listing, paragraph, subheading } from "../../../report/sections.js";
import { type Content, tablesIn } from "../../../report/text.js";
import { languageOf } from "../../../scoring/outcomes.js";
import type { ExperimentResults } from "../results.js";
import { armsSection } from "./arms.js";
import { qualitySection } from "./quality.js";
import { tradeOffSection } from "./trade-off.js";

/** Writes the page, its figures and its tables. Returns the path of the page. */
export function writeExperimentReport(results: ExperimentResults, directory: string): Promise<string> {
  const { name, version, base, arms, tokens, steps } = results;
  const facts = {
    "Base model": base.name,
    Size: counted(base.parameters, "parameter"),
    Arms: String(arms.length),
    [arms.every((arm) => arm.tokens === tokens && arm.steps === steps) ? "Each arm" : "The first arm"]:
      `${COUNT.format(tokens)} tokens in ${counted(steps, "step")}`,
  };
  const sections = [tradeOffSection, findingsSection, qualitySection, armsSection, runSection].map((section) =>
    section(results),
  );
  return writePage({ kicker: "An experiment in ways to train", name, facts, version }, sections, directory);
}

/** For the terminal, which has no figure of each loss, and so takes its table too. */
export function summarise(results: ExperimentResults): Content {
  const losses = results.outcomes.filter(languageOf).map(({ id }) => `scores-${id}`);
  const sections = [tradeOffSection, qualitySection, armsSection].map((section) => section(results));
  return [...tablesIn(sections, "summary", ...losses, "arms"), bulletList("findings", results.findings)];
}

function findingsSection({ findings, notices }: ExperimentResults): Section {
  const cautions = notices.length > 0 ? [subheading("Notices"), bulletList("caution", notices)] : [];
  return { id: "findings", title: "Findings", content: [bulletList("findings", findings), ...cautions] };
}

function runSection({ version, settings, recipe, base, arms }: ExperimentResults): Section {
  const digests = [
    `${base.weightsDigest}  ${base.name}`,
    ...arms.flatMap(({ name, runs }) =>
      runs.map(({ seed, weightsDigest }) => `${weightsDigest}  ${name}, seed ${seed}`),
    ),
  ];
  const content = [
    paragraph(`To repeat this run, give these settings and this recipe to “cptscope experiment”, version ${version}.`),
    listing("Settings", stringify(settings, { lineWidth: 0 })),
    listing("Recipe", stringify(recipe, { lineWidth: 0 })),
    listing("Content hashes of the weights", digests.join("\n")),
  ];
  return { id: "run", title: "The run", content };
}
