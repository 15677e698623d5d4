// Follows a training job: studies its checkpoints again whenever they change, until it has written its last step.
import { setTimeout as sleep } from "node:timers/promises";
import { listSeries } from "../checkpoint/series.js";
import { readTrainerState } from "../checkpoint/trainer-state.js";
import { resolveModelFolder } from "../hub/models.js";
import { InputError } from "../support/errors.js";
import type { Reporter } from "../support/reporter.js";
import type { StudySettings } from "./settings.js";

interface Sighting {
  /** Changes when a checkpoint comes, goes or is finished. */
  signature: string;
  count: number;
  isOver: boolean;
}

async function look(sources: string[]): Promise<Sighting> {
  const { checkpoints, unfinished } = await listSeries(sources);
  const last = checkpoints.at(-1);
  const finalStep = last && (await readTrainerState(await resolveModelFolder(last.source))).finalStep;
  return {
    signature: JSON.stringify([
      checkpoints.map(({ source, step, log }) => [source, step, log.length]),
      unfinished.length,
    ]),
    count: checkpoints.length,
    isOver: last !== undefined && finalStep !== undefined && last.step >= finalStep,
  };
}

/** Gives the last study's outcome. Without a `max_steps` in trainer_state.json, only `signal` ends the watch. */
export async function watchCheckpoints<Outcome>(
  { checkpoints: sources, watchInterval }: StudySettings,
  study: () => Promise<Outcome>,
  reporter: Reporter,
  signal?: AbortSignal,
): Promise<Outcome> {
  const pause = (): Promise<void> => sleep(1000 * watchInterval, undefined, { signal });
  let studied: string | undefined;
  // A checkpoint counts once it has looked the same twice, since a trainer writes its small files after the weights.
  for (let earlier = await look(sources); ; ) {
    if (!earlier.isOver) await pause();
    const now = await look(sources);
    if (now.signature === earlier.signature && now.signature !== studied) {
      try {
        const outcome = now.count > 0 ? await study() : undefined;
        if (outcome !== undefined && now.isOver) return outcome;
        studied = now.signature;
        reporter.notice(`Waiting for checkpoint number ${now.count + 1} in ${sources.join(", ")}.`);
      } catch (error) {
        // A trainer that keeps only its last few checkpoints may remove one in the middle of a study.
        if (!(error instanceof InputError) || (await look(sources)).signature === now.signature) throw error;
        reporter.notice("The checkpoints changed during the study, so it starts again with what it has measured.");
      }
    }
    earlier = now;
  }
}
