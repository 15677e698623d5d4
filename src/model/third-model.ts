// MODEL + (THIRD − BASE), as `swap --add` and `repair --add` write it. The third model's change is more than its weights: it may have new
// tokens, a chat template, other end tokens and other settings, and its weights work only together with those.
import { splicedTensor } from "../checkpoint/tensor.js";
import { InputError } from "../support/errors.js";
import { listText } from "../support/lists.js";
import { type Reporter, silentReporter } from "../support/reporter.js";
import {
  digestOfFiles,
  SETTINGS_FILE,
  type TokenizerFiles,
  templatesIn,
  withKeys,
  withTemplates,
  writeTokenizerFiles,
} from "../tokenizer/folder.js";
import { byTokenId } from "../tokenizer/pipeline.js";
import { settingsIn } from "../tokenizer/settings.js";
import { loadTokenizer } from "../tokenizer/tokenizer.js";
import { architectureOf } from "./architecture.js";
import { jsonForPython } from "./export.js";
import { arithmeticDifferences, checkArchitectures, withChangeAdded, withHead } from "./hybrid.js";
import { holdsTokens } from "./layout.js";
import { type Model, rowsOfTokens, sharedToken, tensorOf } from "./model.js";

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
  const format = chatFormatOf(third, base, model);
  const { files, needed } = tokenizerOfSum(model, base, third, format);
  await writeTokenizerFiles(files, directory);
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
function chatFormatOf(third: Model, base: Model, model: Model): ChatFormat | undefined {
  const { eosId, token } = third.tokenizer;
  const [templates, ofBase, ofModel] = [third, base, model].map((own) => templatesIn(own.tokenizer.assembly.files));
  const ends = endsOf(third);
  const hasOwnTemplate =
    templates.size > 0 && (ofModel.size === 0 || digestOfFiles(templates) !== digestOfFiles(ofBase));
  if (!hasOwnTemplate && ends.every((end) => endsOf(base).includes(end))) return undefined;
  // The unknown token belongs to the vocabulary, which stays the model's.
  const { unk_token: _, ...roles } = rolesOf(third);
  return { templates, ends, roles: { ...roles, ...(eosId !== null && { eos_token: token(eosId) }) } };
}

/** Those that its files name, without the defaults of its class. */
function rolesOf({ tokenizer }: Model): ChatFormat["roles"] {
  const { roles } = settingsIn(tokenizer.assembly.files, tokenizer.directory);
  return Object.fromEntries(Object.entries(roles).flatMap(([role, token]) => (token ? [[role, token.content]] : [])));
}

/**
 * The model's, with the third model's tokens that are `needed`. New ones follow the model's last token, so they keep
 * their ids unless the model has put those to another use.
 */
function tokenizerOfSum(
  model: Model,
  base: Model,
  third: Model,
  format?: ChatFormat,
): { files: TokenizerFiles; needed: string[] } {
  const [own, thirds] = [model, third].map(({ tokenizer }) =>
    tokenizer.assembly.encoder.pipeline.added_tokens.toSorted(byTokenId),
  );
  const templates = [...(format?.templates.values() ?? [])].join("\n");
  const needed = new Set([
    ...[...third.tokenizer.vocabulary().keys()].filter((token) => !base.tokenizer.vocabulary().has(token)),
    ...thirds.map(({ content }) => content).filter((token) => token.trim() && templates.includes(token)),
    ...Object.values(format?.roles ?? {}),
    ...(format?.ends ?? []),
  ]);
  let { files } = model.tokenizer.assembly;
  if (needed.size === 0) return { files, needed: [] };

  const added = new Map(own.map((token) => [token.id, token]));
  let nextId = model.tokenizer.size;
  for (const token of thirds.filter(({ content }) => needed.has(content))) {
    const id = model.tokenizer.vocabulary().get(token.content) ?? nextId++;
    added.set(id, { ...token, id });
  }
  const tokens = [...added.values()].sort(byTokenId);
  const roles = { ...rolesOf(model), ...format?.roles };
  const numbered = Object.fromEntries(tokens.map(({ id, ...token }) => [id, token]));
  files = withKeys(files, SETTINGS_FILE, { ...roles, added_tokens_decoder: numbered });
  if (files.has("tokenizer.json")) files = withKeys(files, "tokenizer.json", { added_tokens: tokens });
  if (files.has(TOKEN_MAP_FILE)) files = withKeys(files, TOKEN_MAP_FILE, roles);
  if (format?.templates.size) files = withTemplates(files, format.templates);
  return { files, needed: [...needed] };
}

/** Each token that is not among `old` gets the third model's rows, in spare rows or in longer tables. */
function withNewRows(model: Model, old: ReadonlyMap<string, number>, third: Model): Model {
  const added = [...model.tokenizer.vocabulary()].filter(([token]) => !old.has(token));
  const runs = rowsOfTokens(third, added);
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
