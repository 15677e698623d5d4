// A study from its checked input to its results: first the hub and the neurons, then the parts, then the analysis.
import { join } from "node:path";
import { withBackend } from "../backend/open.js";
import type { BackendSettings } from "../backend/settings.js";
import { claimOutputFolder } from "../support/output-folder.js";
import { type Reporter, recordNotices } from "../support/reporter.js";
import { analyse } from "./analysis/analyse.js";
import { anchorRequests, type FoundAnchor, readAnchor } from "./anchor.js";
import { type CheckResult, openStudy } from "./check.js";
import { gatherMeasurements } from "./gather.js";
import { finalOf, type OpenStudy } from "./instruments.js";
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

  /** For a study that was checked elsewhere. `with` is the usual way in. */
  constructor(
    readonly study: OpenStudy,
    /** What the check found. */
    readonly found: CheckResult,
    readonly workbench: Workbench,
    private readonly findings: Reporter & { notices: string[] },
  ) {}

  /** Checks the input, and then lends the run to `work`. `where` replaces the settings' own backend. */
  static with<Result>(
    settings: StudySettings,
    reporter: Reporter,
    work: (run: StudyRun) => Promise<Result>,
    where: BackendSettings = settings,
  ): Promise<Result> {
    return withBackend(where, reporter, async (backend) => {
      // What bears on the results is kept with them. What befell this one run, such as a damaged file, is only shown.
      const findings = recordNotices(reporter);
      const { study, found } = await openStudy(settings, backend, findings);
      const workbench = new Workbench(new Store(join(settings.out, "store"), reporter), backend, reporter);
      return work(new StudyRun(study, found, workbench, findings)).finally(() => workbench.close());
    });
  }

  get notices(): string[] {
    return this.findings.notices;
  }

  /** Computes what the store lacks, of the whole study or of one shard. Parts are dealt to the shards in turn. */
  async measure({ index, count }: Shard = { index: 1, count: 1 }): Promise<void> {
    await claimOutputFolder(this.study.settings.out, "study");
    const { study, workbench } = this;
    const isOwn = (_: unknown, part: number): boolean => part % count === index - 1;
    const models = study.checkpoints.map(({ model }) => model);
    workbench.digests.start([finalOf(study).model, ...(index > 0 ? [study.base, ...models.filter(isOwn)] : [])]);
    await workbench.complete("Finding the hub and the neurons", anchorRequests(study));
    const parts = partsOf(study, (await this.plan()).plan);
    // The last two parts use the final checkpoint, which a device still holds.
    const inOrder = [...parts.slice(-2), ...parts.slice(0, -2)].filter((part) => isOwn(part, parts.indexOf(part)));
    await workbench.complete(
      "Measuring",
      inOrder.flatMap((part) => part.requests),
    );
    await workbench.flush();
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

  protected anchor(): Promise<FoundAnchor> {
    return readAnchor(this.study, this.workbench);
  }

  private async plan(): Promise<{ anchor: FoundAnchor; plan: Plan }> {
    if (!this.planned) {
      const anchor = await this.anchor();
      this.planned = { anchor, plan: planStudy(this.study, anchor, this.findings) };
    }
    return this.planned;
  }
}
