// The next step, on the first screen, and what to train next time.

import { COUNT, PERCENT, show } from "../../../report/numbers.js";
import type { Section, SectionItem } from "../../../report/sections.js";
import { html, listing, paragraph } from "../../../report/sections.js";
import type { StudyResults } from "../results.js";
import { nextStepOf } from "./next-step.js";

export function overview(results: StudyResults): SectionItem[] {
  const { action, reason, command } = nextStepOf(results);
  return [
    html`<div id="next-step"><h3>${action}</h3><p>${reason}</p>${command && listing("Next step", command)}</div>`,
  ];
}

export function sections({ recommendation }: StudyResults): Section[] {
  if (!recommendation) return [];
  const { selector, parameters, parameterShare, explanation, trainCommand, transformersCode, mergekitRecipe } =
    recommendation;
  const choice = selector === null ? "The whole model" : html`<code>${selector}</code>`;
  const content = [
    html`<div class="measure"><p>${explanation}</p><p class="effect">${choice}: <b>${show(parameters, COUNT)}</b> parameters, ${show(parameterShare, PERCENT)}% of the total</p></div>`,
    listing("Command", trainCommand),
  ];
  if (transformersCode) content.push(listing("Or in your own trainer, right after from_pretrained", transformersCode));
  if (mergekitRecipe) {
    const recipe = listing("The final checkpoint, with the base’s parts outside the selector", mergekitRecipe);
    content.push(html`<details><summary><b>The mergekit recipe</b></summary>${recipe}</details>`);
  }
  if (recommendation.mergekitObstacle) content.push(paragraph(recommendation.mergekitObstacle));
  return [{ id: "advice", title: "Next time", content }];
}
