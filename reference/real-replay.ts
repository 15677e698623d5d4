// `npx tsx reference/real-replay.ts RECIPE CORPUS`: the recipe's run with windows of a real corpus, under the plain loss,
// in place of its self-replay. `--mix` cannot give this, since it changes which text a step takes. Saves only the end.

import { withBackend } from "../src/backend/open.js";
import { exportModel } from "../src/model/export.js";
import { publishFolder } from "../src/support/output-folder.js";
import { silentReporter } from "../src/support/reporter.js";
import { planRun } from "../src/train/plan.js";
import { learningRateAt, readRecipe, recipeSchema } from "../src/train/recipe.js";
import { openTokenStream } from "../src/train/token-stream.js";
import { Trainer } from "../src/train/trainer.js";

const [recipe, corpus] = process.argv.slice(2);
const settings = recipeSchema.parse(await readRecipe(recipe));
const plan = await planRun(settings, silentReporter);
const { steps, window, replay } = plan;
if (!replay) throw new Error(`${recipe} needs a selfReplay.`);
const length = replay.sampler.maxTokens;
// A window's first token is not scored.
const sizes = { steps, batch: Math.round(replay.stepTokens / length), window: length + 1 };
const realPlan = await planRun({ ...settings, ...sizes, text: corpus, selfReplay: 0 }, silentReporter);
const [text, real] = [await openTokenStream(plan, silentReporter), await openTokenStream(realPlan, silentReporter)];

await withBackend(settings, silentReporter, async (backend) => {
  const trainer = await Trainer.create(plan.learner, plan.learned, { ...settings, window }, backend);
  for (let step = 1; step <= steps; step++) {
    const replayed = (await real.windowsOf(step)).map((ids) => ({ ids }));
    const rate = learningRateAt(step, { ...settings, steps });
    console.log(step, (await trainer.step(await text.windowsOf(step), rate, undefined, replayed)).loss);
  }
  await publishFolder(settings.out, (folder) => exportModel(trainer.model, folder, silentReporter));
});
