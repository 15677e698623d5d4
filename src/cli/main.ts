#!/usr/bin/env node
import { codeOf } from "../support/errors.js";
import { runCommandLine } from "./runner.js";

// Leaving through `exit` lets half-written folders be removed.
process.once("SIGINT", () => process.exit(130));
process.once("SIGTERM", () => process.exit(143));
// A reader that has seen enough, such as `head`, must not end the work.
process.stdout.on("error", (error) => codeOf(error) === "EPIPE" || process.exit(1));
process.stderr.on("error", () => {});

process.exitCode = await runCommandLine(process.argv.slice(2), process);
