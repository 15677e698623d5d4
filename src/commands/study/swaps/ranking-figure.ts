// The ranking of the swaps as a figure: the layers that each one takes, the gain it keeps and the forgetting it undoes.

import * as Plot from "@observablehq/plot";
import { languageName } from "../../../data/languages.js";
import { hubNote } from "../../../report/charts.js";
import { show, WHOLE_PERCENT } from "../../../report/numbers.js";
import type { Chart, Figure } from "../../../report/sections.js";
import { GREY, labelMargin, STYLES, shorten } from "../../../report/styles.js";
import type { Outcome } from "../../../scoring/kind.js";
import { nameOf } from "../../../scoring/wording.js";
import { entryOf, listText, mean, range } from "../../../support/lists.js";
import type { Results } from "../results.js";
import type { ScoredSwap } from "./analysis.js";
import { SWAP_KINDS } from "./kinds.js";
import { middleOf, type Ranking } from "./ranking.js";

const PARTS = {
  layers: { label: "Whole layers", fill: STYLES.hub.colour },
  attention: { label: "Attention", fill: STYLES.attention.colour },
  ffn: { label: "FFN", fill: STYLES.ffn.colour },
  other: { label: "Other parts", fill: STYLES.interface.colour },
};
/** Bars are cut off outside these fractions. */
const [LEAST_DRAWN, MOST_DRAWN] = [-0.5, 1.5];

function partOf({ draws }: ScoredSwap): { label: string; fill: string } {
  return entryOf(PARTS, /^(\w+)(@[^+:]*)?$/.exec(draws[0].take)?.[1] ?? "") ?? PARTS.other;
}

export function rankingFigure(results: Results, { on, rows: ranked }: Ranking): Figure {
  const labels = ranked.map(({ swap }) => shorten(swapName(results, swap), 26));
  const parts = Object.values(PARTS).filter((part) => ranked.some(({ swap }) => partOf(swap) === part));
  const chart = (width: number): Chart => {
    const isNarrow = width < 600;
    // Three panels share one x axis, in pixels. On a phone each name stands above its row.
    const marginLeft = isNarrow ? 4 : labelMargin(labels);
    const span = width - marginLeft - 4;
    const [strip, panel] = [0.34 * span, 0.31 * span];
    const cells = ranked.flatMap(({ swap }, row) =>
      range(results.layerCount).map((layer) => {
        const fraction = mean(swap.draws.map(({ layers }) => Number(layers.includes(layer))));
        const [x1, x2] = [layer, layer + 1].map((edge) => (edge * strip) / results.layerCount);
        return { row, x1, x2, layer, fill: fraction > 0 ? partOf(swap).fill : "#eceef0", opacity: fraction || 1 };
      }),
    );
    const inRow = { y: "row", dy: isNarrow ? 7 : 0 };
    const thin = { insetTop: isNarrow ? 11 : 4, insetBottom: isNarrow ? 11 : 4 };
    const heading = (x: number, text: string): Plot.Markish =>
      Plot.text([text], {
        x,
        frameAnchor: "top",
        textAnchor: "start",
        dy: -16,
        fontWeight: "bold",
        fontSize: isNarrow ? 10 : 12,
      });
    const bars = (key: "kept" | "undone", start: number, title: string, fill: string): Plot.Markish => {
      const fractions = ranked.flatMap((own, row) => (own[key] === undefined ? [] : { row, fraction: own[key] }));
      const ends = fractions.flatMap(({ fraction }) =>
        typeof fraction === "number" ? fraction : [fraction.low, fraction.high],
      );
      const [least, most] = [Math.max(LEAST_DRAWN, Math.min(0, ...ends)), Math.min(MOST_DRAWN, Math.max(1, ...ends))];
      const at = (fraction: number): number =>
        start + 44 + ((panel - 44) * (Math.min(most, Math.max(least, fraction)) - least)) / (most - least);
      const rows = fractions.map(({ row, fraction }) => ({
        row,
        x: at(middleOf(fraction)),
        text: `${show(middleOf(fraction), WHOLE_PERCENT)}%`,
        ...(typeof fraction !== "number" && { low: at(fraction.low), high: at(fraction.high) }),
      }));
      return [
        heading(start, title),
        rows.length === 0
          ? Plot.text(["none by training"], {
              x: start,
              frameAnchor: "top",
              textAnchor: "start",
              dy: isNarrow ? 20 : 8,
              fill: GREY,
            })
          : null,
        Plot.barX(rows, { ...inRow, ...thin, x1: at(0), x2: "x", fill, fillOpacity: 0.55 }),
        Plot.ruleY(rows, { ...inRow, x1: "low", x2: "high" }),
        Plot.text(rows, { ...inRow, x: start + 38, text: "text", textAnchor: "end" }),
      ];
    };
    const layerless = ranked.flatMap(({ swap }, row) => (swap.draws[0].layers.length === 0 ? { row } : []));
    return {
      plot: {
        height: 30 + ranked.length * (isNarrow ? 36 : 24),
        ...{ marginLeft, marginRight: 4, marginTop: 24, marginBottom: 6 },
        x: { domain: [0, span], axis: null },
        y: {
          type: "band",
          domain: range(ranked.length),
          padding: 0,
          label: null,
          tickSize: 0,
          axis: isNarrow ? null : "left",
          tickFormat: (row: number) => labels[row],
        },
        color: { type: "identity" },
        opacity: { type: "identity" },
        marks: [
          heading(0, `Layers 0 to ${results.layerCount - 1}`),
          isNarrow ? Plot.text(labels, { y: (_, row) => row, x: 0, textAnchor: "start", dy: -8 }) : null,
          Plot.barX(cells, {
            ...inRow,
            ...thin,
            x1: "x1",
            x2: "x2",
            fill: "fill",
            fillOpacity: "opacity",
            insetRight: isNarrow ? 0 : 1,
            title: ({ layer }) => `Layer ${layer}`,
          }),
          Plot.text(layerless, { ...inRow, x: strip / 2, text: () => "outside the layers", fill: GREY }),
          bars("kept", strip + 0.02 * span, "Gain kept", STYLES.ffn.colour),
          bars("undone", span - panel, "Forgetting undone", STYLES.hub.colour),
        ],
      },
      legend: parts,
      note: hubNote(results),
    };
  };
  const basis = (title: string, some: Outcome[]): string =>
    some.length === 0
      ? ""
      : ` ${title} is on ${listText(some.map(nameOf))}${some.length > 1 ? ", whichever fares worst" : ""}.`;
  return {
    kind: "figure",
    name: "swaps-ranked",
    title: "The swaps, ranked",
    caption:
      `A good swap keeps the gain and undoes the forgetting.${basis("Gain kept", on.kept)}` +
      `${basis("Forgetting undone", on.undone)} Lines are 95% intervals. A paler layer is in fewer of the random draws.`,
    wide: true,
    chart,
  };
}

/** With several targets, it says whose hub or neurons chose the swap. */
export function swapName(results: Results, swap: ScoredSwap): string {
  const { label, chosenBy } = SWAP_KINDS[swap.variant];
  const isOfTarget = results.targets.length > 1 && chosenBy;
  return (
    swap.name ?? (isOfTarget ? `${label}, ${languageName(swap.target ?? results.targets[0].targetLanguage)}` : label)
  );
}
