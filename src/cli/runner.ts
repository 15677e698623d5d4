// The one runner: parse, call, print. Results go to standard output, and everything else to standard error.

import { SingleBar } from "cli-progress";
import { CommanderError } from "commander";
import { BAD_INPUT } from "../commands/declarations.js";
import { printable } from "../report/sections.js";
import { type Content, renderText } from "../report/text.js";
import { codeOf, InputError, messageOf } from "../support/errors.js";
import type { Progress, Reporter } from "../support/reporter.js";
import { formatDuration } from "../support/settings.js";
import { type Act, parserFor, type Streams } from "./flags.js";

/** Work that ends sooner than this is not shown at all. */
const QUIET_SECONDS = 1;
const SECONDS_BETWEEN_LINES = 20;

const NO_ROOM = "Make room and run the command again.";
const NO_ACCESS = "Check the permissions, or choose another place.";

/** Errors of the file system that users can put right. Node's message names the file. */
const WAYS_OUT: Record<string, string> = {
  ENOSPC: NO_ROOM,
  EDQUOT: NO_ROOM,
  EFBIG: NO_ROOM,
  EACCES: NO_ACCESS,
  EPERM: NO_ACCESS,
  EROFS: NO_ACCESS,
  ENOTDIR: "A part of that path is a file. Choose another path.",
  ENAMETOOLONG: "Choose a shorter path.",
  ENOENT: "Check that nothing removes or unmounts it while the command runs.",
  EISDIR: "A folder is in the way. Remove it, or choose another path.",
  EIO: "The disk failed. Run the command again.",
  ESTALE: "The network disk lost that file. Run the command again.",
  ELOOP: "Mend the symbolic links on that path.",
};

/** Notices and progress: a bar on a terminal, and plain lines in a log. */
function terminalReporter(stream: NodeJS.WriteStream): Reporter {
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

/** Gives the exit code. An error that is not the user's to put right is thrown. */
export async function runCommandLine(words: string[], streams: Streams): Promise<number> {
  const { stdout, stderr } = streams;
  const reporter = terminalReporter(stderr);
  const aside = (content: Content): void => void stderr.write(`${renderText(content)}\n`);
  let [out, code]: [string | undefined, number] = [undefined, 0];
  const act: Act = async (command, read, isJson) => {
    const settings: { out?: string } = await read();
    out = settings.out;
    const { json, content, exitCode = 0 } = await (await command.load())(settings as never, { reporter, aside });
    const text = isJson ? JSON.stringify(json) : renderText(await content());
    if (text) stdout.write(`${text}\n`);
    code = exitCode;
  };
  try {
    await parserFor(words, reporter, act, streams).parseAsync(words, { from: "user" });
    return code;
  } catch (error) {
    const wayOut = WAYS_OUT[codeOf(error) ?? ""];
    const kept = out !== undefined && wayOut?.includes("again") ? ` What was finished in ${out} is kept.` : "";
    const message = error instanceof InputError ? error.message : wayOut && `${messageOf(error)}. ${wayOut}${kept}`;
    if (message) stderr.write(`cptscope: ${printable(message)}\n`);
    else if (!(error instanceof CommanderError)) throw error;
    return error instanceof CommanderError && error.exitCode === 0 ? 0 : BAD_INPUT;
  }
}
