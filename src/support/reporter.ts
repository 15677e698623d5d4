/** How long work speaks to its caller. The library never prints. */
export interface Reporter {
  /** Something that bears on how the results should be read. */
  notice(message: string): void;
  /** Starts a piece of work of `total` units. */
  progress(label: string, total: number): Progress;
}

export interface Progress {
  advance(units: number, detail?: string): void;
  finish(): void;
}

export const noProgress: Progress = { advance: () => {}, finish: () => {} };
export const silentReporter: Reporter = { notice: () => {}, progress: () => noProgress };

/** Passes each distinct notice on once, and keeps them for the results. */
export function recordNotices(reporter: Reporter = silentReporter): Reporter & { notices: string[] } {
  const notices: string[] = [];
  return {
    notices,
    notice(message) {
      if (notices.includes(message)) return;
      notices.push(message);
      reporter.notice(message);
    },
    progress: (label, total) => reporter.progress(label, total),
  };
}

/** The bar ends with `work`, however that ends. */
export async function withProgress<Result>(
  reporter: Pick<Reporter, "progress">,
  label: string,
  total: number,
  work: (progress: Progress) => Promise<Result>,
): Promise<Result> {
  const progress = reporter.progress(label, total);
  return work(progress).finally(() => progress.finish());
}

/** For work whose size is an estimate. It moves `whole` by at most `units`, and by just that once it is finished. */
export function cappedProgress(whole: Progress, units: number): Progress {
  let left = units;
  const advance = (wanted: number, detail?: string): void => {
    const step = Math.min(left, wanted);
    left -= step;
    whole.advance(step, detail);
  };
  return { advance, finish: () => advance(left) };
}
