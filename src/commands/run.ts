// What every command is given for one call: checked settings, notices, its folder, a backend and the store.

import { join } from "node:path";
import type { z } from "zod";
import { type BackendSettings, noticePrecision } from "../backend/settings.js";
import type { Content } from "../report/text.js";
import { type Measurer, withMeasurer } from "../store/measurer.js";
import { Store } from "../store/store.js";
import { Problems } from "../support/errors.js";
import { writeAtomically } from "../support/files.js";
import type { Lock } from "../support/lock.js";
import { checkOutputFolder, takeOutputFolder } from "../support/output-folder.js";
import { type Reporter, recordNotices } from "../support/reporter.js";
import { parseUserSettings } from "../support/settings.js";
import type { Main } from "./declarations.js";

/** What every function of the library takes besides its settings. */
export interface CallOptions {
  /** Receives notices and progress. The library never prints. */
  reporter?: Reporter;
}

type RunSettings = BackendSettings & { out?: string };

export class Run<Settings extends RunSettings = RunSettings> {
  /** For what befell this one call, such as a damaged file. It is only shown. */
  readonly reporter: Reporter;
  /** For what bears on the results. It is shown, and kept with them. */
  readonly caveats: Reporter & { notices: string[] };
  /** What is wrong with the input, so that all of it is told at once. A folder that cannot be used is here already. */
  readonly problems: Problems;
  /** Undefined without `out`. */
  readonly store: Settings extends { out: string } ? Store : Store | undefined;
  private lock: Lock | undefined;

  constructor(
    private readonly command: string,
    readonly settings: Settings,
    reporter?: Reporter,
  ) {
    this.reporter = recordNotices(reporter);
    this.caveats = recordNotices(this.reporter);
    this.problems = new Problems(command);
    const store = settings.out === undefined ? undefined : new Store(join(settings.out, "store"), this.reporter);
    this.store = store as typeof this.store;
  }

  /** Ends the check of the input: throws its problems, or takes the folder until the call ends. Nothing is written before. */
  async claim(): Promise<void> {
    if (this.problems.any) throw this.problems.toError();
    const { out } = this.settings;
    if (out !== undefined) this.lock = await takeOutputFolder(out, this.command, this.reporter);
  }

  /** With the folder's store, if there is one. */
  async measuring<Result>(
    work: (measurer: Measurer) => Promise<Result>,
    where: BackendSettings = this.settings,
  ): Promise<Result> {
    noticePrecision(where.precision, this.caveats);
    const result = await withMeasurer(where, this.store, this.reporter, work);
    await this.lock?.confirm();
    return result;
  }

  /** Writes `result` as JSON into the folder, if there is one. */
  async save<Result>(file: string, result: Result): Promise<Result> {
    const { out } = this.settings;
    if (out !== undefined) await writeAtomically(join(out, file), `${JSON.stringify(result)}\n`);
    return result;
  }

  async release(): Promise<void> {
    await this.lock?.release();
  }
}

/** A command as a function of the library, which checks what it is given. */
export function libraryFunction<Schema extends z.ZodObject & z.ZodType<RunSettings>, Result>(
  { name, schema }: { name: string; schema: Schema },
  work: (run: Run<z.output<Schema>>) => Promise<Result>,
): (given: z.input<Schema>, options?: CallOptions) => Promise<Result> {
  return async (given, options = {}) => {
    const run = new Run(name, parseUserSettings(schema, given, name), options.reporter);
    const { out } = run.settings;
    if (out !== undefined) await run.problems.attempt(() => checkOutputFolder(out, name));
    return work(run).finally(() => run.release());
  };
}

/** The command line of a command that prints what its function gives. */
export function mainOf<Given, Result>(
  call: (given: Given, options: CallOptions) => Promise<Result>,
  contentOf: (result: Result, given: Given) => Content | Promise<Content>,
  exitCodeOf?: (result: Result) => number,
): Main {
  return async (given: Given, { reporter }) => {
    const result = await call(given, { reporter });
    return { json: result, content: () => contentOf(result, given), exitCode: exitCodeOf?.(result) };
  };
}
