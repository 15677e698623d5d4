// Languages by their codes and by their text: their names, and the paper's data for them.
import { floresCodes } from "../huggingface/language-codes.js";
import { InputError } from "../support/errors.js";
import { shown } from "./columns.js";
import { isFloresCode } from "./sources.js";

/** The 122 language variants of Belebele (Bandarkar et al., 2024). */
const BELEBELE_LANGUAGES = new Set(
  `acm_Arab afr_Latn als_Latn amh_Ethi apc_Arab arb_Arab arb_Latn ars_Arab ary_Arab arz_Arab asm_Beng azj_Latn
  bam_Latn ben_Beng ben_Latn bod_Tibt bul_Cyrl cat_Latn ceb_Latn ces_Latn ckb_Arab dan_Latn deu_Latn ell_Grek
  eng_Latn est_Latn eus_Latn fin_Latn fra_Latn fuv_Latn gaz_Latn grn_Latn guj_Gujr hat_Latn hau_Latn heb_Hebr
  hin_Deva hin_Latn hrv_Latn hun_Latn hye_Armn ibo_Latn ilo_Latn ind_Latn isl_Latn ita_Latn jav_Latn jpn_Jpan
  kac_Latn kan_Knda kat_Geor kaz_Cyrl kea_Latn khk_Cyrl khm_Khmr kin_Latn kir_Cyrl kor_Hang lao_Laoo lin_Latn
  lit_Latn lug_Latn luo_Latn lvs_Latn mal_Mlym mar_Deva mkd_Cyrl mlt_Latn mri_Latn mya_Mymr nld_Latn nob_Latn
  npi_Deva npi_Latn nso_Latn nya_Latn ory_Orya pan_Guru pbt_Arab pes_Arab plt_Latn pol_Latn por_Latn ron_Latn
  rus_Cyrl shn_Mymr sin_Latn sin_Sinh slk_Latn slv_Latn sna_Latn snd_Arab som_Latn sot_Latn spa_Latn srp_Cyrl
  ssw_Latn sun_Latn swe_Latn swh_Latn tam_Taml tel_Telu tgk_Cyrl tgl_Latn tha_Thai tir_Ethi tsn_Latn tso_Latn
  tur_Latn ukr_Cyrl urd_Arab urd_Latn uzn_Latn vie_Latn war_Latn wol_Latn xho_Latn yor_Latn zho_Hans zho_Hant
  zsm_Latn zul_Latn`.split(/\s+/),
);

/** The sources, by name, of the paper's study of these languages, given as FLORES codes. */
export function paperInputs(
  pivot: string,
  ...targets: string[]
): { parallel: string[]; tasks: string[]; text: Record<string, string> } {
  const codes = [pivot, ...targets];
  const malformed = codes.find((code) => !isFloresCode(code));
  if (malformed !== undefined) {
    throw new InputError(`${shown(malformed)} is not a FLORES code. Give a language and its script, such as gle_Latn.`);
  }
  const repeated = codes.find((code, index) => codes.indexOf(code) < index);
  if (repeated)
    throw new InputError(`Both languages are ${repeated}. Name the base model's language, then the new one.`);
  return {
    parallel: codes.map((code) => `flores:${code}`),
    tasks: targets.flatMap((code) => [
      `sib200:${code}`,
      ...(floresCodes(code).some((name) => BELEBELE_LANGUAGES.has(name)) ? [`belebele:${code}`] : []),
    ]),
    // mOSCAR, because the paper trains on Wikipedia and finds its neurons on other text.
    text: Object.fromEntries(codes.map((code) => [code, `moscar:${code}`])),
  };
}

const LANGUAGE_NAMES = new Intl.DisplayNames("en", { type: "language", fallback: "none" });
/** The languages of FLORES that Node has no name for. */
const OTHER_NAMES = new Map(
  Object.entries({
    acm: "Mesopotamian Arabic",
    acq: "Ta'izzi-Adeni Arabic",
    ajp: "South Levantine Arabic",
    apc: "Levantine Arabic",
    apd: "Sudanese Arabic",
    azb: "South Azerbaijani",
    cjk: "Chokwe",
    fuv: "Nigerian Fulfulde",
    hne: "Chhattisgarhi",
    kbp: "Kabiyè",
    ktu: "Kituba",
    lld: "Ladin",
    pbt: "Southern Pashto",
    quy: "Ayacucho Quechua",
    taq: "Tamasheq",
    uzs: "Southern Uzbek",
  }),
);
/** Codes of languages, but far more often what a user calls a file. */
const COMMON_WORDS = ["new", "src", "bin", "del", "mix", "mul", "und"];

/** `Irish` for `ga`, `gle` or `gle_Latn`. Any other name stays as it is. */
export function languageName(name: string): string {
  const [, code, script] = /^([a-z]{2,3})(?:[_-]([A-Z][a-z]{3}))?$/.exec(name) ?? [];
  if (!code || (!script && COMMON_WORDS.includes(code))) return name;
  const isUsualScript = !script || new Intl.Locale(code).maximize().script === script;
  return LANGUAGE_NAMES.of(isUsualScript ? code : `${code}-${script}`) ?? OTHER_NAMES.get(code) ?? name;
}

/** The shortest ISO 639 code: `ga` for `gle`, `gle_Latn` or `ga-IE`. Undefined for a name that is no code. */
export function languageCode(name: string): string | undefined {
  const code = /^([a-z]{2,3})(?:[_-][A-Z][A-Za-z]{1,3}(?:_[a-z0-9]+)?)?$/.exec(name)?.[1];
  return code && (isFloresCode(name) || languageName(code) !== code) ? new Intl.Locale(code).language : undefined;
}

// Names of files and languages are the user's own, so only the text can tell whether two sources share a language.

/** The detector reads no more than this of a text. */
const READ_CHARACTERS = 2048;
/** Close relatives trade places from one sample to the next, so a text may be in any of its best few guesses. */
const GUESSES = 3;
const SHORTEST_TEXT = 200;

/** False only where the two are clearly in different languages. */
export async function mayShareLanguage(first: readonly string[], second: readonly string[]): Promise<boolean> {
  const { francAll } = await import("franc-all");
  const [one, other] = [first, second].map((texts) => francAll(excerptOf(texts), { minLength: SHORTEST_TEXT }));
  if (one[0][0] === "und" || other[0][0] === "und") return true;
  const includes = (ranking: typeof one, language: string): boolean =>
    ranking.slice(0, GUESSES).some(([own]) => own === language);
  return includes(one, other[0][0]) || includes(other, one[0][0]);
}

/** An ISO 639-3 code, or `und`. */
export async function likeliestLanguage(texts: readonly string[]): Promise<string> {
  return (await import("franc-all")).franc(excerptOf(texts));
}

/** From all through the text, since its start may be a preface in another language. */
function excerptOf(texts: readonly string[]): string {
  const text = texts.join(" ");
  const stride = Math.max(128, Math.ceil((128 * text.length) / READ_CHARACTERS));
  let excerpt = "";
  for (let start = 0; start < text.length; start += stride) excerpt += text.slice(start, start + 128);
  return excerpt;
}
