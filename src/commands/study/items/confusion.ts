import * as Plot from "@observablehq/plot";
import type { Chart } from "../../../report/charts.js";
import { colourRamp, panelGrid } from "../../../report/charts.js";
import { COUNT, quantity } from "../../../report/numbers.js";
import type { Figure, SectionItem, Table } from "../../../report/sections.js";
import { INK, labelMargin, shorten } from "../../../report/styles.js";
import { range, sum } from "../../../support/lists.js";
import { variantLabel } from "../swaps/labels.js";
import type { TaskDetails } from "./schema.js";

type Confusion = NonNullable<TaskDetails["confusion"]>;

/** Past this, cells are too small for their counts, and only the table is given. */
const MOST_DRAWN_CLASSES = 12;
const CELL_WIDTH = 22;
const CELL_HEIGHT = 19;

export function confusionContent({ name, confusion }: TaskDetails, note: string | undefined): SectionItem[] {
  if (!confusion) return [];
  const table = confusionTable(name, confusion);
  return confusion.labels.length > MOST_DRAWN_CLASSES ? [table] : [confusionFigure(name, confusion, note), table];
}

function confusionFigure(task: string, { labels, counts }: Confusion, note: string | undefined): Figure {
  const variants = Object.keys(counts);
  const classes = range(labels.length);
  const colourAt = colourRamp("greys", [0.04, 0.9]);
  const rowLabel = (index: number): string => `${shorten(labels[index], 20)} · ${index + 1}`;
  const marginLeft = labelMargin(classes.map(rowLabel));
  const chart = (width: number): Chart => {
    const fitting = Math.floor((width - marginLeft - 16) / (1.08 * Math.max(100, CELL_WIDTH * labels.length)));
    const grid = panelGrid(variants.map(variantLabel), Math.max(1, Math.min(4, fitting)));
    const cells = variants.flatMap((variant, panel) =>
      counts[variant].flatMap((row, truth) =>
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
      legend: [{ label: "Share of the true class", from: "0%", to: "100%", colourAt }],
      note,
    };
  };
  return {
    kind: "figure",
    name: `confusion-${task}`,
    title: `Confusion matrices: ${task}`,
    caption:
      "Rows are true classes and columns predicted ones, at the final checkpoint; the random swap is its first draw. " +
      "A dark diagonal is a model that tells classes apart. A dark column is one that gives one answer to everything.",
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
    rows: Object.entries(counts).flatMap(([variant, matrix]) =>
      matrix.map((row, truth) => [variantLabel(variant), labels[truth], ...row.map((count) => quantity(count, COUNT))]),
    ),
  };
}
