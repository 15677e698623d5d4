// How well a model knows a language: bits per byte on passages of its text.
import { languageName } from "../../data/languages.js";
import { lossMeasurement } from "../../measure/loss.js";
import type { LossRecord } from "../../measure/records.js";
import { ratioSample, type Sample } from "../../stats/intervals.js";
import { sum } from "../../support/lists.js";
import type { OutcomeKind } from "../kind.js";

const PREFIX = "loss:";

export const loss: OutcomeKind<LossRecord> = {
  kinds: ["loss"],
  checkIds: (languages) => languages.map(lossId),
  measurements: ({ passages, base, allowsUnknown, settings: { window, separateLines } }) =>
    [...passages]
      .filter(([, own]) => own.length > 0)
      .map(([language, own]) => [
        language,
        lossMeasurement(own, { window, separateLines, base, allowsUnknown, label: `loss (${language})` }),
      ]),
  scorer(language, base, { part = Array.from }) {
    const bytes = part(base[language].bytes);
    if (sum(bytes) === 0) return null;
    const names = { id: lossId(language), kind: "loss", label: lossLabel(language) };
    return {
      outcome: { ...names, n: bytes.length, chance: null, majority: null },
      measure: (record) => ({ sample: lossSample({ nats: part(record.nats), bytes: part(record.bytes) }) }),
    };
  },
  traits: ({ id, label }) => ({
    name: label.replace(/^Loss \((.*)\)$/s, "$1 loss"),
    unit: "bits per byte",
    direction: -1,
    item: "document",
    language: id.slice(PREFIX.length),
    limits: {
      ...{ isRelative: true, worse: 0.03, broken: 0.2 },
      advice:
        "It knows this language less well than the base: name it in repair --restore, or train with it in the mix.",
    },
  }),
};

export function lossId(language: string): string {
  return PREFIX + language;
}

export function lossLabel(language: string): string {
  return `Loss (${languageName(language)})`;
}

export function lossSample({ nats, bytes }: Pick<LossRecord, "nats" | "bytes">): Sample {
  return ratioSample(
    nats.map((value) => value / Math.LN2),
    bytes,
  );
}
