// MODEL + (THIRD − BASE), as `swap --add` and `repair --add` write it. The third model's change is more than its weights: it may have new
// tokens, a chat template, other end tokens and other settings, and its weights work only together with those.
import { splicedTensor } from "../checkpoint/tensor.js";
import { InputError } from "../support/errors.js";
import { listText } from "../support/lists.js";
import { type Reporter, silentReporter } from "../support/reporter.js";
import { assemble } from "../tokenizer/assemble.js";
import {
  digestOfFiles,
  readTokenizerFiles,
  SETTINGS_FILE,
  type TokenizerFiles,
  templatesIn,
  withKeys,
  withTemplates,
  writeTokenizerFiles,
} from "../tokenizer/folder.js";
import type { AddedToken } from "../tokenizer/pipeline.js";
import { readSettings } from "../tokenizer/settings.js";
import { loadTokenizer } from "../tokenizer/tokenizer.js";
import { architectureOf } from "./architecture.js";
import { jsonForPython } from "./export.js";
import { arithmeticDifferences, checkArchitectures, withChangeAdded, withHead } from "./hybrid.js";
import { holdsTokens } from "./layout.js";
import { type Model, sharedToken, tensorOf } from "./model.js";

const TOKEN_MAP_FILE = "special_tokens_map.json";

/** What the third model's way of chatting adds to a tokenizer. */
interface ChatFormat {
  templates: TokenizerFiles;
  /** The text of each token with a role, by keys such as `eos_token`. */
  roles: Record<string, string>;
  ends: string[];
}

/** Gives the sum for `model`, or for any blend of it with the base. */
export type AddChange = (blend: Model) => Model;

/** Writes the sum's tokenizer to `directory`, which must stay as long as a sum is used. No weights are read yet. */
export async function changeOfThirdModel(
  model: Model,
  base: Model,
  third: Model,
  directory: string,
  reporter: Reporter,
): Promise<AddChange> {
  checkArchitectures(base, third, silentReporter);
  const config = configOfSum(model, base, third, reporter);
  const format = await chatFormatOf(third, base, model);
  await model.tokenizer.saveTo(directory);
  const needed = await writeTokenizer(model, base, third, format, directory);
  const tokenizer = await loadTokenizer(directory, { config });
  const [before, after] = [model.tokenizer.vocabulary(), tokenizer.vocabulary()];
  const lost = [
    ...needed.filter((token) => !after.has(token) || tokenizer.token(after.get(token) ?? 0) !== token),
    ...[...before].flatMap(([token, id]) => (after.get(token) === id && tokenizer.token(id) === token ? [] : token)),
  ];
  if (lost.length > 0) {
    throw new InputError(
      `The tokenizer of ${model.name} cannot take in that of ${third.name}: ${lost.length} tokens, such as ` +
        `${listText(lost.slice(0, 3))}, are made by merges that it lacks, or clash with its ids. If ${third.name} ` +
        "has the extended vocabulary, give it as MODEL, and the other as --add.",
    );
  }
  const add: AddChange = (blend) =>
    withNewRows({ ...withChangeAdded(blend, base, third), config, tokenizer }, before, third);
  if (after.size > before.size)
    reporter.notice(`The export gets the new tokens of ${third.name} (${after.size - before.size}).`);
  if (!format) return add;
  reporter.notice(
    `The export gets the ${format.templates.size > 0 ? "chat template and " : ""}end tokens of ${third.name}.`,
  );
  return (blend) => withTokenIds(add(blend), third, [...format.ends, ...endsOf(model)]);
}

/** Settings such as the rotary base come from whichever of the two changed them. */
function configOfSum(model: Model, base: Model, third: Model, reporter: Reporter): Model["config"] {
  const changed = arithmeticDifferences(base, third).filter((own) => arithmeticDifferences(model, third).includes(own));
  if (changed.length === 0) return model.config;
  const own = arithmeticDifferences(base, model).filter((label) => arithmeticDifferences(model, third).includes(label));
  if (own.length > 0) {
    throw new InputError(
      `${third.name} changed the base's ${listText(changed)}, and ${model.name} its ${listText(own)}, so neither ` +
        "config suits their sum. Put the settings that it should have in the config.json of both.",
    );
  }
  reporter.notice(`The export gets the ${listText(changed)} of ${third.name}.`);
  const { bos_token_id, eos_token_id, pad_token_id } = model.config;
  return { ...third.config, bos_token_id, eos_token_id, pad_token_id };
}

/** The tokens at which the model stops, wherever it names them. */
function endsOf({ tokenizer, generation, config }: Model): string[] {
  const ids = [tokenizer.eosId, generation?.settings.eos_token_id, config.eos_token_id].flat();
  return [...new Set(ids.filter((id) => typeof id === "number").map(tokenizer.token))].filter((token) =>
    tokenizer.vocabulary().has(token),
  );
}

/** Nothing where the third model only kept what the base has, and so must not undo the model's own. */
async function chatFormatOf(third: Model, base: Model, model: Model): Promise<ChatFormat | undefined> {
  const { directory, eosId, token } = third.tokenizer;
  const [files, ...others] = await Promise.all(
    [third, base, model].map((own) => readTokenizerFiles(own.tokenizer.directory)),
  );
  const [templates, ofBase, ofModel] = [files, ...others].map(templatesIn);
  const ends = endsOf(third);
  const hasOwnTemplate =
    templates.size > 0 && (ofModel.size === 0 || digestOfFiles(templates) !== digestOfFiles(ofBase));
  if (!hasOwnTemplate && ends.every((end) => endsOf(base).includes(end))) return undefined;
  // The unknown token belongs to the vocabulary, which stays the model's.
  const { unk_token: _, ...roles } = await rolesIn(directory, files);
  return { templates, ends, roles: { ...roles, ...(eosId !== null && { eos_token: token(eosId) }) } };
}

async function rolesIn(directory: string, files: TokenizerFiles): Promise<ChatFormat["roles"]> {
  const { roles } = await readSettings(directory, files);
  return Object.fromEntries(Object.entries(roles).flatMap(([role, token]) => (token ? [[role, token.content]] : [])));
}

async function addedTokensOf({ config }: Model, directory: string): Promise<AddedToken[]> {
  const hints = { modelType: String(config.model_type) };
  const { encoder } = await assemble(directory, await readTokenizerFiles(directory), hints);
  return encoder.pipeline.added_tokens.toSorted((a, b) => (a.id ?? 0) - (b.id ?? 0));
}

/**
 * Changes the model's tokenizer in `directory`, and returns the third model's tokens that it must now have. New ones
 * follow the model's last token, so they keep their ids unless the model has put those to another use.
 */
async function writeTokenizer(
  model: Model,
  base: Model,
  third: Model,
  format: ChatFormat | undefined,
  directory: string,
): Promise<string[]> {
  const thirds = await addedTokensOf(third, third.tokenizer.directory);
  const templates = [...(format?.templates.values() ?? [])].join("\n");
  const needed = new Set([
    ...[...third.tokenizer.vocabulary().keys()].filter((token) => !base.tokenizer.vocabulary().has(token)),
    ...thirds.map(({ content }) => content).filter((token) => token.trim() && templates.includes(token)),
    ...Object.values(format?.roles ?? {}),
    ...(format?.ends ?? []),
  ]);
  if (needed.size === 0) return [];

  let files = await readTokenizerFiles(directory);
  const added = new Map((await addedTokensOf(model, directory)).map((token) => [token.id, token]));
  let nextId = model.tokenizer.size;
  for (const token of thirds.filter(({ content }) => needed.has(content))) {
    const id = model.tokenizer.vocabulary().get(token.content) ?? nextId++;
    added.set(id, { ...token, id });
  }
  const tokens = [...added.values()].sort((a, b) => (a.id ?? 0) - (b.id ?? 0));
  const roles = { ...(await rolesIn(directory, files)), ...format?.roles };
  const numbered = Object.fromEntries(tokens.map(({ id, ...token }) => [id, token]));
  files = withKeys(files, SETTINGS_FILE, { ...roles, added_tokens_decoder: numbered });
  if (files.has("tokenizer.json")) files = withKeys(files, "tokenizer.json", { added_tokens: tokens });
  if (files.has(TOKEN_MAP_FILE)) files = withKeys(files, TOKEN_MAP_FILE, roles);
  if (format?.templates.size) files = withTemplates(files, format.templates);
  await writeTokenizerFiles(files, directory);
  return [...needed];
}

/** Each token that is not among `old` gets the third model's rows, in spare rows or in longer tables. */
function withNewRows(model: Model, old: ReadonlyMap<string, number>, third: Model): Model {
  const runs = [...model.tokenizer.vocabulary()].flatMap(([token, row]) => {
    const baseRow = third.tokenizer.vocabulary().get(token);
    return old.has(token) || baseRow === undefined ? [] : { baseRow, row, count: 1 };
  });
  const tensors = new Map(model.tensors);
  for (const [name, table] of model.tensors) {
    if (runs.length > 0 && holdsTokens(model.architecture, name))
      tensors.set(name, splicedTensor(table, tensorOf({ tensors: withHead(third) }, name), runs));
  }
  const rows = Math.max(model.architecture.vocabularySize, model.tokenizer.size);
  const config = {
    ...model.config,
    vocab_size: rows,
    ...(model.architecture.layerInputs && { vocab_size_per_layer_input: rows }),
  };
  return { ...model, config, architecture: architectureOf(config, `The config of ${model.name}`), tensors };
}

/** The configs name the third model's tokens by the sum's ids, and generation stops at each of `ends`. */
function withTokenIds(sum: Model, third: Model, ends: string[]): Model {
  const idsOf = (tokens: string[]): number[] =>
    [...new Set(tokens)].flatMap((own) => sum.tokenizer.vocabulary().get(own) ?? []);
  const renumbered = (settings: Record<string, unknown>): Record<string, number> =>
    Object.fromEntries(
      ["bos_token_id", "pad_token_id"].flatMap((key) => {
        const id = typeof settings[key] === "number" ? sharedToken(third, sum, settings[key]) : undefined;
        return id === undefined ? [] : [[key, id]];
      }),
    );
  // Some programs read only config.json, and only a single id from it.
  const ofConfig = idsOf(endsOf({ ...third, generation: undefined }));
  const config = {
    ...sum.config,
    ...renumbered(third.config),
    ...(ofConfig.length > 0 && { eos_token_id: ofConfig.length === 1 ? ofConfig[0] : ofConfig }),
  };
  const { _from_model_config: _, ...own } = sum.generation?.settings ?? {};
  const settings = {
    ...own,
    ...renumbered({ ...third.config, ...third.generation?.settings }),
    eos_token_id: idsOf(ends),
  };
  return { ...sum, config, generation: { settings, text: jsonForPython(settings) } };
}
