import { hubNote } from "../../../report/charts.js";
import type { BrowserTask } from "../../../report/script.js";
import type { Section } from "../../../report/sections.js";
import { embedJson, html, type Markup, paragraph, printable, subheading } from "../../../report/sections.js";
import type { Outcome } from "../../../scoring/kind.js";
import { directionOf } from "../../../scoring/outcomes.js";
import { scoreText } from "../../../scoring/wording.js";
import type { StudyResults } from "../results.js";
import { variantLabel } from "../swaps/labels.js";
import { confusionContent } from "./confusion.js";
import type { TaskDetails } from "./schema.js";

type ShownTask = TaskDetails & { outcome?: Outcome };

export function sections(results: StudyResults): Section[] {
  const tasks = results.tasks.map((task) => ({
    ...task,
    name: results.outcomes.find(({ id }) => id === task.name)?.label ?? task.name,
    outcome: results.outcomes.find(({ id }) => id === task.name),
  }));
  const content = [
    paragraph(
      "What the final checkpoint and its swaps answered, class by class and item by item, as in the paper’s Appendix\u00a0D.",
    ),
    ...tasks.flatMap((task) => confusionContent(task, hubNote(results))),
    subheading("Browse the items"),
    paragraph(
      "The gap is the log-likelihood of a model’s first choice minus that of its second: near 0, it was guessing. " +
        "A swap broke an item if the checkpoint has it right and the swap has it wrong, or, where answers have scores, if the swap’s is worse by a factor of two. Prompts are shown without their shots, and the random swap is its first draw.",
    ),
    browser(tasks),
  ];
  return [{ id: "items", title: "Items", content: tasks.length > 0 ? content : [] }];
}

/** Rounded, and without repeated keys, since thousands of these go into the page. */
function compact({ items, outcome }: ShownTask): BrowserTask {
  const variants = Object.keys(items[0]?.answers ?? {});
  const rounded = (value: number): number => Number(value.toFixed(3));
  const gaps = items
    .flatMap(({ answers }) => Object.values(answers).flatMap(({ gap }) => gap ?? []))
    .sort((a, b) => a - b);
  return {
    fullGap: gaps[Math.floor(0.95 * gaps.length)] ?? 0,
    variants: variants.map((id) => ({ id, label: variantLabel(id) })),
    items: items.map(({ text, choices, gold, answers }) => ({
      text: printable(text),
      choices: choices.map(printable),
      gold,
      answers: variants.map((variant) => {
        const { correct, predicted, generated, gap, logLikelihoods, score } = answers[variant];
        const given = [
          predicted ?? printable(generated ?? ""),
          gap === undefined ? null : rounded(gap),
          logLikelihoods?.map(rounded) ?? [],
        ] satisfies [unknown, unknown, unknown];
        if (score === undefined || !outcome) return [correct ? 1 : 0, ...given];
        const own = answers.cpt.score ?? score;
        const isBroken = directionOf(outcome) > 0 ? 2 * score < own : score > 2 * own;
        return [isBroken ? 0 : 1, ...given, scoreText(outcome, score)];
      }),
    })),
  };
}

function browser(tasks: ShownTask[]): Markup {
  return html`<div id="browser">
<noscript><p class="absent">The browser needs JavaScript. The same items are in <code>results.json</code>.</p></noscript>
<div class="controls">
<label>Task <select id="item-task" autocomplete="off">${tasks.map(({ name }, index) => html`<option value="${index}">${name}</option>`)}</select></label>
<label>Show <select id="item-filter" autocomplete="off"></select></label>
<label>Search <input id="item-search" type="search" placeholder="Prompts, choices and answers" autocomplete="off"></label>
</div>
<div class="pager"><output id="item-count"></output><button id="item-previous" type="button">Previous</button><button id="item-next" type="button">Next</button></div>
<div id="item-list"></div>
${embedJson(tasks.map(compact))}
</div>`;
}
