// What follows the first screen: the paper's claims, then the other findings and the cautions.

import { languageName } from "../../../data/languages.js";
import { quantity, SIGNIFICANT } from "../../../report/numbers.js";
import type { Section } from "../../../report/sections.js";
import { bulletList, html, paragraph, subheading, tableOf } from "../../../report/sections.js";
import { poolingCaveat } from "../../../store/stored-hub.js";
import type { StudyResults } from "../results.js";
import { byTarget, finalCheckpoint, isTrained } from "../results.js";
import type { Judgement } from "../verdicts.js";

type TargetVerdict = Judgement & { title: string; target: string };

/** Of every target, by the swaps and by attribution. */
export function verdictsOf(results: StudyResults): TargetVerdict[] {
  return byTarget(results).flatMap(({ verdicts, attribution, targetLanguage }) =>
    [...verdicts, ...(attribution?.verdicts ?? [])].map((verdict) => ({
      ...verdict,
      target: languageName(targetLanguage),
    })),
  );
}

function sentencesOf(text: string): string[] {
  return text.split(/(?<=\.) (?=\p{Lu}|--)/u);
}

export function claimsSection(results: StudyResults): Section {
  const section = { id: "claims", title: "The paper’s claims" };
  if (!isTrained(results))
    return {
      ...section,
      content: [paragraph("There are no verdicts: they need a final checkpoint that differs from the base model.")],
    };
  if (results.pending && finalCheckpoint(results).swaps.length === 0)
    return { ...section, content: [paragraph("The verdicts wait for the swaps.")] };
  const firstSaid = new Map<string, string>();
  const rows = verdictsOf(results).map((own) => {
    const keys = sentencesOf(own.explanation).map((sentence) => [`${own.target} ${sentence}`, sentence]);
    const earlier = keys.map(([key]) => firstSaid.get(key)).find(Boolean);
    const fresh = keys.filter(([key]) => !firstSaid.has(key));
    for (const [key] of fresh) firstSaid.set(key, own.title);
    return {
      ...own,
      reason: [...fresh.map(([, sentence]) => sentence), ...(earlier ? [`See “${earlier}”.`] : [])].join(" "),
    };
  });
  const language = { Language: ({ target }: TargetVerdict) => (results.otherTargets ? target : null) };
  const verdicts = {
    name: "verdicts",
    title: "Verdicts for this run",
    caption: "A reason that several claims share is given once.",
  };
  const effects = {
    name: "effects",
    title: "The effect behind each verdict",
    caption: "With 95% intervals. Accuracies are fractions here: 0.01 is one point.",
    folded: true,
  };
  const content = [
    ...tableOf(verdicts, rows, {
      Claim: ({ title }) => title,
      ...language,
      Verdict: ({ verdict }) => verdict,
      Reason: ({ reason }) => reason,
    }),
    ...tableOf(
      effects,
      rows.filter(({ effect }) => effect),
      {
        Claim: ({ title }) => title,
        ...language,
        Measure: ({ effect }) => effect?.label ?? null,
        Effect: ({ effect }) => quantity(effect, SIGNIFICANT),
      },
    ),
  ];
  return { ...section, content };
}

/** Those that no verdict has as its reason. */
export function findingsOf(results: StudyResults): string[] {
  const said = new Set(verdictsOf(results).map(({ explanation }) => explanation));
  // A further target's own findings repeat the first one's, but for its hub.
  const others = byTarget(results)
    .slice(1)
    .flatMap((own) => {
      const caveat = poolingCaveat(own);
      return caveat ? `${languageName(own.targetLanguage)}: ${caveat}` : [];
    });
  // Results that have `hubs` say this in a finding.
  const unchecked = (!results.hubs && poolingCaveat(results)) || [];
  return [unchecked, results.findings, others].flat().filter((finding) => !said.has(finding));
}

export function findingsSection(results: StudyResults): Section {
  const { notices, skipped, checkpoints } = results;
  const cautions = [
    ...skipped.map(({ name, reason }) => html`<b>Skipped ${name}.</b> ${reason}`),
    ...checkpoints.flatMap(({ step, flags }) =>
      flags.map(({ kind, text }) => html`<b>Step ${step}, ${kind.replace("-", " ")}.</b> ${text}`),
    ),
    ...notices,
  ];
  const content = [bulletList("findings", findingsOf(results))];
  if (cautions.length > 0) content.push(subheading("Notices and flags"), bulletList("caution", cautions));
  return { id: "findings", title: "Findings", content };
}
