// A figure, and the target that it is held to.
import type { Standing } from "./rounds.js";

export interface Target {
  atLeast?: number;
  atMost?: number;
}

export interface Finding extends Target {
  label: string;
  value: number;
  unit: "ratio" | "bytes";
  /** Null without a target. */
  met: boolean | null;
}

export const GIBI = 2 ** 30;

export function finding(label: string, value: number, unit: Finding["unit"], target: Target = {}): Finding {
  const { atLeast = -Infinity, atMost = Infinity } = target;
  const met = Object.keys(target).length === 0 ? null : value >= atLeast && value <= atMost;
  return { label, value, unit, ...target, met };
}

export function speedUp(ours: Standing, peer: Standing, atLeast?: number): Finding {
  return finding(`speed against ${peer.name}`, peer.seconds / ours.seconds, "ratio", atLeast ? { atLeast } : {});
}
