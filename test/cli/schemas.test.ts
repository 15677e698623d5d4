import { expect, test } from "vitest";
import { experimentSchema } from "../../src/commands/experiment/settings.js";
import { studySchema } from "../../src/commands/study/input/settings.js";
import { jsonSchemaOf } from "../../src/support/settings.js";
import { recipeSchema } from "../../src/train/recipe.js";
import { readJson } from "../fixtures.js";

test.each(Object.entries({ study: studySchema, recipe: recipeSchema, experiment: experimentSchema }))(
  "`npm run schemas` wrote the %s schema as it is now",
  (name, schema) => {
    const expected = JSON.parse(JSON.stringify(jsonSchemaOf(schema)));
    expect(readJson(import.meta.dirname, `../../schemas/${name}.schema.json`)).toEqual(expected);
  },
);
