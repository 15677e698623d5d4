// The shares of a change in loss as tables, which the terminal shows without loading what draws the maps.

import { languageName } from "../data/languages.js";
import { COMPONENT_NAMES, type NamedAttribution } from "../scoring/attribution.js";
import type { Estimate } from "../stats/intervals.js";
import { range } from "../support/lists.js";
import { counted, INDEX, PERCENT, quantity, SIGNED, show, visibleToken } from "./numbers.js";
import { type Table, tableOf } from "./sections.js";
import { matrixRow } from "./styles.js";

export function componentTable(languages: NamedAttribution[]): Table[] {
  const sizes = languages.map(
    ([name, own]) =>
      `${languageName(name)}: ${counted(own.documents, "document")}, ${counted(own.points, "point")}, and a residual of ${show(own.residual, SIGNED)}`,
  );
  const about = {
    name: "attribution-components",
    title: "Shares by component",
    caption: `A positive share lowered the loss. The residual is what the shares miss of the change. ${sizes.join("; ")}.`,
  };
  const rows = languages.flatMap(([name, own]) => own.components.map((share) => ({ name, share })));
  return tableOf(about, rows, {
    Language: ({ name }) => languageName(name),
    Component: ({ share }) => COMPONENT_NAMES[share.component],
    Share: ({ share }) => quantity(share, SIGNED),
    "Of the change (%)": ({ share }) => quantity(share.fraction, PERCENT),
  });
}

export function topTable([name, { top, change }]: NamedAttribution): Table[] {
  const [unit, units] = top.experts ? ["Expert", top.experts] : ["Neuron", top.neurons];
  const noun = unit.toLowerCase();
  const about = {
    name: `attribution-top-${name}`,
    title: `The heads, ${noun}s and tokens behind the change in ${languageName(name)}`,
    caption: `Those that ${change.value < 0 ? "raised" : "lowered"} the loss most. A head or ${noun} is given as its layer and its index there. A token’s share is that of its rows in the embeddings and the head; ␣ is a space.`,
  };
  const placeOf = (unit?: { layer: number; index: number }): string | null =>
    unit ? `${unit.layer}, ${unit.index}` : null;
  return tableOf(about, range(Math.max(top.heads.length, units.length, top.tokens.length)), {
    Head: (rank) => placeOf(top.heads[rank]),
    "Head’s share": (rank) => quantity(top.heads[rank]?.share, SIGNED),
    [unit]: (rank) => placeOf(units[rank]),
    [`${unit}’s share`]: (rank) => quantity(units[rank]?.share, SIGNED),
    Token: (rank) => (top.tokens[rank] ? visibleToken(top.tokens[rank].token) : null),
    "Token’s share": (rank) => quantity(top.tokens[rank]?.share, SIGNED),
  });
}

export function layerTables([name, { layers, sublayers, matrices }]: NamedAttribution): Table[] {
  const about = (by: string): Parameters<typeof tableOf>[0] => ({
    name: `attribution-${by}-${name}`,
    title: `Shares of the change in ${languageName(name)}, by ${by}`,
    caption: "A positive share lowered the loss.",
    folded: true,
  });
  const shareOf = (layer: number, component: string): Estimate | undefined =>
    sublayers.find((own) => own.layer === layer && own.component === component);
  return [
    ...tableOf(about("layer"), range(layers.length), {
      Layer: (layer) => quantity(layer, INDEX),
      Whole: (layer) => quantity(layers[layer], SIGNED),
      Attention: (layer) => quantity(shareOf(layer, "attention"), SIGNED),
      FFN: (layer) => quantity(shareOf(layer, "ffn"), SIGNED),
    }),
    ...tableOf(about("matrix"), matrices, {
      Layer: ({ layer }) => quantity(layer, INDEX),
      Matrix: matrixRow,
      Share: (own) => quantity(own, SIGNED),
    }),
  ];
}
