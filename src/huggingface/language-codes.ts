// The names that one language goes by in FLORES-200, FLORES+ and Wikipedia.

/** Pairs of a FLORES-200 code and the FLORES+ code for the same sentences, from the changelog of FLORES+. */
const RENAMED = [
  ["zho_Hans", "cmn_Hans"],
  ["zho_Hant", "cmn_Hant"],
  ["tgl_Latn", "fil_Latn"],
  ["tzm_Tfng", "zgh_Tfng"],
  ["est_Latn", "ekk_Latn"],
  ["grn_Latn", "gug_Latn"],
  ["kon_Latn", "ktu_Latn"],
  ["ajp_Arab", "apc_Arab_sout3123"],
  ["apc_Arab", "apc_Arab_nort3139"],
  ["aka_Latn", "twi_Latn_asan1239"],
  ["twi_Latn", "twi_Latn_akua1239"],
];

/** Where Wikipedia's code is not the language's shortest standard one. */
const WIKIPEDIA_CODES = new Map([
  ["bho", "bh"],
  ["fil", "tl"],
  ["fuv", "ff"],
  ["nob", "no"],
  ["pbt", "ps"],
  ["quy", "qu"],
  ["tgl", "tl"],
  ["twi", "tw"],
  ["yue", "zh-yue"],
]);

/** The language, the script, and perhaps a variety. */
const LOWERED_FLORES_CODE = /^([a-z]{3})_([a-z]{4})(_\w+)?$/;

/** The code as given, then its older or newer name. */
export function floresCodes(language: string): string[] {
  const code = language.toLowerCase();
  return [language, ...(RENAMED.find((names) => names.some((name) => name.toLowerCase() === code)) ?? [])];
}

/** Whether a FLORES code names a script other than its language's usual one. */
export function hasUnusualScript(language: string): boolean {
  const [, code, script] = LOWERED_FLORES_CODE.exec(language.toLowerCase()) ?? [];
  const usual = code && new Intl.Locale(code).maximize().script;
  return !!usual && usual.toLowerCase() !== script && !(usual === "Kore" && script === "hang");
}

/** A FLORES code is translated; anything else is taken as Wikipedia's own. */
export function wikipediaCode(language: string): string {
  const code = LOWERED_FLORES_CODE.exec(language.toLowerCase())?.[1];
  if (!code) return language.toLowerCase();
  return WIKIPEDIA_CODES.get(code) ?? new Intl.Locale(code).language;
}
