// tokenizer_config.json and its two older companions, merged as transformers merges them.
import { join } from "node:path";
import { z } from "zod";
import { isRecord } from "../support/files.js";
import { jsonIn, SETTINGS_FILE, type TokenizerFiles } from "./folder.js";
import { type AddedToken, addedTokenSchema, parseFile, tokenIdSchema, vocabularySchema } from "./pipeline.js";

const ROLES = ["bos", "eos", "unk", "sep", "pad", "cls", "mask"].map((role) => `${role}_token`);

const specialTokenSchema = z.preprocess(
  (token) => ({ ...(isRecord(token) ? token : { content: token }), special: true }),
  addedTokenSchema,
);
const specialTokensSchema = z.union([
  z.array(specialTokenSchema),
  z.record(z.string(), specialTokenSchema).transform((tokens) => Object.values(tokens)),
]);
const flagSchema = z.boolean().nullish();

const optionsSchema = z.object({
  tokenizer_class: z.string().nullish(),
  auto_map: z.unknown().optional(),
  add_bos_token: flagSchema,
  add_eos_token: flagSchema,
  add_prefix_space: flagSchema,
  legacy: flagSchema,
  split_special_tokens: flagSchema,
  fix_mistral_regex: flagSchema,
  added_tokens_decoder: z.record(z.string(), addedTokenSchema).optional(),
});
const extrasSchema = z.object({
  additional_special_tokens: specialTokensSchema.nullish(),
  extra_special_tokens: specialTokensSchema.nullish(),
});

export interface Settings extends z.output<typeof optionsSchema> {
  /** By key, such as `bos_token`; `null` where a file turns the role off. */
  roles: Record<string, AddedToken | null>;
  /** Special tokens without a role. */
  extras: AddedToken[];
  /** A list of extras, even an empty one, takes the place of a SentencePiece model's control pieces. */
  listsExtras: boolean;
  /** Tokens that the settings give an id. */
  numbered: AddedToken[];
}

export function specialToken(content: string): AddedToken {
  return specialTokenSchema.parse(content);
}

/** `directory` is named in errors. */
export function settingsIn(files: TokenizerFiles, directory: string): Settings {
  const read = (name: string) => [jsonIn(files, name, directory), join(directory, name)] as const;
  const [config, configPath] = read(SETTINGS_FILE);
  const listsExtras = [config.extra_special_tokens, config.additional_special_tokens].some(Array.isArray);
  const options = { ...parseFile(optionsSchema, config, configPath), listsExtras };
  const named = namedTokens(config, configPath);
  if (options.added_tokens_decoder) {
    const numbered = Object.entries(options.added_tokens_decoder).map(([id, token]) => ({
      ...token,
      id: parseFile(tokenIdSchema, Number(id), configPath),
    }));
    return { ...options, ...named, numbered };
  }

  const mapped = namedTokens(...read("special_tokens_map.json"));
  const roles = { ...named.roles, ...mapped.roles };
  const extras = [...named.extras, ...mapped.extras];
  const special = new Set([...Object.values(roles), ...named.extras].map((token) => token?.content));
  const numbered = Object.entries(parseFile(vocabularySchema, ...read("added_tokens.json"))).map(([content, id]) =>
    addedTokenSchema.parse({ content, id, special: special.has(content) }),
  );
  return { ...options, roles, extras, numbered };
}

function namedTokens(file: Record<string, unknown>, path: string): Pick<Settings, "roles" | "extras"> {
  const isRole = ([key, value]: [string, unknown]): boolean =>
    ROLES.includes(key) || (key.endsWith("_token") && typeof value === "string");
  const roles = Object.fromEntries(Object.entries(file).filter(isRole));
  const { extra_special_tokens: extra, additional_special_tokens: additional } = parseFile(extrasSchema, file, path);
  return {
    roles: parseFile(z.record(z.string(), specialTokenSchema.nullable()), roles, path),
    extras: (extra?.length ? extra : additional) ?? [],
  };
}

/** In the order in which transformers numbers those that the vocabulary lacks. */
export function tokensWithRoles(roles: Settings["roles"]): AddedToken[] {
  return [...new Set([...ROLES, ...Object.keys(roles)])].flatMap((role) => roles[role] ?? []);
}
