// Prints the items on which `health` checks the models of a base, for `health.py` to score. A second argument names a
// file whose paragraphs stand in for the base's own text.
import { readFile } from "node:fs/promises";
import { OnnxBackend } from "../src/backend/onnx/backend.js";
import { leadOf } from "../src/data/running-text.js";
import { ownText } from "../src/measure/own-text.js";
import { openModel } from "../src/model/model.js";
import { examplePrompts, repeatedStrings } from "../src/scoring/kinds/in-context.js";
import { passagesToContinue, promptOf, stoppingContexts } from "../src/scoring/kinds/running-text.js";
import { silentReporter } from "../src/support/reporter.js";

const [source, file] = process.argv.slice(2);
const base = await openModel(source);
const texts = file
  ? (await readFile(file, "utf8")).split("\n\n")
  : await ownText(base, new OnnxBackend(), silentReporter);
const items = {
  texts,
  leads: texts.map(leadOf),
  strings: await repeatedStrings(base),
  examples: examplePrompts(),
  contexts: stoppingContexts(texts),
  prompts: passagesToContinue(texts).map(promptOf),
};
console.log(JSON.stringify(items));
