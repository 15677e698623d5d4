import type { StudyResults, TaskDetails } from "../../study/results.js";
import type { Section } from "../exhibits.js";
import { hubNote } from "../marks.js";
import { html, type Markup, printable } from "../markup.js";
import { embedJson } from "../page/embed.js";
import type { BrowserTask } from "../page/script.js";
import { variantLabel } from "../palette.js";
import { confusionBlocks } from "./confusion.js";
import { paragraph, subheading } from "./prose.js";

export function itemsSection(results: StudyResults): Section {
  const { tasks } = results;
  const blocks = [
    paragraph(
      "What the final checkpoint and its swaps answered, class by class and item by item, as in the paper’s Appendix\u00a0D.",
    ),
    ...tasks.flatMap((task) => confusionBlocks(task, hubNote(results))),
    subheading("Browse the items"),
    paragraph(
      "The gap is the log-likelihood of a model’s first choice minus that of its second: near 0, it was guessing. " +
        "Prompts are shown without their shots, and the random swap is its first draw.",
    ),
    browser(tasks),
  ];
  return { id: "items", title: "Items", blocks: tasks.length > 0 ? blocks : [] };
}

/** Rounded, and without repeated keys, since thousands of these go into the page. */
function compact({ items }: TaskDetails): BrowserTask {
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
        const { correct, predicted, generated, gap, logLikelihoods } = answers[variant];
        return [
          correct ? 1 : 0,
          predicted ?? printable(generated ?? ""),
          gap === undefined ? null : rounded(gap),
          logLikelihoods?.map(rounded) ?? [],
        ];
      }),
    })),
  };
}

function browser(tasks: TaskDetails[]): Markup {
  return html`<div id="browser">
<noscript><p class="absent">The browser needs JavaScript. The same items are in <code>results.json</code>.</p></noscript>
<div class="controls">
<label>Task <select id="item-task">${tasks.map(({ name }, index) => html`<option value="${index}">${name}</option>`)}</select></label>
<label>Show <select id="item-filter"></select></label>
<label>Search <input id="item-search" type="search" placeholder="Prompts, choices and answers" autocomplete="off"></label>
</div>
<div class="pager"><output id="item-count"></output><button id="item-previous" type="button">Previous</button><button id="item-next" type="button">Next</button></div>
<div id="item-list"></div>
${embedJson(tasks.map(compact))}
</div>`;
}
