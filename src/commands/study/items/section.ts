// What the final checkpoint and its swaps answered: confusion matrices, and a browser of the items.

import * as Plot from "@observablehq/plot";
import { colourRamp, hubNote, panelGrid } from "../../../report/charts.js";
import { COUNT, quantity } from "../../../report/numbers.js";
import type { BrowserTask } from "../../../report/script.js";
import {
  type Chart,
  embedJson,
  type Figure,
  html,
  type Markup,
  paragraph,
  printable,
  type Section,
  type SectionItem,
  subheading,
  type Table,
} from "../../../report/sections.js";
import { INK, labelMargin, STYLES, shorten } from "../../../report/styles.js";
import type { Outcome } from "../../../scoring/kind.js";
import { directionOf } from "../../../scoring/outcomes.js";
import { scoreText } from "../../../scoring/wording.js";
import { entryOf, range, sum } from "../../../support/lists.js";
import type { Results } from "../results.js";
import { SHARED_SHOTS, SWAP_KINDS } from "../swaps/kinds.js";
import type { TaskDetails } from "./analysis.js";

type ShownTask = TaskDetails & { outcome?: Outcome };

const TWO_CHECKPOINTS =
  "The checkpoint appears twice, since the swaps’ items share a few sets of shots. Hold the base against the first, " +
  "which has lm-eval’s shots, and the swaps against the second. A swap’s score under Swaps is the first one’s plus its " +
  "difference from the second, so it need not equal the count here.";

/** Of chrF's 100. Below it, a translation has lost more of its reference than it keeps. */
const LEAST_CHRF = 50;

export function sections(results: Results): Section[] {
  const tasks = results.tasks.map((task) => {
    const outcome = results.outcomes.find(({ id }) => id === task.name);
    return { ...task, name: outcome?.label ?? task.name, outcome };
  });
  const content = [
    paragraph(
      "What the final checkpoint and its swaps answered, class by class and item by item, as in the paper’s Appendix\u00a0D.",
    ),
    ...(tasks.some(({ items }) => items[0]?.answers[SHARED_SHOTS]) ? [paragraph(TWO_CHECKPOINTS)] : []),
    ...tasks.flatMap((task) => confusionContent(task, hubNote(results))),
    subheading("Browse the items"),
    paragraph(
      "The gap is the log-likelihood of a model’s first choice minus that of its second: near 0, it was guessing. " +
        "A swap broke an item if the checkpoint has it right and the swap has it wrong, or, where answers have scores, " +
        `if the swap’s is worse by a factor of two. A translation is wrong if its chrF is below ${LEAST_CHRF}, and another ` +
        "answer with a score if that is worse than the base’s. Prompts are shown without their shots, and the random " +
        "swap is its first draw.",
    ),
    browser(tasks),
  ];
  return [{ id: "items", title: "Items", content: tasks.length > 0 ? content : [] }];
}

/** A user's name for a swap stays as it is. */
function modelLabel(name: string): string {
  if (name === SHARED_SHOTS) return "Checkpoint, shared shots";
  return entryOf<{ label: string }>({ base: STYLES.base, cpt: STYLES.cpt, ...SWAP_KINDS }, name)?.label ?? name;
}

function isWrong({ cpt, base }: TaskDetails["items"][number]["answers"], outcome: Outcome | undefined): boolean {
  if (cpt.score === undefined || !outcome) return !cpt.correct;
  if (outcome.metric?.name.startsWith("chrf")) return cpt.score < LEAST_CHRF;
  return directionOf(outcome) * (cpt.score - (base.score ?? cpt.score)) < 0;
}

/** Rounded, and without repeated keys, since thousands of these go into the page. */
function compact({ items, outcome }: ShownTask): BrowserTask {
  const models = Object.keys(items[0]?.answers ?? {});
  const rounded = (value: number): number => Number(value.toFixed(3));
  const gaps = items
    .flatMap(({ answers }) => Object.values(answers).flatMap(({ gap }) => gap ?? []))
    .sort((a, b) => a - b);
  return {
    fullGap: gaps[Math.floor(0.95 * gaps.length)] ?? 0,
    variants: models.map((id) => ({ id, label: modelLabel(id) })),
    items: items.map(({ text, choices, gold, answers }) => ({
      text: printable(text),
      choices: choices.map(printable),
      gold,
      isWrong: isWrong(answers, outcome),
      answers: models.map((model) => {
        const { correct, predicted, generated, gap, logLikelihoods, score } = answers[model];
        const given = [
          predicted ?? printable(generated ?? ""),
          gap === undefined ? null : rounded(gap),
          logLikelihoods?.map(rounded) ?? [],
        ] satisfies [unknown, unknown, unknown];
        if (score === undefined || !outcome) return [correct ? 1 : 0, ...given];
        const own =
          (model === "base" || model === "cpt" ? answers.cpt : (answers[SHARED_SHOTS] ?? answers.cpt)).score ?? score;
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

type Confusion = NonNullable<TaskDetails["confusion"]>;

/** Past this, cells are too small for their counts, and only the table is given. */
const MOST_DRAWN_CLASSES = 12;
const CELL_WIDTH = 22;
const CELL_HEIGHT = 19;

function confusionContent({ name, confusion }: TaskDetails, note: string | undefined): SectionItem[] {
  if (!confusion) return [];
  const table = confusionTable(name, confusion);
  return confusion.labels.length > MOST_DRAWN_CLASSES ? [table] : [confusionFigure(name, confusion, note), table];
}

function confusionFigure(task: string, { labels, counts }: Confusion, note: string | undefined): Figure {
  const models = Object.keys(counts);
  const classes = range(labels.length);
  const colourAt = colourRamp("greys", [0.04, 0.9]);
  const rowLabel = (index: number): string => `${shorten(labels[index], 20)} · ${index + 1}`;
  const marginLeft = labelMargin(classes.map(rowLabel));
  const chart = (width: number): Chart => {
    const fitting = Math.floor((width - marginLeft - 16) / (1.08 * Math.max(100, CELL_WIDTH * labels.length)));
    const grid = panelGrid(models.map(modelLabel), Math.max(1, Math.min(4, fitting)));
    const cells = models.flatMap((model, panel) =>
      counts[model].flatMap((row, truth) =>
        row.map((count, predicted) => ({ truth, predicted, count, share: count / (sum(row) || 1), ...grid.at(panel) })),
      ),
    );
    type Cell = (typeof cells)[number];
    const place = { x: "predicted", y: "truth", fx: "fx", fy: "fy" };
    const [panelHeight, gap] = [CELL_HEIGHT * labels.length, 54];
    return {
      plot: {
        height: 66 + grid.rows * (panelHeight + gap) - gap,
        marginLeft,
        fx: { axis: null, paddingInner: 0.08 },
        fy: { axis: null, paddingInner: gap / (panelHeight + gap) },
        x: { type: "band", domain: classes, padding: 0.05 },
        y: { type: "band", domain: classes, label: null, tickSize: 0, padding: 0.05, tickFormat: rowLabel },
        color: { type: "identity" },
        marks: [
          Plot.axisX({
            label: "Predicted class",
            facetAnchor: null,
            labelAnchor: "center",
            tickSize: 0,
            tickPadding: 4,
            tickFormat: (index: number) => `${index + 1}`,
          }),
          Plot.cell(cells, { ...place, fill: ({ share }: Cell) => colourAt(share) }),
          Plot.text(
            cells.filter(({ count }) => count > 0),
            {
              ...place,
              text: ({ count }: Cell) => `${count}`,
              fontSize: 10,
              fill: ({ share }: Cell) => (share > 0.55 ? "#fff" : INK),
            },
          ),
          grid.titles,
        ],
      },
      legend: [{ label: "Of the true class", from: "0%", to: "100%", colourAt }],
      note,
    };
  };
  return {
    kind: "figure",
    name: `confusion-${task}`,
    title: `Confusion matrices: ${task}`,
    caption:
      "Rows are true classes and columns predicted ones, at the final checkpoint; the random swap is its first draw. " +
      "A full diagonal is a model that tells classes apart. A full column is one that gives one answer to everything.",
    wide: true,
    chart,
  };
}

function confusionTable(task: string, { labels, counts }: Confusion): Table {
  return {
    kind: "table",
    name: `confusion-${task}`,
    title: `Confusion counts: ${task}`,
    caption: "One row for each model and true class, and one column for each predicted class.",
    folded: true,
    columns: ["Model", "True class", ...labels],
    rows: Object.entries(counts).flatMap(([model, matrix]) =>
      matrix.map((row, truth) => [modelLabel(model), labels[truth], ...row.map((count) => quantity(count, COUNT))]),
    ),
  };
}
