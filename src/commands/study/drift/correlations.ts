// The paper's Tables 3 and 5, each r beside two others that show how little it may mean.

import type { Outcome } from "../../../scoring/kind.js";
import { firstDifferences, pearson } from "../../../stats/descriptive.js";
import { entryOf } from "../../../support/lists.js";
import type { CheckpointResult } from "../results.js";
import type { Correlation } from "./schema.js";

type Series = [name: string, valueAt: (checkpoint: CheckpointResult) => number | null | undefined];

export function correlationsOf(checkpoints: CheckpointResult[], outcomes: Outcome[]): Correlation[] {
  const correlate = (table: 3 | 5, [xName, xAt]: Series, [yName, yAt]: Series): Correlation[] => {
    const points = checkpoints.flatMap((checkpoint) => {
      const [x, y] = [xAt(checkpoint), yAt(checkpoint)];
      return typeof x === "number" && typeof y === "number" ? [{ x, y, step: checkpoint.step }] : [];
    });
    if (points.length === 0) return [];
    const [x, y] = [points.map((point) => point.x), points.map((point) => point.y)];
    const logSteps = points.map((point) => Math.log(point.step));
    return [
      {
        table,
        x: xName,
        y: yName,
        n: points.length,
        r: pearson(x, y),
        rLogStep: logSteps.every(Number.isFinite) ? pearson(logSteps, y) : null,
        rDifferences: pearson(firstDifferences(x), firstDifferences(y)),
      },
    ];
  };
  const activation: Series = ["lsn_activation", ({ neurons }) => neurons?.activationChange];
  return [
    ...outcomes.flatMap(({ id }) => {
      const score: Series = [id, ({ scores }) => entryOf(scores, id)?.value];
      return [
        ...correlate(3, ["interface_drift", ({ drift }) => drift.groups.interface.weighted], score),
        ...correlate(3, ["hub_drift", ({ drift }) => drift.groups.hub.weighted], score),
      ];
    }),
    ...correlate(5, ["attention_drift", ({ drift }) => drift.groups.interfaceAttention.weighted], activation),
    ...correlate(5, ["lsn_drift", ({ neurons }) => neurons?.gateDrift], activation),
  ];
}
