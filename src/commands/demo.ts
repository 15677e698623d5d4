// A first run that needs nothing from its user: adapt a small model to Catalan for a few steps, study that, and repair it.
// The model knows just enough Catalan to have a hub for it, and little enough to gain from one page.

import { join } from "node:path";
import { fileURLToPath } from "node:url";
import type { z } from "zod";
import { readLines } from "../data/text-file.js";
import { resolveModelFolder } from "../huggingface/models.js";
import { InputError } from "../support/errors.js";
import { kindOfPath, readJsonObject } from "../support/files.js";
import { publishFolder } from "../support/output-folder.js";
import type { Reporter } from "../support/reporter.js";
import { trainTokenizer } from "../tokenizer/train.js";
import type { Recipe } from "../train/recipe.js";
import { train } from "../train/train.js";
import { DEMO, type Main } from "./declarations.js";
import { type RepairResult, repair, repairContent } from "./repair/index.js";
import type { RepairSettings } from "./repair/settings.js";
import { libraryFunction } from "./run.js";
import { type StudyOutcome, study, summarise } from "./study/index.js";
import type { Study } from "./study/input/settings.js";

const MODEL = "HuggingFaceTB/SmolLM2-135M";
const ASSETS = fileURLToPath(new URL("../../assets/demo/", import.meta.url));
const [CATALAN, ENGLISH, TINY_CONFIG] = ["catalan.txt", "english.txt", "tiny-llama.json"].map((name) =>
  join(ASSETS, name),
);
const HELD_OUT = { eng: ENGLISH, cat: join(ASSETS, "catalan-held-out.txt") };

type DemoSettings = z.input<typeof DEMO.schema>;

interface Scale {
  folder: string;
  recipe: Partial<Recipe>;
  study: Partial<Study>;
  repair: Partial<RepairSettings>;
}

/** Sized to end within a few minutes on two cores. */
const REAL: Scale = {
  folder: "smollm2",
  recipe: { steps: 12, saveEvery: 12, batch: 2, window: 128, lr: 7e-4 },
  study: {
    pairs: 24,
    draws: 2,
    lossBytes: 1500,
    attributionBytes: 1000,
    // These add up. Adding points as needed would take twice as long.
    attributionPoints: 8,
    tokens: 512,
    window: 256,
  },
  repair: { steps: 5, batchBytes: 256, lossBytes: 1200 },
};

const TINY: Scale = {
  folder: "tiny-llama",
  recipe: { steps: 60, saveEvery: 20, batch: 8, window: 64, lr: 2e-3 },
  study: { lossBytes: 3072, attributionBytes: 2048, tokens: 1024, window: 128 },
  repair: { steps: 10, lossBytes: 1000 },
};

const demo = libraryFunction(DEMO, async (call): Promise<StudyOutcome & { repaired: RepairResult }> => {
  const { reporter } = call;
  const { out, offline, ...backend } = call.settings;
  await call.claim();
  const isReal = !offline && (await canDownload(reporter));
  const scale = isReal ? REAL : TINY;
  // Folders without the language hold the runs of a demo in Irish, which these settings could not resume.
  const folder = join(out, `${scale.folder}-catalan`);
  const base = isReal ? MODEL : await trainTinyBase(folder, backend, reporter);

  reporter.notice(
    "The demo adapts the model on a page of model-written Catalan. It shows the tool, and proves nothing.",
  );
  const run = join(folder, "run");
  const recipe = { base, text: { cat: CATALAN }, heldOutBytes: 0, health: false, ...scale.recipe, ...backend };
  const { checkpoints } = await train({ ...recipe, out: run }, { reporter });
  const data = { parallel: ["udhr:eng", "udhr:cat"], text: HELD_OUT };
  const settings = { name: "Catalan demo", base, checkpoints: run, ...data, ...scale.study, ...backend };
  const studied = await study({ ...settings, out: join(folder, "study") }, { reporter });
  const model = checkpoints[checkpoints.length - 1].directory;
  const texts = { keep: { cat: HELD_OUT.cat }, restore: { eng: HELD_OUT.eng } };
  const repaired = await repair(
    { base, model, ...texts, ...scale.repair, ...backend, out: join(folder, "repair") },
    { reporter },
  );
  return { ...studied, repaired };
});

async function canDownload(reporter: Reporter): Promise<boolean> {
  try {
    await resolveModelFolder(MODEL, { reporter });
    return true;
  } catch (error) {
    if (!(error instanceof InputError)) throw error;
    reporter.notice(`${MODEL} is out of reach, so the demo trains a tiny model from scratch. (${error.message})`);
    return false;
  }
}

/** Gives the folder of a model that has seen a few pages of English, but not the one that is scored. */
async function trainTinyBase(folder: string, backend: Partial<Recipe>, reporter: Reporter): Promise<string> {
  reporter.notice('A model this small is not expected to have a hub: "no hub found" is a correct result.');
  const tokenizer = join(folder, "tokenizer");
  if ((await kindOfPath(tokenizer)) === "missing") {
    const texts = await Promise.all([ENGLISH, CATALAN].map((file) => readLines(file)));
    const size = Number((await readJsonObject(TINY_CONFIG)).vocab_size);
    await publishFolder(tokenizer, (temporary) => trainTokenizer(texts.flat(), size, temporary));
  }
  const recipe = { ...TINY.recipe, saveEvery: TINY.recipe.steps, heldOutBytes: 0, ...backend };
  const english = { config: TINY_CONFIG, tokenizer, text: { eng: "udhr:eng" }, out: join(folder, "base") };
  const { checkpoints } = await train({ ...recipe, ...english }, { reporter });
  return checkpoints[0].directory;
}

export const main: Main = async (given: DemoSettings, { reporter }) => {
  const { repaired, results, reportPath } = await demo(given, { reporter });
  const repairSection = { title: "The repair", content: repairContent(repaired) };
  return { json: results, content: () => [...summarise(results), repairSection, `The study: ${reportPath}`] };
};
