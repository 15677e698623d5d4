// Stores what this release writes, so that the tests of every later one open it. Run it once for a new format version,
// in a new folder of test/fixtures/releases that holds study.yaml, recipe.yaml and experiment.yaml. Never
// run it on an old one.
import { mkdtemp, rm, writeFile } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";
import {
  experiment,
  type Reporter,
  readExperimentFile,
  readRecipe,
  readStudyFile,
  study,
  train,
} from "../src/index.js";
import { readJsonObject } from "../src/support/files.js";

const [folder] = process.argv.slice(2);

/** Paths are made relative, so that the files name no machine. */
function portable<Settings>(settings: Settings): Settings {
  return JSON.parse(JSON.stringify(settings).replaceAll(`${process.cwd()}/`, ""));
}

await study(portable(await readStudyFile(join(folder, "study.yaml"))));
const { results } = await experiment(await readExperimentFile(join(folder, "experiment.yaml")));
for (const { name } of results.arms) {
  const path = join(folder, "experiment", "arms", name, "arm.json");
  await writeFile(path, `${JSON.stringify(portable(await readJsonObject(path)), null, 2)}\n`);
}

// No release reads these back.
const drawn = ["figures", "tables", "report.html"].flatMap((name) => [`study/${name}`, `experiment/${name}`]);
for (const path of [...drawn, "experiment/experiment.json"]) await rm(join(folder, path), { recursive: true });

const recipe = portable(await readRecipe(join(folder, "recipe.yaml")));
const { steps } = await train({ ...recipe, out: join(await mkdtemp(join(tmpdir(), "cptscope-")), "run") });
await writeFile(join(folder, "unbroken-steps.json"), `${JSON.stringify(steps)}\n`);

const stop = new Error("Stopped after the first checkpoint, as a killed run would be.");
const advance = (_units: number, detail?: string): void => {
  if (detail?.startsWith("step 3/")) throw stop;
};
const reporter: Reporter = { notice: () => {}, progress: () => ({ advance, finish: () => {} }) };
await train(recipe, { reporter }).catch((error: unknown) => {
  if (error !== stop) throw error;
});
