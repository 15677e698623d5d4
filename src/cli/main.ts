#!/usr/bin/env node
import { CommanderError } from "commander";
import { codeOf, InputError, messageOf } from "../support/errors.js";
import { BAD_INPUT, printAside } from "./command.js";
import { programFor } from "./program.js";

const NO_ROOM = "Make room and run the command again. What was finished in --out is kept.";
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
  EIO: "The disk failed. Run the command again. What was finished in --out is kept.",
  ESTALE: "The network disk lost that file. Run the command again. What was finished in --out is kept.",
  ELOOP: "Mend the symbolic links on that path.",
};

// Leaving through `exit` lets half-written folders be removed.
process.once("SIGINT", () => process.exit(130));
process.once("SIGTERM", () => process.exit(143));
// A reader that has seen enough, such as `head`, must not end the work.
process.stdout.on("error", (error) => codeOf(error) === "EPIPE" || process.exit(1));
process.stderr.on("error", () => {});

try {
  const program = await programFor(process.argv);
  await program.parseAsync();
} catch (error) {
  const wayOut = WAYS_OUT[codeOf(error) ?? ""];
  if (error instanceof InputError) printAside(`cptscope: ${error.message}`);
  else if (wayOut) printAside(`cptscope: ${messageOf(error)}. ${wayOut}`);
  else if (!(error instanceof CommanderError)) throw error;
  process.exitCode = error instanceof CommanderError && error.exitCode === 0 ? 0 : BAD_INPUT;
}
