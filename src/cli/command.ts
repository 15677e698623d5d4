// What all commands share: one reporter, and one way to print a result.

import { printable } from "../report/sections.js";
import { textTable } from "../support/lists.js";
import type { Reporter } from "../support/reporter.js";
import { terminalReporter } from "./terminal.js";

/** The exit codes. */
export const FAILED_CHECKS = 1;
export const BAD_INPUT = 2;

export const reporter: Reporter = terminalReporter();

export type Flags<Settings> = Settings & { json?: boolean };

export function printResult<Result>(
  json: boolean | undefined,
  result: Result,
  describe: (result: Result) => string,
): void {
  process.stdout.write(`${json ? JSON.stringify(result) : printable(describe(result)).trimEnd()}\n`);
}

/** For standard error, where it does not disturb `--json`. */
export function printAside(text: string): void {
  process.stderr.write(`${printable(text)}\n`);
}

export function table(rows: (string | number)[][]): string {
  return textTable(rows).join("\n");
}
