import { InputError } from "../support/errors.js";
import { kindOfPath } from "../support/files.js";
import { type Reporter, silentReporter } from "../support/reporter.js";
import { branchesAndTags, HubUnreachableError } from "./http.js";
import {
  CARD_FILE,
  CONFIG_FILES,
  chooseWeights,
  SMALL_FILES,
  shardsInIndex,
  TEMPLATES_FOLDER,
  TRAINED_BESIDE_ADAPTER,
} from "./model-files.js";
import { cachePath, type Entry, parseModelName } from "./repository.js";
import { cachedCommit, cachedRevisions, notCached, openSnapshot, type Snapshot } from "./snapshot.js";

interface ModelFolderOptions {
  reporter?: Reporter;
  /** `false` fetches only the config and the tokenizer. */
  weights?: boolean;
}

/** An existing folder is itself; `owner/name[@revision]` is found in, or downloaded to, the cache that Python uses. */
export async function resolveModelFolder(source: string, options: ModelFolderOptions = {}): Promise<string> {
  const kind = await kindOfPath(source);
  if (kind === "folder") return source;
  if (kind === "file") throw new InputError(`${source} is a file. Give the model's folder, which holds config.json.`);
  const repository = parseModelName(source);
  if (!repository) {
    throw new InputError(
      `There is no such folder: ${source}. Give a folder, or a Hugging Face model as owner/name[@revision].`,
    );
  }
  const snapshot = await openSnapshot(repository, options.reporter ?? silentReporter).catch((error) => {
    // runs/checkpoint-10 is as likely a mistyped path as a Hub name.
    if (error instanceof InputError) error.message = `There is no such folder: ${source}. ${error.message}`;
    throw error;
  });
  const root = await snapshot.list("");
  const files = new Map(root.filter((entry) => !entry.isFolder).map((file) => [file.path, file]));
  const entriesOf = (names: string[]): Entry[] => names.flatMap((name) => files.get(name) ?? []);
  if (entriesOf(CONFIG_FILES).length === 0) {
    throw snapshot.lacks("config.json", "If its models lie in subfolders, download one and give that folder.");
  }
  const weights = options.weights === false ? [] : chooseWeights((name) => files.has(name));
  if (options.weights !== false && weights.length === 0) {
    throw snapshot.lacks("the weights", "They must be model.safetensors or pytorch_model.bin, whole or in shards.");
  }
  if (root.some(({ path, isFolder }) => isFolder && path === TEMPLATES_FOLDER)) {
    await snapshot.fetch((await snapshot.list(TEMPLATES_FOLDER)).filter(({ path }) => path.endsWith(".jinja")));
  }
  await snapshot.fetch(entriesOf([...SMALL_FILES, ...weights, ...(weights.length > 0 ? TRAINED_BESIDE_ADAPTER : [])]));
  for (const index of weights.filter((name) => name.endsWith(".index.json"))) {
    await snapshot.fetch(await shardsOf(index, files, snapshot));
  }
  // Only its licence is wanted, and a full cache that lacks it may be read-only.
  await snapshot.fetch(entriesOf([CARD_FILE])).catch((error: unknown) => {
    if (!(error instanceof InputError)) throw error;
  });
  return snapshot.folder;
}

async function shardsOf(index: string, files: ReadonlyMap<string, Entry>, snapshot: Snapshot): Promise<Entry[]> {
  const shards = await shardsInIndex(snapshot.folder, index, (name) => files.has(name));
  return [...(shards?.keys() ?? [index.replace(".index.json", "")])].sort().map((name) => {
    const shard = files.get(name);
    if (!shard) throw snapshot.lacks(`the shard ${name}`, `${index} names it. Try another revision.`);
    return shard;
  });
}

/** A model's branches, then its tags. Without the Hub, the revisions in the cache. */
export async function listRevisions(repo: string, options: { reporter?: Reporter } = {}): Promise<string[]> {
  const repository = parseModelName(repo);
  if (!repository)
    throw new InputError(`${repo} is not the name of a Hugging Face model, which has the form owner/name.`);
  try {
    return await branchesAndTags(repository, options.reporter ?? silentReporter);
  } catch (error) {
    if (!(error instanceof HubUnreachableError)) throw error;
    const cached = [...(await cachedRevisions(cachePath(repository))).keys()];
    if (cached.length === 0) throw notCached(error, `the model ${repository.name}`);
    options.reporter?.notice(`${error.message} Only the cached revisions of ${repository.name} are used.`);
    return cached;
  }
}

/** The folder of a Hub model that has been downloaded. Asks nothing of the Hub. */
export async function cachedModelFolder(source: string): Promise<string | undefined> {
  const repository = parseModelName(source);
  const commit = repository && (await cachedCommit(repository));
  return commit ? cachePath(repository, "snapshots", commit) : undefined;
}
