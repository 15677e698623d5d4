// The final checkpoint's swaps by name, in one order: those that cost least of the gain first.

import * as Plot from "@observablehq/plot";
import { languageName } from "../../../data/languages.js";
import { hubNote, outcomeAxisLabel, splitLabel } from "../../../report/charts.js";
import { counted, quantity, show, unitsOf, WHOLE_PERCENT } from "../../../report/numbers.js";
import { type Cell, type Chart, type Figure, type SectionItem, type Table, tableOf } from "../../../report/sections.js";
import { ALERT, GREY, labelMargin, STYLES, shorten } from "../../../report/styles.js";
import type { Outcome } from "../../../scoring/kind.js";
import { languageOf } from "../../../scoring/outcomes.js";
import { nameOf } from "../../../scoring/wording.js";
import { leastBy } from "../../../stats/descriptive.js";
import type { Estimate } from "../../../stats/intervals.js";
import { entryOf, listText, mean, range } from "../../../support/lists.js";
import { trainingBenefit } from "../gains.js";
import type { Results } from "../results.js";
import type { ScoredSwap } from "./analysis.js";
import { isSweep, SWAP_KINDS } from "./kinds.js";

const PARTS = {
  layers: { label: "Whole layers", fill: STYLES.hub.colour },
  attention: { label: "Attention", fill: STYLES.attention.colour },
  ffn: { label: "FFN", fill: STYLES.ffn.colour },
  other: { label: "Other parts", fill: STYLES.interface.colour },
};
/** Bars are cut off outside these shares. */
const [LEAST_DRAWN, MOST_DRAWN] = [-0.5, 1.5];

export function partOf({ draws }: ScoredSwap): { label: string; fill: string } {
  return entryOf(PARTS, /^(\w+)(@[^+:]*)?$/.exec(draws[0].take)?.[1] ?? "") ?? PARTS.other;
}

/** A number where the share has no interval. */
type Share = Estimate | number;
const middleOf = (share: Share): number => (typeof share === "number" ? share : share.value);

/** The share of training's change that a swap takes back: gain lost, or forgetting undone. */
function takenBack(results: Results, swap: ScoredSwap, { id }: Outcome): Share | undefined {
  const score = entryOf(swap.scores, id);
  if (!score?.gainRetained)
    return score && (score.forgettingUndone ?? -score.change.value / results.final.gains[id].value);
  const { value, low, high } = score.gainRetained;
  return { value: 1 - value, low: 1 - high, high: 1 - low };
}

interface RankedSwap {
  swap: ScoredSwap;
  /** In the language where each is worst. */
  lost: Share | undefined;
  undone: Share | undefined;
}

export function rankedSwaps(results: Results): SectionItem[] {
  const { outcomes } = results;
  // Losses are the most exact outcomes, so the others count only where no loss moved that way.
  const [gained, forgotten] = [1, -1].map((benefit) => {
    const moved = outcomes.filter((outcome) => trainingBenefit(results, outcome) === benefit);
    return moved.some(languageOf) ? moved.filter(languageOf) : moved;
  });
  const rank = (share: Share | undefined): number =>
    share === undefined ? Infinity : Math.round(100 * middleOf(share));
  const ranked = results.final.swaps
    .map((swap) => {
      const [lost, undone] = [gained, forgotten].map((some) =>
        some.flatMap((own) => takenBack(results, swap, own) ?? []),
      );
      return { swap, lost: leastBy(lost, (share) => -middleOf(share)), undone: leastBy(undone, middleOf) };
    })
    .sort((a, b) => rank(a.lost) - rank(b.lost) || rank(b.undone) - rank(a.undone) || 0);
  const drawn = ranked.filter(({ swap }) => !isSweep(swap.variant));
  if (drawn.length === 0) return [];
  return [rankFigure(results, drawn, gained, forgotten), ...rankTable(results, ranked, outcomes)];
}

function rankFigure(results: Results, ranked: RankedSwap[], gained: Outcome[], forgotten: Outcome[]): Figure {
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
        const share = mean(swap.draws.map(({ layers }) => Number(layers.includes(layer))));
        const [x1, x2] = [layer, layer + 1].map((edge) => (edge * strip) / results.layerCount);
        return { row, x1, x2, layer, fill: share > 0 ? partOf(swap).fill : "#eceef0", opacity: share || 1 };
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
    const bars = (key: "lost" | "undone", start: number, title: string, fill: string): Plot.Markish => {
      const shares = ranked.flatMap((own, row) => (own[key] === undefined ? [] : { row, share: own[key] }));
      const ends = shares.flatMap(({ share }) => (typeof share === "number" ? share : [share.low, share.high]));
      const [least, most] = [Math.max(LEAST_DRAWN, Math.min(0, ...ends)), Math.min(MOST_DRAWN, Math.max(1, ...ends))];
      const at = (share: number): number =>
        start + 44 + ((panel - 44) * (Math.min(most, Math.max(least, share)) - least)) / (most - least);
      const rows = shares.map(({ row, share }) => ({
        row,
        x: at(middleOf(share)),
        text: `${show(middleOf(share), WHOLE_PERCENT)}%`,
        ...(typeof share !== "number" && { low: at(share.low), high: at(share.high) }),
      }));
      return [
        heading(start, title),
        rows.length === 0
          ? Plot.text(["none to take back"], {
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
          bars("lost", strip + 0.02 * span, "Gain lost", ALERT),
          bars("undone", span - panel, "Forgetting undone", STYLES.hub.colour),
        ],
      },
      legend: parts,
      note: hubNote(results),
    };
  };
  const basis = (share: string, some: Outcome[]): string =>
    some.length === 0
      ? ""
      : ` ${share} is on ${listText(some.map(nameOf))}${some.length > 1 ? ", whichever fares worst" : ""}.`;
  return {
    kind: "figure",
    name: "swaps-ranked",
    title: "The swaps, ranked",
    caption:
      `A good swap loses little of the gain and undoes much of the forgetting.${basis("Gain lost", gained)}` +
      `${basis("Forgetting undone", forgotten)} Lines are 95% intervals. A paler layer is in fewer of the random draws.`,
    wide: true,
    chart,
  };
}

function rankTable(results: Results, ranked: RankedSwap[], outcomes: Outcome[]): Table[] {
  const about = {
    name: "swaps-ranked",
    title: "Every swap, by language and task",
    caption:
      "In the figure’s order, with any sweeps too. Where training made no clear change, the swap’s own change is given.",
  };
  const columns = outcomes.map((outcome): [string, (row: RankedSwap) => Cell] => {
    const benefit = trainingBenefit(results, outcome);
    const { change, changeLabel } = unitsOf(outcome);
    if (benefit === 0)
      return [
        outcomeAxisLabel(outcome, changeLabel, Infinity),
        ({ swap }) => quantity(entryOf(swap.scores, outcome.id)?.change, change),
      ];
    const label = outcomeAxisLabel(outcome, benefit > 0 ? "gain lost (%)" : "forgetting undone (%)", Infinity);
    return [label, ({ swap }) => quantity(takenBack(results, swap, outcome), WHOLE_PERCENT)];
  });
  return tableOf(about, ranked, {
    Swap: ({ swap }) => swapLabel(results, swap),
    Takes: ({ swap: { draws } }) =>
      draws.length > 1 ? `${counted(draws[0].layers.length, "layer")}, ${draws.length} draws` : draws[0].take,
    ...Object.fromEntries(columns),
  });
}

/** With several targets, it says whose hub or neurons chose the swap. */
export function swapName(results: Results, swap: ScoredSwap): string {
  const { label, chosenBy } = SWAP_KINDS[swap.variant];
  const isOfTarget = results.targets.length > 1 && chosenBy;
  return swap.name ?? (isOfTarget ? `${label}, ${languageName(targetOf(results, swap).targetLanguage)}` : label);
}

/** The name, with any doubt about the hub behind it. */
export function swapLabel(results: Results, swap: ScoredSwap): string {
  const name = swapName(results, swap);
  return SWAP_KINDS[swap.variant].chosenBy === "hub" ? splitLabel(targetOf(results, swap), name) : name;
}

function targetOf({ targets }: Results, { target }: ScoredSwap): Results["targets"][number] {
  return targets.find(({ targetLanguage }) => targetLanguage === target) ?? targets[0];
}
