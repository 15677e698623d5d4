// The one text on which all arms' gain and forgetting are measured, and the checks that no arm trains on it.
//
// Every run keeps the recipe's held-out files out of all its corpora. But a language without such a file is scored on
// a slice of its corpus, which only the runs that draw that very slice keep out.
import { isDeepStrictEqual } from "node:util";
import { ENGLISH } from "../../scoring/suite.js";
import { InputError } from "../../support/errors.js";
import { listText } from "../../support/lists.js";
import type { Reporter } from "../../support/reporter.js";
import { sourcesByLanguage } from "../../train/languages.js";
import type { RunPlan } from "../../train/plan.js";
import type { TrainedArm } from "./arms.js";

export interface CommonText {
  /** What is scored, by language. */
  documents: Map<string, string[]>;
  /** The digests of the rows that those come from. */
  withheld: Set<string>;
  /** The languages in which gain is measured. The others show forgetting. */
  targets: string[];
}

/** An arm's runs differ only in their seeds, which have no part in the held-out text. */
function planOf(arm: TrainedArm): RunPlan {
  return arm.runs[0].plan;
}

function trainsOn(arm: TrainedArm, language: string): boolean {
  return planOf(arm).languages.some(({ name }) => name === language);
}

/** Each language that any arm holds out. */
export async function commonText(
  arms: TrainedArm[],
  target: string[] | undefined,
  reporter: Reporter,
): Promise<CommonText> {
  checkLanguageNames(arms);
  const documents = new Map<string, string[]>();
  for (const owner of arms) {
    for (const [language, text] of planOf(owner).heldOut) {
      if (documents.has(language)) continue;
      documents.set(language, text);
      const other = arms.find(
        (arm) => trainsOn(arm, language) && !isDeepStrictEqual(planOf(arm).heldOut.get(language), text),
      );
      if (!other) continue;
      throw new InputError(
        `The arms ${owner.name} and ${other.name} have different corpora for "${language}", so one could train on the ` +
          `slice that the other holds out. Give the recipe a file to score on: heldOut: { ${language}: FILE }.`,
      );
    }
  }
  const targets = targetsAmong([...documents.keys()], arms, target);
  const forgotten = [...documents.keys()].filter((language) => !targets.includes(language));
  if (forgotten.length === 0) {
    reporter.notice("No forgetting is measured. Give the recipe heldOut text in a language that the base knows.");
  }
  const fromFiles = await sourcesByLanguage(arms[0].recipe.heldOut);
  for (const language of documents.keys()) {
    const favoured = arms.filter((arm) => trainsOn(arm, language)).map(({ name }) => name);
    if (fromFiles.has(language) || favoured.length === arms.length) continue;
    reporter.notice(
      `"${language}" is scored on a slice of the corpus that only ${listText(favoured)} trained on, which favours ` +
        `that kind of text. For other text, give the recipe heldOut: { ${language}: FILE }.`,
    );
  }
  const corpora = arms.flatMap((arm) => planOf(arm).languages.flatMap((language) => language.corpora));
  return { documents, withheld: new Set(corpora.flatMap(({ excluded }) => [...excluded])), targets };
}

/** A slice is kept out only under its own language's name. */
function checkLanguageNames(arms: TrainedArm[]): void {
  const uses = arms.flatMap((arm) =>
    planOf(arm).languages.flatMap(({ name: language, corpora }) =>
      corpora.map((corpus) => ({ arm, language, corpus })),
    ),
  );
  const firstUses = new Map(uses.toReversed().map((use) => [use.corpus.digest, use]));
  for (const { arm, language, corpus } of uses) {
    const first = firstUses.get(corpus.digest);
    if (!first || first.language === language || trainsOn(first.arm, language)) continue;
    throw new InputError(
      `The text of ${corpus.source} is "${first.language}" in the arm ${first.arm.name}, but "${language}" in ` +
        `${arm.name}. Give it one language, as LANG=FILE.`,
    );
  }
}

function targetsAmong(languages: string[], arms: TrainedArm[], given: string[] | undefined): string[] {
  const unknown = given?.find((language) => !languages.includes(language));
  if (unknown !== undefined) {
    throw new InputError(
      `--target names "${unknown}", but there is held-out text ${languages.length > 0 ? `only for ${listText(languages)}` : "for no language"}. ` +
        `Name one that has some, or give the recipe heldOut: { ${unknown}: FILE }.`,
    );
  }
  if (given) return given;
  const ofAll = languages.filter((language) => arms.every((arm) => trainsOn(arm, language)));
  const trained =
    ofAll.length > 0 ? ofAll : languages.filter((language) => arms.some((arm) => trainsOn(arm, language)));
  const others = trained.filter((language) => !ENGLISH.test(language));
  return others.length > 0 ? others : trained;
}
