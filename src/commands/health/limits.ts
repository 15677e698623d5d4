// `--max`: the user's own limits on the last model's checks, each in the unit of that check's harm.

import { KINDS } from "../../scoring/outcomes.js";
import { figure, percent } from "../../scoring/wording.js";
import type { Problems } from "../../support/errors.js";
import type { CheckedModel, HealthResult } from "./results.js";

/** The most `harm` that the last model may show on a check. */
export interface Limit {
  check: string;
  max: number;
  /** Of `harm`. Null where that is a share: of the base's score, or of the check's items. */
  unit: string | null;
  isOfChat?: boolean;
}

export function readLimits(
  { max = {}, text = {} }: { max?: Record<string, number | string>; text?: Record<string, string> },
  problems: Problems,
): Limit[] {
  const known = new Map<string, Pick<Limit, "unit" | "isOfChat">>([["files", { unit: "faults" }]]);
  for (const [name, kind] of KINDS) {
    for (const id of kind.checkIds?.(Object.keys(text)) ?? []) {
      const { unit, limits } = kind.traits({ id, kind: name, label: id, n: 0, chance: null, majority: null });
      known.set(id, { unit: limits?.isRelative ? null : unit, isOfChat: name === "chat" });
    }
  }
  return Object.entries(max).flatMap(([check, given]) => {
    const about = known.get(check);
    const [, digits, sign] = /^(\d*\.?\d+(?:e-\d+)?) ?(%?)$/.exec(String(given)) ?? [];
    const value = Number(sign ? `${digits}e-2` : digits);
    // A plain 5 would be 500%, and so pass whatever the model did.
    if (about && value >= 0 && (about.unit === null ? sign || value < 1 : !sign))
      return { check, max: value, ...about };
    const form = about?.unit ? `a plain number of ${about.unit}` : "a percentage, such as 5%, or a share below 1";
    problems.add(
      about
        ? `--max ${check} takes ${form}, not "${given}".`
        : `--max names ${check}, but the checks are: ${[...known.keys()].join(", ")}.`,
    );
    return [];
  });
}

export function exceededBy({ name, checks }: CheckedModel, limits: Limit[]): HealthResult["exceeded"] {
  return limits.flatMap(({ check, max, unit }) => {
    const harm = checks[check]?.harm ?? 0;
    const write = (value: number): string => (unit === null ? percent(value) : `${figure(value)} ${unit}`);
    const text = `${name} is over the limit on ${check}: worse by ${write(harm)}, where ${write(max)} is allowed.`;
    // A difference of two shares may lie a rounding above the limit that it equals.
    return harm > max + 1e-12 ? { check, max, harm, text } : [];
  });
}
