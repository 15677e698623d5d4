import type { Recommendation, StudyResults, Verdict } from "../../study/results.js";
import { poolingCaveat } from "../../study/stored-hub.js";
import { type Block, type Section, tableOf } from "../exhibits.js";
import { html, type Markup } from "../markup.js";
import { COUNT, PERCENT, quantity, SIGNIFICANT, show } from "../numbers.js";
import { bulletList, caution, listing, paragraph, subheading } from "./prose.js";

const VERDICT_SIGNS: Record<Verdict["verdict"], string> = { supported: "✓", contradicted: "✕", inconclusive: "?" };

export function findingsSection(results: StudyResults): Section {
  // Results that have `hubs` say this in their first finding.
  const unchecked = !results.hubs && poolingCaveat(results);
  const blocks = [
    ...(unchecked ? [caution(unchecked)] : []),
    bulletList("findings", results.findings),
    ...verdictBlocks(results.verdicts),
    ...cautionBlocks(results),
    ...(results.recommendation ? recommendationBlocks(results.recommendation) : []),
  ];
  return { id: "findings", title: "Findings", blocks };
}

function verdictBlocks(verdicts: Verdict[]): Block[] {
  if (verdicts.length === 0) {
    return [paragraph("There are no verdicts: they need a final checkpoint that differs from the base model.")];
  }
  const about = {
    name: "verdicts",
    title: "The verdicts as a table",
    caption: "Each effect has its 95% interval in brackets. Accuracies are fractions here: 0.01 is one point.",
    folded: true,
  };
  return [
    subheading("The paper’s claims, in this run"),
    verdictList(verdicts),
    ...tableOf(about, verdicts, {
      Claim: ({ title }) => title,
      Verdict: ({ verdict }) => verdict,
      Measure: ({ effect }) => effect?.label ?? null,
      Effect: ({ effect }) => quantity(effect, SIGNIFICANT),
    }),
  ];
}

export function verdictList(verdicts: Omit<Verdict, "claim">[]): Markup {
  return html`<ul class="verdicts">${verdicts.map(verdictItem)}</ul>`;
}

function verdictItem({ title, verdict, effect, explanation }: Omit<Verdict, "claim">): Markup {
  return html`<li>
<span class="verdict ${verdict}"><span aria-hidden="true">${VERDICT_SIGNS[verdict]}</span> ${verdict}</span>
<div><h4>${title}</h4><p>${explanation}</p>
${effect && html`<p class="effect">${effect.label}: <b>${show(effect.value, SIGNIFICANT)}</b>, 95% interval ${show(effect.low, SIGNIFICANT)} to ${show(effect.high, SIGNIFICANT)}</p>`}</div>
</li>`;
}

function cautionBlocks({ notices, skipped, checkpoints }: StudyResults): Block[] {
  const items = [
    ...skipped.map(({ name, reason }) => html`<b>Skipped ${name}.</b> ${reason}`),
    ...checkpoints.flatMap(({ step, flags }) =>
      flags.map(({ kind, text }) => html`<b>Step ${step}, ${kind.replace("-", " ")}.</b> ${text}`),
    ),
    ...notices,
  ];
  return items.length > 0 ? [subheading("Notices and flags"), bulletList("caution", items)] : [];
}

function recommendationBlocks(recommendation: Recommendation): Block[] {
  const { selector, parameters, parameterShare, explanation, trainCommand, mergekitRecipe } = recommendation;
  const choice = selector === null ? "The whole model" : html`<code>${selector}</code>`;
  return [
    subheading("What to train next time"),
    html`<div class="measure"><p>${explanation}</p><p class="effect">${choice}: <b>${show(parameters, COUNT)}</b> parameters, ${show(parameterShare, PERCENT)}% of the total</p></div>`,
    listing("Command", trainCommand),
    ...(mergekitRecipe
      ? [
          html`<details><summary><b>The mergekit recipe</b></summary>${listing("The final checkpoint, with the base’s parts outside the selector", mergekitRecipe)}</details>`,
        ]
      : []),
  ];
}
