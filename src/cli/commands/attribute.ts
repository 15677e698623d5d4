import { type AttributeResult, type AttributeSettings, attribute } from "../../commands/attribute.js";
import type { LanguageAttribution } from "../../scoring/attribution.js";
import { COMPONENT_NAMES, describeAttribution } from "../../scoring/attribution.js";
import { type Flags, printResult, reporter, table } from "../command.js";
import { textsByLanguage } from "../flags.js";

const NAMED_COUNT = 5;

type AttributeFlags = Flags<Omit<AttributeSettings, "text"> & { text?: string[] }>;

export async function runAttribute(
  base: string,
  model: string,
  { json, text, ...flags }: AttributeFlags,
): Promise<void> {
  const settings = { ...flags, base, model, text: textsByLanguage(text) ?? {} };
  printResult(json, await attribute(settings, { reporter }), describeShares);
}

function describeShares({ languages, reportPath }: AttributeResult): string {
  const entries = Object.entries(languages);
  const signed = (share = 0): string => `${share > 0 ? "+" : ""}${share.toFixed(4)}`;
  const row = (label: string | number, cellsOf: (own: LanguageAttribution) => string[]): (string | number)[] => [
    label,
    ...entries.flatMap(([, own]) => cellsOf(own)),
  ];
  const [[, first]] = entries;
  const others = first.components.filter(({ component }) => component !== "attention" && component !== "ffn");
  const map = table([
    ["Layer", ...entries.flatMap(([name]) => [`${name} attention`, `${name} FFN`])],
    ...first.layers.map((_, layer) =>
      row(layer, ({ sublayers }) =>
        ["attention", "ffn"].map((wanted) =>
          signed(sublayers.find((own) => own.layer === layer && own.component === wanted)?.value),
        ),
      ),
    ),
  ]);
  const rest = table([
    ["Elsewhere", ...entries.map(([name]) => name)],
    ...others.map(({ component }) =>
      row(COMPONENT_NAMES[component], (own) => [
        signed(own.components.find((each) => each.component === component)?.value),
      ]),
    ),
    row("residual", ({ residual }) => [signed(residual)]),
  ]);
  return [
    "Shares in bits per byte. A positive one lowered the loss.",
    map,
    rest,
    ...entries.map(([name, own]) => [describeAttribution(name, own), ...describeTop(own)].join("\n")),
    reportPath ? `Map: ${reportPath}` : "Pass --out DIR for the map as a page, or --json for every share.",
  ].join("\n\n");
}

function describeTop({ top }: LanguageAttribution): string[] {
  const lists = {
    "heads (layer.index)": top.heads.map(({ layer, index }) => `${layer}.${index}`),
    neurons: top.neurons.map(({ layer, index }) => `${layer}.${index}`),
    experts: (top.experts ?? []).map(({ layer, index }) => `${layer}.${index}`),
    tokens: top.tokens.map(({ token }) => JSON.stringify(token)),
  };
  return Object.entries(lists).flatMap(([kind, names]) =>
    names.length > 0 ? `  Top ${kind}: ${names.slice(0, NAMED_COUNT).join(", ")}` : [],
  );
}
