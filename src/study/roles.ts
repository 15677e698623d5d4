import { join } from "node:path";
import { z } from "zod";
import type { LayerRoles } from "../model/selector.js";
import { InputError } from "../support/errors.js";
import { kindOfPath, readJsonObject } from "../support/files.js";
import type { Reporter } from "../support/reporter.js";

const layers = z.array(z.int().nonnegative());
const resultsSchema = z.object({ hub: z.object({ hub: layers, interface: layers, hubFound: z.boolean() }) });

/** The hub and interface layers that a finished study found. */
export async function readLayerRoles(directory: string, reporter: Reporter): Promise<LayerRoles> {
  const file = join(directory, "results.json");
  const parsed = resultsSchema.safeParse((await kindOfPath(file)) === "file" && (await readJsonObject(file, 2 ** 29)));
  if (!parsed.success) {
    throw new InputError(`${file} is missing or holds no hub. Give --study the --out folder of a finished study.`);
  }
  const { hubFound, ...roles } = parsed.data.hub;
  if (!hubFound) {
    reporter.notice(`The study in ${directory} found no hub, so its split into @hub and @interface may be noise.`);
  }
  return roles;
}
