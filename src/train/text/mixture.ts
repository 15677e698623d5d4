// Which language each window of a run is in. Windows are numbered from 0 through the whole run.
import { InputError } from "../../support/errors.js";
import { sum } from "../../support/lists.js";

/** [phase][language]: a number of windows. */
export type Mixture = number[][];

/** Shares `windows` out in proportion to the token counts of `phases`. */
export function planMixture(phases: Record<string, number>[], languages: string[], windows: number): Mixture {
  const named = phases.flatMap((phase) => Object.keys(phase));
  const unknown = named.find((language) => !languages.includes(language));
  if (unknown) {
    throw new InputError(
      `The mix names "${unknown}", but there is text only for ${languages.join(", ")}. Add --text ${unknown}=FILE.`,
    );
  }
  const unused = languages.find((language) => !named.includes(language));
  if (unused)
    throw new InputError(`The mix leaves out the text for "${unused}". Give it a count, or remove that text.`);

  const counts = phases.map((phase) => languages.map((name) => (Object.hasOwn(phase, name) ? phase[name] : 0)));
  const total = sum(counts.flat());
  let [tokensSoFar, windowsSoFar] = [0, 0];
  return counts.map((phase) =>
    phase.map((tokens, language) => {
      tokensSoFar += tokens;
      const share = Math.round((tokensSoFar / total) * windows) - windowsSoFar;
      windowsSoFar += share;
      if (tokens > 0 && share === 0) {
        throw new InputError(
          `The run has ${windows} windows, too few for "${languages[language]}" to get one. ` +
            "Raise its share, the steps or the batch.",
        );
      }
      return share;
    }),
  );
}

export function windowsOfLanguage(mixture: Mixture, language: number): number {
  return sum(mixture.map((phase) => phase[language]));
}

/** The language of a window, and how many windows of that language come before it. A phase is interleaved evenly. */
export function placeOfWindow(mixture: Mixture, window: number): { language: number; index: number } {
  let [phase, position] = [0, window];
  for (; position >= sum(mixture[phase]); phase++) position -= sum(mixture[phase]);
  // Each language takes evenly spaced places among those that the earlier ones left.
  let places = sum(mixture[phase]);
  for (const [language, count] of mixture[phase].entries()) {
    const takenBefore = (place: number): number => Number((BigInt(place) * BigInt(count)) / BigInt(places));
    const taken = takenBefore(position);
    if (takenBefore(position + 1) > taken) {
      return { language, index: windowsOfLanguage(mixture.slice(0, phase), language) + taken };
    }
    position -= taken;
    places -= count;
  }
  throw new RangeError(`The run has no window ${window}.`);
}
