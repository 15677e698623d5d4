// A study from its checked input to its results: first the hub and the neurons, then the parts, then the analysis.
import { join } from "node:path";
import { Runtime } from "../runtime/runtime.js";
import { claimOutputFolder } from "../support/output-folder.js";
import { type Reporter, recordNotices } from "../support/reporter.js";
import { analyse } from "./analysis/analyse.js";
import { anchorRequests, type FoundAnchor, readAnchor } from "./anchor.js";
import { type CheckResult, openStudy } from "./check.js";
import { gatherMeasurements } from "./gather.js";
import type { OpenStudy } from "./instruments.js";
import { type Plan, partNames, partsOf, planStudy } from "./plan.js";
import type { StudyResults } from "./results.js";
import type { StudySettings } from "./settings.js";
import { Store } from "./store.js";
import { Workbench } from "./workbench.js";

/** Part `index` of `count`, from 1. Part 0 is the first step alone. */
export interface Shard {
  index: number;
  count: number;
}

export class StudyRun {
  private planned: { anchor: FoundAnchor; plan: Plan } | undefined;

  /** For a study that was checked elsewhere. `open` is the usual way in. */
  constructor(
    readonly study: OpenStudy,
    /** What the check found. */
    readonly found: CheckResult,
    readonly workbench: Workbench,
    private readonly findings: Reporter & { notices: string[] },
  ) {}

  /** Checks the input, and writes nothing. */
  static async open(settings: StudySettings, reporter: Reporter): Promise<StudyRun> {
    const runtime = new Runtime(settings);
    // What bears on the results is kept with them. What befell this one run, such as a damaged file, is only shown.
    const findings = recordNotices(reporter);
    const { study, found } = await openStudy(settings, runtime, findings);
    const workbench = new Workbench(new Store(join(settings.out, "store"), reporter), runtime, reporter);
    return new StudyRun(study, found, workbench, findings);
  }

  get notices(): string[] {
    return this.findings.notices;
  }

  /** Computes what the store lacks, of the whole study or of one shard. Parts are dealt to the shards in turn. */
  async measure({ index, count }: Shard = { index: 1, count: 1 }): Promise<void> {
    await claimOutputFolder(this.study.settings.out, "study");
    await this.workbench.complete("Finding the hub and the neurons", anchorRequests(this.study));
    const parts = partsOf(this.study, (await this.plan()).plan).filter((_, part) => part % count === index - 1);
    const requests = parts.flatMap((part) => part.requests);
    await this.workbench.complete("Measuring", requests);
  }

  /** What is in the store. Until the first step is, no part counts as done. */
  async status(): Promise<{ firstStepDone: boolean; parts: { name: string; done: boolean }[] }> {
    if (!(await this.workbench.isComplete(anchorRequests(this.study)))) {
      return { firstStepDone: false, parts: partNames(this.study).map((name) => ({ name, done: false })) };
    }
    const parts = [];
    for (const { name, requests } of partsOf(this.study, (await this.plan()).plan)) {
      parts.push({ name, done: await this.workbench.isComplete(requests) });
    }
    return { firstStepDone: true, parts };
  }

  /** Call this once everything is measured. */
  async results(): Promise<StudyResults> {
    const { anchor, plan } = await this.plan();
    return analyse(await gatherMeasurements(this.study, anchor, plan, this.workbench, this.notices));
  }

  private async plan(): Promise<{ anchor: FoundAnchor; plan: Plan }> {
    if (!this.planned) {
      const anchor = await readAnchor(this.study, this.workbench);
      this.planned = { anchor, plan: planStudy(this.study, anchor, this.findings) };
    }
    return this.planned;
  }
}
