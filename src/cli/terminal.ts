// Notices and progress go to standard error: a bar on a terminal, and plain lines in a log.

import { SingleBar } from "cli-progress";
import { printable } from "../report/sections.js";
import type { Progress, Reporter } from "../support/reporter.js";

/** Work that ends sooner than this is not shown at all. */
const QUIET_SECONDS = 1;
const SECONDS_BETWEEN_LINES = 20;

export function formatDuration(seconds: number): string {
  const whole = Math.round(seconds);
  if (whole < 60) return `${whole} s`;
  if (whole < 3600) return `${Math.floor(whole / 60)} min ${whole % 60} s`;
  return `${Math.floor(whole / 3600)} h ${Math.floor(whole / 60) % 60} min`;
}

export function terminalReporter(stream: NodeJS.WriteStream = process.stderr): Reporter {
  const bar = new SingleBar({ stream, format: "{bar} {line}", barsize: 20, clearOnComplete: true, linewrap: true });
  let showing = false;
  const clear = (): void => {
    if (showing) bar.stop();
    showing = false;
  };
  const print = (line: string): void => {
    clear();
    stream.write(`${printable(line)}\n`);
  };
  const draw = (share: number, line: string): void => {
    const payload = { line: printable(line).slice(0, Math.max(0, (stream.columns || 80) - 22)) };
    if (showing) bar.update(share, payload);
    else bar.start(1, share, payload);
    showing = true;
  };

  const progress = (label: string, total: number): Progress => {
    const start = performance.now();
    const elapsed = (): number => (performance.now() - start) / 1000;
    let done = 0;
    let shownAt: number | undefined;
    let latest = "";
    return {
      advance(units, detail) {
        done += units;
        latest = detail ?? latest;
        if (elapsed() < QUIET_SECONDS || done <= 0) return;
        if (!stream.isTTY && shownAt !== undefined && elapsed() - shownAt < SECONDS_BETWEEN_LINES) return;
        shownAt = elapsed();
        const share = Math.min(1, done / total);
        const left = share > 0 ? `, ${formatDuration((elapsed() * (1 - share)) / share)} left` : "";
        const line = `${label}: ${Math.floor(100 * share)}%${left}${latest && ` (${latest})`}`;
        if (stream.isTTY) draw(share, line);
        else print(line);
      },
      finish() {
        if (shownAt !== undefined)
          print(`${label}: ended after ${formatDuration(elapsed())}${latest && ` (${latest})`}`);
        shownAt = undefined;
      },
    };
  };
  return { notice: (message) => print(`Note: ${message}`), progress };
}
