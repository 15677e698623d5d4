// The commands that work on the weights of a base and a model, and run neither.
import type { Command } from "commander";
import { type DriftResult, type DriftSettings, drift, driftSchema } from "../../library/drift.js";
import { type SwapResult, type SwapSettings, swap, swapSchema } from "../../library/swap.js";
import { NAMED_EXPERTS, topExperts } from "../../measure/expert-use.js";
import { addCommand, type Flags, percent, printResult, reporter, table } from "../command.js";
import { addFlags, type FlagOptions } from "../flags.js";

const FLAGS: FlagOptions = { omit: ["base", "model"], values: { take: "SELECTOR", only: "SELECTOR", add: "MODEL" } };

export function addDriftCommand(program: Command): void {
  const command = addCommand(program, "drift <BASE> <MODEL>", "How far each tensor has moved from the base.", [
    "drift base run/checkpoint-900",
    "drift base run/checkpoint-900 --only attention@interface --study my-study",
  ]);
  addFlags(command, driftSchema, FLAGS).action(
    async (base: string, model: string, { json, ...flags }: Flags<DriftSettings>) => {
      printResult(json, await drift({ ...flags, base, model }, { reporter }), describeDrift);
    },
  );
}

function describeDrift(result: DriftResult): string {
  const { tensors, attention, ffn, layers, ways, orderDependsOnWay, embeddings, experts = [] } = result;
  if (attention === null && ffn === null) {
    const rows = Object.entries(tensors).map(([name, { meanAbs, relative }]) => [
      name,
      ...[meanAbs, relative].map((value) => value?.toExponential(3) ?? "-"),
    ]);
    return table([["Tensor", "Mean absolute", "Relative"], ...rows]);
  }
  const cells = (own: DriftResult["ways"]["weighted"]): string[] =>
    [own.attention, own.ffn].map((value) => value?.toExponential(3) ?? "-");
  const moved = topExperts(
    experts.map((own) => own.map(({ relative }) => relative)),
    NAMED_EXPERTS,
  ).map(({ layer, index, value }) => `${layer}.${index} (${value.toExponential(2)})`);
  return [
    table([
      ["Layer", "Attention", "FFN"],
      ...layers.map((own) => [own.layer, ...cells(own)]),
      ...Object.entries(ways).map(([way, own]) => [`all, ${way}`, ...cells(own)]),
    ]),
    ...(orderDependsOnWay ? ["Which of the two drifts more depends on the way of averaging."] : []),
    ...(embeddings ? [`Embeddings: ${embeddings.meanAbs.toExponential(3)}, and ${embeddings.newRows} new rows.`] : []),
    ...(moved.length > 0 ? [`Experts with the most relative drift (layer.index): ${moved.join(", ")}.`] : []),
  ].join("\n");
}

export function addSwapCommand(program: Command): void {
  const command = addCommand(
    program,
    "swap <BASE> <MODEL>",
    "Write the model with parts put back from the base, or with a chat vector added.",
    [
      "swap base run/checkpoint-900 --take attention@0-14,23+embeddings --out hybrid",
      "swap base run/checkpoint-900 --take all:0.3+ffn@1-2:0.5 --out blend",
      "swap base run/checkpoint-900 --add base-instruct --out chat",
    ],
  );
  addFlags(command, swapSchema, FLAGS).action(
    async (base: string, model: string, { json, ...flags }: Flags<SwapSettings>) => {
      printResult(json, await swap({ ...flags, base, model }, { reporter }), describeSwap);
    },
  );
}

function describeSwap({ out, tensors, parameters, parametersFromBase }: SwapResult): string {
  const count = (wanted: string): number => Object.values(tensors).filter((source) => source === wanted).length;
  return (
    `Wrote ${out}. From the base: ${count("base")} of ${Object.keys(tensors).length} tensors, with ` +
    `${percent(parametersFromBase / parameters)} of the parameters.` +
    (count("blend") > 0 ? ` Blended: ${count("blend")}.` : "")
  );
}
