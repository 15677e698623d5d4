// A study from its checked input to its results: first the hub and the neurons, then the parts, then the analysis.

import type { BackendSettings } from "../../backend/settings.js";
import { NotFiniteError } from "../../engine/head.js";
import type { Model } from "../../model/model.js";
import type { Measurer } from "../../store/measurer.js";
import { listText } from "../../support/lists.js";
import { claimOutputFolder } from "../../support/output-folder.js";
import type { Reporter } from "../../support/reporter.js";
import { Run } from "../run.js";
import { analyse } from "./analyse.js";
import { joinedHealth } from "./health.js";
import { saveChoice } from "./input/budget.js";
import { type CheckResult, openStudy } from "./input/check.js";
import { finalOf, type OpenStudy } from "./input/open-study.js";
import type { StudySettings } from "./input/settings.js";
import {
  firstRequests,
  type HubAndNeurons,
  type Plan,
  partsInTurn,
  partsOf,
  planStudy,
  readHubsAndNeurons,
} from "./plan.js";
import { gatherRecords } from "./records.js";
import type { StudyResults } from "./results.js";

/** Part `index` of `count`, from 1. Part 0 is the first step alone. */
interface Shard {
  index: number;
  count: number;
}

/** A shorter study has its report before anyone would look at an early one. */
const LEAST_SECONDS_FOR_EARLY_REPORTS = 60;
const SECONDS_BETWEEN_REPORTS = 60;

export class StudyRun {
  private planned: Plan[] | undefined;

  /** For a study that was checked elsewhere. `with` is the usual way in. */
  constructor(
    readonly study: OpenStudy,
    /** What the check found. */
    readonly found: CheckResult,
    readonly measurer: Measurer,
    private readonly findings: Reporter & { notices: string[] },
  ) {}

  /** Checks the input, and then lends the run to `work`. `where` replaces the settings' own backend. */
  static with<Result>(
    settings: StudySettings,
    reporter: Reporter,
    work: (run: StudyRun) => Promise<Result>,
    where: BackendSettings = settings,
  ): Promise<Result> {
    // Shards share the folder, so a study claims it without a lock.
    const run = new Run("study", settings, reporter);
    return run.measuring(async (measurer) => {
      const { study, found } = await openStudy(settings, measurer.backend, run.caveats);
      return work(new StudyRun(study, found, measurer, run.caveats));
    }, where);
  }

  get notices(): string[] {
    return this.findings.notices;
  }

  /** Computes what the store lacks, of the whole study or of one shard. Parts are dealt to the shards in turn. */
  async measure({ index, count }: Shard = { index: 1, count: 1 }): Promise<void> {
    const isOwn = (_: unknown, part: number): boolean => part % count === index - 1;
    const models = this.study.checkpoints.map(({ model }) => model);
    await this.takeFirstStep(index > 0 ? [this.study.base, ...models.filter(isOwn)] : []);
    const parts = partsOf(await this.plans());
    // The last two parts use the final checkpoint, which a device still holds.
    const inOrder = [...parts.slice(-2), ...parts.slice(0, -2)].filter((part) => isOwn(part, parts.indexOf(part)));
    await this.measurer.complete(
      "Measuring",
      inOrder.flatMap((part) => part.requests),
    );
    await this.measurer.flush();
  }

  /** As `measure`, but a long study shows what it has once the base and the final checkpoint are done, and then fills in. */
  async measureInTurn(show: (soFar: StudyResults) => Promise<void>): Promise<void> {
    const { study, found, measurer } = this;
    if (!found.budget && found.estimate.seconds < LEAST_SECONDS_FOR_EARLY_REPORTS) return this.measure();
    await this.takeFirstStep([study.base, ...study.checkpoints.map(({ model }) => model)]);
    const parts = partsInTurn(await this.plans());
    let shownAt = -Infinity;
    for (const [index, { name, requests }] of parts.entries()) {
      const isNew = await measurer.complete(`Measuring ${name}`, requests);
      const isDue = index < 2 || performance.now() - shownAt > 1000 * SECONDS_BETWEEN_REPORTS;
      if (!isNew || !isDue || index === parts.length - 1) continue;
      await show(await this.results(index + 1));
      shownAt = performance.now();
    }
    await measurer.flush();
  }

  /** Whether the store holds the first step, and then each part. Without the first step, there are no parts yet. */
  async stepsDone(): Promise<boolean[]> {
    if (!(await this.measurer.isComplete(firstRequests(this.study)))) return [false];
    const done = [true];
    for (const { requests } of partsOf(await this.plans())) done.push(await this.measurer.isComplete(requests));
    return done;
  }

  /** Call this once everything is measured, or so many of `partsInTurn`. */
  async results(partsDone?: number): Promise<StudyResults> {
    return analyse(...(await gatherRecords(await this.plans(), this.measurer, this.findings, partsDone)));
  }

  /** For a study that a checkpoint's values have stopped: what the checks say, and what to do. */
  async explain(error: NotFiniteError): Promise<NotFiniteError> {
    const { study, measurer } = this;
    const { health: measurement } = study.measurements;
    if (!measurement) return error;
    const each = [];
    for (const { model } of study.checkpoints) each.push(await measurer.get(measurement, model));
    const health = joinedHealth(each);
    if (health.ok) return error;
    const sound = health.models.findLast(({ ok }) => ok);
    const state = `${finalOf(study).name} is broken, so there is no verdict on the paper.`;
    const choice = sound ? `The last checkpoint that is not broken is ${sound.name}.` : "No checkpoint is sound.";
    return new NotFiniteError(`${state} ${choice} ${error.message}`);
  }

  protected hubsAndNeurons(): Promise<HubAndNeurons[]> {
    return readHubsAndNeurons(this.study, this.measurer);
  }

  /** `later` are the models to hash meanwhile. */
  private async takeFirstStep(later: Model[]): Promise<void> {
    const { study, found, measurer } = this;
    await claimOutputFolder(study.settings.out, "study");
    if (found.budget) await saveChoice(study.settings.out, found.budget);
    measurer.keepsScores = !!found.budget;
    measurer.digests.start([finalOf(study).model, ...later]);
    const { retrieval, firing, health } = study.measurements;
    const sought = [retrieval.size > 0 && "the hub", firing.size > 0 && "the neurons", health && "the base's own text"];
    await measurer.complete(
      `Finding ${listText(sought.filter((own) => typeof own === "string"))}`,
      firstRequests(study),
    );
  }

  private async plans(): Promise<Plan[]> {
    this.planned ??= planStudy(this.study, await this.hubsAndNeurons(), this.findings);
    return this.planned;
  }
}
