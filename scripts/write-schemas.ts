// Writes the JSON Schemas with which editors check study files, recipes and experiment files. A test keeps them up to date.

import { writeFile } from "node:fs/promises";
import { experimentSchema } from "../src/commands/experiment/settings.js";
import { studySchema } from "../src/commands/study/input/settings.js";
import { jsonSchemaOf } from "../src/support/settings.js";
import { recipeSchema } from "../src/train/recipe.js";

for (const [name, schema] of Object.entries({
  study: studySchema,
  recipe: recipeSchema,
  experiment: experimentSchema,
})) {
  const text = JSON.stringify(jsonSchemaOf(schema), null, 2);
  await writeFile(new URL(`../schemas/${name}.schema.json`, import.meta.url), `${text}\n`);
}
