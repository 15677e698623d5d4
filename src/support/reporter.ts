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

export const silentReporter: Reporter = {
  notice: () => {},
  progress: () => ({ advance: () => {}, finish: () => {} }),
};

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
