// Names of files and languages are the user's own, so only the text can tell whether two sources share a language.

/** The detector reads no more than this of a text. */
const READ_CHARACTERS = 2048;
/** Close relatives trade places from one sample to the next, so a text may be in any of its best few guesses. */
const GUESSES = 3;
const SHORTEST_TEXT = 200;

/** False only where the two are clearly in different languages. */
export async function mayShareLanguage(first: readonly string[], second: readonly string[]): Promise<boolean> {
  const { francAll } = await import("franc-all");
  const [one, other] = [first, second].map((documents) => francAll(excerptOf(documents), { minLength: SHORTEST_TEXT }));
  if (one[0][0] === "und" || other[0][0] === "und") return true;
  const includes = (ranking: typeof one, language: string): boolean =>
    ranking.slice(0, GUESSES).some(([own]) => own === language);
  return includes(one, other[0][0]) || includes(other, one[0][0]);
}

/** An ISO 639-3 code, or `und`. */
export async function likeliestLanguage(documents: readonly string[]): Promise<string> {
  return (await import("franc-all")).franc(excerptOf(documents));
}

/** From all through the text, since its start may be a preface in another language. */
function excerptOf(documents: readonly string[]): string {
  const text = documents.join(" ");
  const stride = Math.max(128, Math.ceil((128 * text.length) / READ_CHARACTERS));
  let excerpt = "";
  for (let start = 0; start < text.length; start += stride) excerpt += text.slice(start, start + 128);
  return excerpt;
}
