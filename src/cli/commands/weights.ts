import { type DriftResult, type DriftSettings, drift } from "../../commands/drift.js";
import { type SwapResult, type SwapSettings, swap } from "../../commands/swap.js";
import { NAMED_EXPERTS, topExperts } from "../../measure/neurons.js";
import { percent } from "../../scoring/wording.js";
import { type Flags, printResult, reporter, table } from "../command.js";

export async function runDrift(base: string, model: string, { json, ...flags }: Flags<DriftSettings>): Promise<void> {
  printResult(json, await drift({ ...flags, base, model }, { reporter }), describeDrift);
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

export async function runSwap(base: string, model: string, { json, ...flags }: Flags<SwapSettings>): Promise<void> {
  printResult(json, await swap({ ...flags, base, model }, { reporter }), describeSwap);
}

function describeSwap({ out, tensors, parameters, parametersFromBase }: SwapResult): string {
  const count = (wanted: string): number => Object.values(tensors).filter((source) => source === wanted).length;
  return (
    `Wrote ${out}. From the base: ${count("base")} of ${Object.keys(tensors).length} tensors, with ` +
    `${percent(parametersFromBase / parameters)} of the parameters.` +
    (count("blend") > 0 ? ` Blended: ${count("blend")}.` : "")
  );
}
