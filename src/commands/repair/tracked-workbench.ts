// A repair is many small jobs. Each goes through the store, so one that is started again walks through its finished
// work without computing it. Together they move one progress bar for each part of the work.
import type { Backend } from "../../backend/backend.js";
import { Store } from "../../store/store.js";
import { Workbench, type WorkRequest } from "../../store/workbench.js";
import { type Progress, type Reporter, silentReporter } from "../../support/reporter.js";

export class TrackedWorkbench {
  readonly workbench: Workbench;
  private job: { label: string; advance(share: number): void } | undefined;

  constructor(
    storeFolder: string,
    backend: Backend,
    private readonly reporter: Reporter,
  ) {
    const progress = (label: string, total: number): Progress =>
      label === this.job?.label
        ? { advance: (units) => this.job?.advance(units / total), finish: () => {} }
        : (this.job ? silentReporter : reporter).progress(label, total);
    this.workbench = new Workbench(new Store(storeFolder, reporter), backend, { notice: reporter.notice, progress });
  }

  /** `work` completes about `units` in all. Each call of `complete` says how many it stands for. */
  async track<Result>(label: string, units: number, work: (complete: Complete) => Promise<Result>): Promise<Result> {
    const progress = this.reporter.progress(label, units);
    const complete: Complete = async (requests, own) => {
      let left = own;
      const advance = (share: number): void => {
        const step = Math.min(left, share * own);
        left -= step;
        progress.advance(step);
      };
      this.job = { label, advance };
      // With its keys known, a job looks into the store first, and is stored as soon as it is done.
      await Promise.all(requests.flatMap(({ models }) => models.map((model) => this.workbench.digests.of(model))));
      await this.workbench.complete(label, requests);
      advance(1);
      return this.workbench;
    };
    return work(complete).finally(() => {
      this.job = undefined;
      progress.finish();
    });
  }
}

export type Complete = (requests: WorkRequest[], units: number) => Promise<Workbench>;
