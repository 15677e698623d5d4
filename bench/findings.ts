// A figure, and the target that it is held to.
import type { Standing } from "./rounds.js";

export interface Target {
  atLeast?: number;
  atMost?: number;
}

export interface Finding extends Target {
  label: string;
  value: number;
  unit: "ratio" | "bytes" | "count";
  /** Null without a target. */
  met: boolean | null;
}

export const GIBI = 2 ** 30;

export function finding(label: string, value: number, unit: Finding["unit"], target: Target = {}): Finding {
  const { atLeast = -Infinity, atMost = Infinity } = target;
  const met = Object.keys(target).length === 0 ? null : value >= atLeast && value <= atMost;
  return { label, value, unit, ...target, met };
}

/** By our side, then by peer: the least speed-up that is asked for, or null for none. Absent contenders are passed over. */
export function speedUps(standings: Standing[], targets: Record<string, Record<string, number | null>>): Finding[] {
  const named = (name: string): Standing | undefined => standings.find((standing) => standing.name === name);
  return Object.entries(targets).flatMap(([side, peers]) =>
    Object.entries({ ...peers, ...(side === "onnx" && { earlier: 1 }) }).flatMap(([name, atLeast]) => {
      const [ours, peer] = [named(side), named(name)];
      if (!ours || !peer) return [];
      return finding(
        `${side}: speed against ${name}`,
        peer.seconds / ours.seconds,
        "ratio",
        atLeast ? { atLeast } : {},
      );
    }),
  );
}
