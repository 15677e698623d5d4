// Which experts each language favours, and which of them training changed.

import { languageName } from "../../../data/languages.js";
import { leadOver, topExperts } from "../../../measure/neurons.js";
import { colourRamp, layerMap } from "../../../report/charts.js";
import { INDEX, PERCENT, POINTS, quantity, SIGNIFICANT, show } from "../../../report/numbers.js";
import { type Columns, type Figure, paragraph, type Section, type Table, tableOf } from "../../../report/sections.js";
import { shorten } from "../../../report/styles.js";
import type { Results } from "../results.js";
import type { ExpertResults } from "./analysis.js";

type Expert = ReturnType<typeof topExperts>[number];

const LISTED_EXPERTS = 10;

const colourAt = colourRamp("blues", [0.05, 0.95]);

export function sections({ experts, layerCount }: Results): Section[] {
  if (!experts) return [];
  const content = [
    paragraph(
      "A router sends each token to a few of a layer’s experts. A neuron there sees only those tokens, so " +
        "language-specific neurons are not sought. An expert’s use is the fraction of a language’s tokens that pick it.",
    ),
    movedMap(experts, layerCount),
    ...useTables(experts),
    ...driftTable(experts),
  ];
  return [{ id: "experts", title: "Experts", content }];
}

function movedMap({ languages }: ExpertResults, layerCount: number): Figure {
  const labels = new Map<string, string>();
  const distances = Object.entries(languages).flatMap(([language, { moved, betweenHalves }]) =>
    Object.entries({ "by training": moved, "between halves": betweenHalves }).flatMap(([kind, byLayer]) => {
      const row = `${language} ${kind}`;
      if (byLayer) labels.set(row, `${shorten(languageName(language), 16)}, ${kind}`);
      return (byLayer ?? []).flatMap((value, layer) => (value === null ? [] : { layer, row, value }));
    }),
  );
  const most = Math.max(...distances.map(({ value }) => value));
  const cells = distances.map(({ value, ...place }) => ({
    ...place,
    fill: colourAt(most > 0 ? value / most : 0),
    value: `${show(value, PERCENT)}%`,
  }));
  const map = { cells, rows: [...labels.keys()], layerCount, labelOf: (row: string): string => labels.get(row) ?? "" };
  const hasDense = Object.values(languages).some(({ moved }) => moved.includes(null));
  return {
    kind: "figure",
    name: "experts-moved",
    title: "How much training changed the use of the experts",
    caption:
      "The fraction of a layer’s picks that went to other experts than in the base. Two halves of the same text show " +
      `how much a change of topic alone does.${hasDense ? " A blank layer has no experts." : ""}`,
    wide: true,
    chart: (width) =>
      layerMap(map, width, { legend: [{ label: "Picks moved", from: "0%", to: `${show(most, PERCENT)}%`, colourAt }] }),
  };
}

function useTables({ languages }: ExpertResults): Table[] {
  return Object.entries(languages).flatMap(([language, { base, model }]) => {
    const others = Object.values(languages).flatMap((own) => (own.model === model ? [] : [own.model]));
    const changes = model.map((uses, layer) => uses.map((use, index) => Math.abs(use - base[layer][index])));
    const tableFor = (
      kind: string,
      title: string,
      caption: string,
      values: number[][],
      last: Columns<Expert>,
    ): Table[] =>
      tableOf({ name: `experts-${kind}-${language}`, title, caption, half: true }, topExperts(values, LISTED_EXPERTS), {
        Layer: ({ layer }) => quantity(layer, INDEX),
        Expert: ({ index }) => quantity(index, INDEX),
        "Use in the base (%)": ({ layer, index }) => quantity(base[layer][index], PERCENT),
        "Use after training (%)": ({ layer, index }) => quantity(model[layer][index], PERCENT),
        ...last,
      });
    const name = languageName(language);
    const order =
      others.length > 0
        ? "The lead is over the other language that uses the expert most."
        : "By their use after training.";
    return [
      ...tableFor("favoured", `The experts that ${name} favours most`, order, leadOver(model, others), {
        "Lead (points)": ({ value }) => (others.length > 0 ? quantity(value, POINTS) : null),
      }),
      ...tableFor("changed", `The experts whose use by ${name} changed most`, "Rises and falls alike.", changes, {
        "Change (points)": ({ layer, index }) => quantity(model[layer][index] - base[layer][index], POINTS),
      }),
    ];
  });
}

function driftTable({ drift }: ExpertResults): Table[] {
  const about = {
    name: "experts-drift",
    title: "The experts that drifted most",
    caption:
      "Each expert’s three matrices together, at the final checkpoint. Relative drift is the change’s norm over the weights’.",
  };
  const top = topExperts(
    drift.map((own) => own.map(({ relative }) => relative)),
    LISTED_EXPERTS,
  );
  return tableOf(about, top, {
    Layer: ({ layer }) => quantity(layer, INDEX),
    Expert: ({ index }) => quantity(index, INDEX),
    Relative: ({ value }) => quantity(value, SIGNIFICANT),
    "Mean absolute": ({ layer, index }) => quantity(drift[layer][index].meanAbs, SIGNIFICANT),
  });
}
