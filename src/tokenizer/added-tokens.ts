// The tokens that are cut out of a text before the model sees it, gathered from up to four files.
import type { TokenizerClass } from "./classes.js";
import { type AddedToken, modelTokens, type Pipeline } from "./pipeline.js";
import { type Settings, specialToken, tokensWithRoles } from "./settings.js";

/** A default that is not among the tokens is passed over: the model cannot have a row for it. */
export function withDefaultRoles(
  roles: Settings["roles"],
  defaults: Record<string, string>,
  pipeline: Pipeline,
  settings: Settings,
): Settings["roles"] {
  const known = new Set(modelTokens(pipeline).map(([token]) => token));
  for (const token of [...pipeline.added_tokens, ...settings.numbered]) known.add(token.content);
  const usable = Object.entries(defaults).filter(([, token]) => known.has(token));
  return { ...Object.fromEntries(usable.map(([role, token]) => [role, specialToken(token)])), ...roles };
}

/** In transformers' order, which decides the ids of those that the model's vocabulary lacks. */
export function addedTokens(pipeline: Pipeline, settings: Settings, named: TokenizerClass | undefined): AddedToken[] {
  const byId = (a: AddedToken, b: AddedToken): number => (a.id ?? 0) - (b.id ?? 0);
  const stored = pipeline.added_tokens.filter((token) => token.id !== undefined);
  const numbered = settings.added_tokens_decoder
    ? [...(named ? [] : stored), ...settings.numbered.toSorted(byId)]
    : [...new Map([...settings.numbered, ...stored].map((token) => [token.id, token])).values()].sort(byId);
  const known = new Set(numbered.map((token) => token.content));
  const special = [...tokensWithRoles(settings.roles), ...settings.extras];
  const pieces = settings.listsExtras ? [] : pipeline.added_tokens.filter((token) => token.id === undefined);
  const others = [...special, ...pieces];
  const reset = named?.resetsSpecialTokens ? special.map((token) => specialToken(token.content)) : [];
  const all = [...numbered, ...others.filter((token) => !known.has(token.content)), ...reset];
  // A repeated token keeps its first place and takes its last flags.
  return [...new Map(all.map((token) => [token.content, token])).values()];
}
