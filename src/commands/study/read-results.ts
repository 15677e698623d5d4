import { join } from "node:path";
import { MAX_RESULTS_BYTES } from "../../store/stored-hub.js";
import { InputError } from "../../support/errors.js";
import { kindOfPath, readJsonObject } from "../../support/files.js";
import { RESULTS_FORMAT_VERSION, resultsSchema, type StudyResults } from "./results.js";

const RERUN = 'Run "cptscope study" again with the same --out: it reuses what it has measured.';

/** Reads and checks the `results.json` of a study's folder. */
export async function readResults(directory: string): Promise<StudyResults> {
  const kind = await kindOfPath(directory);
  if (kind !== "folder") {
    const cause = kind === "file" ? "is a file" : "does not exist";
    throw new InputError(`${directory} ${cause}. Give a study's folder, the one that holds results.json.`);
  }
  const path = join(directory, "results.json");
  if ((await kindOfPath(path)) !== "file") {
    throw new InputError(`${path} is missing. Give the --out folder of a study that has finished.`);
  }
  const content = await readJsonObject(path, MAX_RESULTS_BYTES);
  const { formatVersion } = content;
  if (typeof formatVersion !== "number") {
    throw new InputError(`${path} has no formatVersion, so it is not a study's results. Give a study's --out folder.`);
  }
  if (formatVersion > RESULTS_FORMAT_VERSION) {
    throw new InputError(
      `${path} has format ${formatVersion}, and this release reads up to format ${RESULTS_FORMAT_VERSION}. Update cptscope.`,
    );
  }
  const checked = resultsSchema.safeParse(content);
  if (!checked.success) {
    const [issue] = checked.error.issues;
    throw new InputError(`${path} is damaged at ${issue.path.join(".")} (${issue.message}). ${RERUN}`);
  }
  // Not `checked.data`, which lacks the keys that later releases may add.
  return content as unknown as StudyResults;
}
