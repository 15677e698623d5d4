// Trains on one language for equal time from three starts: the base, `cptscope extend`, and `add_tokens` with mean rows.
// Usage: npx tsx bench/extension.ts BASE CORPUS NEW_TOKENS STEPS LR OUT [LANG=FILE...]. The files are scored too.
import { execFileSync } from "node:child_process";
import { mkdirSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { gunzipSync } from "node:zlib";
import { evaluate, extend, train } from "../dist/index.js";
import { quantile } from "../dist/stats/descriptive.js";

const [base, corpus, newTokens, steps, lr, out, ...others] = process.argv.slice(2);
const cpuSeconds = (): number => Object.values(process.cpuUsage()).reduce((a, b) => a + b) / 1e6;

// Every hundredth line of the gzipped corpus is held out, from the tokenizers too.
mkdirSync(out, { recursive: true });
const lines = gunzipSync(readFileSync(corpus)).toString().trimEnd().split("\n");
const [text, heldOut] = ["train.txt", "held-out.txt"].map((name, isHeldOut) => {
  const own = lines.filter((_, index) => Number(index % 100 === 0) === isHeldOut);
  writeFileSync(join(out, name), `${own.join("\n")}\n`);
  return join(out, name);
});
const scored = { corpus: heldOut, ...Object.fromEntries(others.map((pair) => pair.split("="))) };

async function report(arm: string, model: string, facts: object = {}): Promise<void> {
  const { loss } = await evaluate({ model, text: scored, lossBytes: 6144, window: 512, threads: 1 });
  console.log(JSON.stringify({ arm, ...facts, loss }));
}

await report("the base", base);
const [extended, added] = [join(out, "extended"), join(out, "added")];
const settings = { base, text: { new: text }, newTokens: Number(newTokens), health: false, threads: 1, out: extended };
const started = cpuSeconds();
const { parameters } = await extend(settings);
await report("extend, with no further training", extended, { cpuSeconds: cpuSeconds() - started });
const adding = join(import.meta.dirname, "peers/added_tokens.py");
execFileSync(process.env.CPTSCOPE_PYTHON ?? "python3", [adding, base, extended, added]);

for (const [arm, start] of Object.entries({ plain: base, extended, added })) {
  // A step costs in proportion to the parameters. Its measured time is printed, to check that.
  const count = Math.floor(Number(steps) * (arm === "plain" ? 1 : parameters.before / parameters.after));
  const sizes = { steps: count, saveEvery: count, batch: 1, window: 512, lr: Number(lr), heldOutBytes: 0, threads: 1 };
  const marks: number[] = [];
  const recipe = { base: start, text: { new: text }, ...sizes, health: false, out: join(out, `${arm}-run`) };
  const { checkpoints } = await train(recipe, { onStep: () => marks.push(cpuSeconds()) });
  const times = marks.slice(1).map((mark, index) => mark - marks[index]);
  await report(arm, checkpoints[0].directory, { steps: count, cpuSecondsPerStep: quantile(times, 0.5) });
}
