import type { DriftRecord, MatrixDrift } from "../../measure/records.js";
import { DRIFT_WAYS, type DriftWay, groupDrift, orderVaries } from "../../stats/drift-groups.js";
import type { HubSplit } from "../../stats/hub.js";
import type { DriftSummary } from "../results.js";

export function driftSummaryOf({ matrices, embeddings, roundingDrift }: DriftRecord, split: HubSplit): DriftSummary {
  const group = (belongs: (row: MatrixDrift) => boolean): Record<DriftWay, number | null> => {
    const rows = matrices.filter(belongs);
    return Object.fromEntries(DRIFT_WAYS.map((way) => [way, groupDrift(rows, way)])) as Record<DriftWay, number | null>;
  };
  const groups = {
    attention: group((row) => row.component === "attention"),
    ffn: group((row) => row.component === "ffn"),
    interface: group((row) => split.interface.includes(row.layer)),
    hub: group((row) => split.hub.includes(row.layer)),
    interfaceAttention: group((row) => row.component === "attention" && split.interface.includes(row.layer)),
  };
  const orderDependsOnWay = orderVaries(DRIFT_WAYS.map((way) => [groups.attention[way], groups.ffn[way]]));
  return { groups, orderDependsOnWay, matrices, embeddings, roundingDrift };
}
