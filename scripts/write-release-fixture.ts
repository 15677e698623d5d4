// `npx tsx scripts/write-release-fixture.ts FOLDER`, from the root of the repository, after a build.
// Stores what this release writes, so that the tests of every later one open it. Run it once for new formats, in a new
// folder of test/fixtures/releases that holds any of survey.yaml, study.yaml, repair.yaml, recipe.yaml and
// experiment.yaml. Never run it on an old one.

import { mkdtemp, readdir, readFile, rm, writeFile } from "node:fs/promises";
import { tmpdir } from "node:os";
import { basename, dirname, join } from "node:path";
import { parse } from "yaml";
import {
  experiment,
  type Reporter,
  readExperimentFile,
  readRecipe,
  readStudyFile,
  repair,
  study,
  survey,
  train,
} from "../src/index.js";

const [folder] = process.argv.slice(2);

/** Paths are made relative, so that the files name no machine. */
function portable<Settings>(settings: Settings): Settings {
  return JSON.parse(JSON.stringify(settings).replaceAll(`${process.cwd()}/`, ""));
}

/** No release reads these back. */
async function removeDrawn(name: string, ...others: string[]): Promise<void> {
  for (const drawn of ["figures", "tables", "report.html", ...others]) {
    await rm(join(folder, name, drawn), { recursive: true, force: true });
  }
}

async function writeStudy(file: string): Promise<void> {
  await study(portable(await readStudyFile(file)));
  await removeDrawn("study");
}

/** The file has the settings of `repair`, with paths from the repository's root. */
async function writeRepair(file: string): Promise<void> {
  await repair(parse(await readFile(file, "utf8")));
  await removeDrawn("repair", "model");
}

/** Likewise, with the settings of `survey`. */
async function writeSurvey(file: string): Promise<void> {
  await survey(parse(await readFile(file, "utf8")));
  await removeDrawn("survey");
}

async function writeExperiment(file: string): Promise<void> {
  const { results } = await experiment(await readExperimentFile(file));
  for (const { runs } of results.arms.filter(({ repairOf }) => repairOf)) {
    for (const { checkpoint } of runs) {
      if (basename(checkpoint) !== "model") throw new Error(`${file} leaves nothing to repair. Train for longer.`);
      await removeDrawn(join("experiment", dirname(checkpoint)), "model");
    }
  }
  await removeDrawn("experiment", "experiment.json");
}

async function writeStoppedRun(file: string): Promise<void> {
  const recipe = portable(await readRecipe(file));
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
}

const WRITERS = {
  "survey.yaml": writeSurvey,
  "study.yaml": writeStudy,
  "repair.yaml": writeRepair,
  "experiment.yaml": writeExperiment,
  "recipe.yaml": writeStoppedRun,
};
const present = await readdir(folder);
for (const [name, write] of Object.entries(WRITERS)) if (present.includes(name)) await write(join(folder, name));

// An experiment reads its own recipe, and an adapter records its base's whole path.
for (const name of await readdir(folder, { recursive: true })) {
  const path = join(folder, name);
  if (/\.(json|yml)$/.test(name)) await writeFile(path, portable(await readFile(path, "utf8")));
}
