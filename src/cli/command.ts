// What all commands share: an example in the help, `--json`, and one way to print a result.

import type { Command } from "commander";
import { textTable } from "../support/lists.js";
import type { Reporter } from "../support/reporter.js";
import { printable, terminalReporter } from "./terminal.js";

/** The exit code. */
export const BAD_INPUT = 2;

export const reporter: Reporter = terminalReporter();

export function addCommand(program: Command, usage: string, description: string, examples: string[]): Command {
  const lines = examples.map((example) => `  cptscope ${example}`);
  return program
    .command(usage)
    .description(description)
    .option("--json", "Print the result as one JSON value.")
    .addHelpText("after", `\nExample${lines.length > 1 ? "s" : ""}:\n${lines.join("\n")}`);
}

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

export function percent(share: number): string {
  return `${(100 * share).toFixed(1)}%`;
}

export function table(rows: (string | number)[][]): string {
  return textTable(rows).join("\n");
}
