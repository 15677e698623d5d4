// The program that training-process.ts starts. It takes one recipe, and lives until its parent lets go or dies.
import { InputError, messageOf } from "../support/errors.js";
import type { Reporter } from "../support/reporter.js";
import { DivergenceError } from "../train/loop.js";
import type { Recipe } from "../train/recipe.js";
import { train } from "../train/train.js";
import type { Ending, WorkerMessage } from "./training-process.js";

function send(message: WorkerMessage): void {
  // A message fails only where the parent is gone, which ends this process anyway.
  process.send?.(message, () => {});
}

function endingOf(error: unknown): Ending {
  if (error instanceof DivergenceError) return { kind: "diverged", text: error.message };
  if (error instanceof InputError) return { kind: "refused", text: error.message };
  return { kind: "crashed", text: (error instanceof Error && error.stack) || messageOf(error) };
}

let bars = 0;
const reporter: Reporter = {
  notice: (text) => send({ kind: "notice", text }),
  progress(label, total) {
    const bar = bars++;
    send({ kind: "start", bar, label, total });
    return {
      advance: (units, detail) => send({ kind: "advance", bar, units, detail }),
      finish: () => send({ kind: "finish", bar }),
    };
  },
};

// Leaving through `exit` lets half-written folders be removed.
for (const event of ["disconnect", "SIGINT", "SIGTERM"]) process.on(event, () => process.exit());
process.once("message", async (recipe: Recipe) => {
  send(await train(recipe, { reporter }).then((result): Ending => ({ kind: "result", result }), endingOf));
});
