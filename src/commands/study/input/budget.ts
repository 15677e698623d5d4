// Sample sizes that fit a time. They come from a ladder, on which each rung costs about 1.4 times the one below.
//
// A longer budget should reuse what a shorter one measured. Losses and multiple-choice items are stored one by one, so
// their samples can grow on every rung. Retrieval, neurons and attribution are results of a whole sample, and the first
// two decide the swaps, so theirs grow only on every fourth rung.

import { join } from "node:path";
import { z } from "zod";
import { DEFAULT_WINDOW } from "../../../measure/windows.js";
import { ATTRIBUTION_BYTES } from "../../../scoring/settings.js";
import { InputError } from "../../../support/errors.js";
import { digestOf, readJsonObject, writeAtomically } from "../../../support/files.js";
import { entryOf } from "../../../support/lists.js";
import { flagOf } from "../../../support/settings.js";
import type { OpenStudy } from "./open-study.js";
import { recordedSettings, type StudySettings } from "./settings.js";

const CHOICE_FILE = "budget.json";
/** The rung above these is the study as it was given. */
const RUNGS = 14;
/** Of the budget: what the estimate may reach, in all and until the first report. */
const [WHOLE_SHARE, FIRST_REPORT_SHARE] = [0.9, 0.4];

type Sizes = Partial<
  Pick<
    StudySettings,
    | "pairs"
    | "limit"
    | "lossBytes"
    | "attributionBytes"
    | "attributionPoints"
    | "tokens"
    | "window"
    | "draws"
    | "fixedShots"
    | "swapsAt"
    | "health"
  >
>;

const storedChoice = z.object({
  formatVersion: z.literal(1),
  seconds: z.number(),
  rung: z.int().min(0).max(RUNGS),
  /** The digest of the settings that it was made for. */
  settings: z.string(),
});

/** `sizes` replace the settings of their names. */
export type BudgetChoice = Omit<z.infer<typeof storedChoice>, "formatVersion"> & { sizes: Sizes };

export interface Duration {
  seconds: number;
  firstReportSeconds: number;
}

/** No size is above what the user, or a default, asks for. */
function sizesAt(rung: number, given: StudySettings): Sizes {
  if (rung === RUNGS) return {};
  const [fine, coarse] = [2 ** (rung / 2), 4 ** Math.floor(rung / 4)];
  const atMost = (size: number, asked = Infinity): number => Math.min(Math.round(size), asked);
  const tokens = atMost(512 * coarse, given.tokens);
  return {
    pairs: atMost(24 * coarse, given.pairs),
    limit: atMost(4 * fine, given.limit),
    lossBytes: atMost(1024 * fine, given.lossBytes),
    attributionBytes: atMost(512 * coarse, given.attributionBytes ?? ATTRIBUTION_BYTES),
    // Points that are added as needed could cost fifteen times the estimate.
    attributionPoints: given.attributionPoints ?? 5,
    tokens,
    // Two windows show whether the neurons are stable.
    window: given.window ?? atMost(Math.max(1, tokens / 2), DEFAULT_WINDOW),
    draws: atMost(rung < 8 ? 2 : Infinity, given.draws),
    fixedShots: given.fixedShots ?? true,
    swapsAt: given.swapsAt ?? (rung < 8 ? "final" : "all"),
    // The checks have one size, which is more than all the rest on these rungs.
    ...(rung < 4 && given.health === undefined && { health: false }),
  };
}

/** `durationOf` gives nothing for settings that have problems of their own. */
export async function fitBudget(
  given: StudySettings,
  seconds: number,
  durationOf: (settings: StudySettings) => Promise<Duration | undefined>,
): Promise<BudgetChoice> {
  const { name: _name, margin: _margin, out: _out, ...measured } = recordedSettings(given);
  const settings = digestOf(measured);
  const choiceAt = (rung: number): BudgetChoice => ({ seconds, rung, settings, sizes: sizesAt(rung, given) });
  const neededAt = async (rung: number): Promise<number | undefined> => {
    const own = await durationOf({ ...given, ...sizesAt(rung, given) });
    return own && Math.max(own.seconds / WHOLE_SHARE, own.firstReportSeconds / FIRST_REPORT_SHARE);
  };
  // A machine's speed varies, and a run that is started again must go on with the same samples.
  const earlier = storedChoice.safeParse(await readJsonObject(join(given.out, CHOICE_FILE)).catch(() => null)).data;
  const reached = earlier?.settings === settings && earlier.seconds <= seconds ? earlier : undefined;
  if (reached?.seconds === seconds) return choiceAt(reached.rung);
  const least = reached ? 0 : await neededAt(0);
  if (least === undefined) return choiceAt(0);
  if (least > seconds) {
    throw new InputError(
      `Even the smallest samples need a --budget of about ${Math.ceil(least / 60)}m here. Give that, or fewer ` +
        "checkpoints, targets or tasks.",
    );
  }
  let [fitting, tooLong] = [reached?.rung ?? 0, RUNGS + 1];
  while (tooLong - fitting > 1) {
    const middle = Math.floor((fitting + tooLong) / 2);
    if (((await neededAt(middle)) ?? Infinity) <= seconds) fitting = middle;
    else tooLong = middle;
  }
  return choiceAt(fitting);
}

export function saveChoice(out: string, { sizes: _sizes, ...choice }: BudgetChoice): Promise<void> {
  return writeAtomically(join(out, CHOICE_FILE), `${JSON.stringify({ formatVersion: 1, ...choice })}\n`);
}

/** Names only the sizes that the study has a use for, as flags that give the same study without a budget. */
export function describeChoice({ sizes }: BudgetChoice, study: OpenStudy): string {
  const hasTasks = study.tasks.length > 0;
  const hasPairs = study.measurements.retrieval.size > 0;
  const isUsed = {
    limit: hasTasks,
    fixedShots: hasTasks,
    pairs: hasPairs,
    draws: hasPairs,
    swapsAt: study.checkpoints.length > 1,
  };
  const flags = Object.entries(sizes).flatMap(([key, value]) =>
    entryOf(isUsed, key) === false || value === false ? [] : value === true ? flagOf(key) : `${flagOf(key)} ${value}`,
  );
  if (sizes.health === false) flags.push("--no-health");
  const unchecked = sizes.health === false ? " So nothing checks whether a checkpoint is broken." : "";
  const { budget } = study.settings;
  if (flags.length === 0) return `The whole study fits the budget of ${budget}.`;
  return `To fit the budget of ${budget}, the study takes ${flags.join(" ")}.${unchecked} A longer one gives narrower intervals, and reuses what it can.`;
}
