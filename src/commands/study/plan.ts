// All that a study measures after its first step. It is cut into parts in one of two ways: so that each can run
// anywhere, or so that a report can follow each.

import type { StoredModel } from "../../model/model.js";
import { weightsDigest } from "../../model/model.js";
import type { Work, WorkRequest } from "../../store/measurer.js";
import { merged } from "../../store/measurer.js";
import type { Reporter } from "../../support/reporter.js";
import { ANALYSES } from "./analyses.js";
import type { HubAndNeurons, TargetStudy } from "./first-step.js";
import type { StudyCheckpoint } from "./input/models.js";
import type { OpenStudy } from "./input/open-study.js";
import { finalOf } from "./input/open-study.js";
import type { CheckpointRecords, ModelRecords, StudyRecords, Variant } from "./records.js";
import { isSweep } from "./swaps/kinds.js";
import { planVariants } from "./swaps/variants.js";

export interface CheckpointPlan {
  own: Work<CheckpointRecords>;
  swaps: Work<CheckpointRecords["variants"]>;
}

/** For one target language. Only the first one's has earlier checkpoints. */
export interface Plan {
  study: TargetStudy;
  base: Work<StudyRecords["base"]>;
  earlier: CheckpointPlan[];
  final: CheckpointPlan;
  once: Work<Partial<StudyRecords>>;
  controls: Work<Partial<StudyRecords>>;
}

export interface Part {
  name: string;
  requests: WorkRequest[];
}

/** Notices go to `reporter` as results are gathered. */
export function planStudy(open: OpenStudy, found: HubAndNeurons[], reporter: Reporter): Plan[] {
  return open.targets.map((target, index) => {
    const study = { ...open, target, ...found[index] };
    const { base, checkpoints } = study;
    const plan = (checkpoint: StudyCheckpoint): CheckpointPlan => planCheckpoint(study, checkpoint, reporter);
    const [scores, records] = [study.suite.plan(base), planModel(study, base, reporter)];
    return {
      study,
      base: {
        requests: [...scores.requests, ...records.requests],
        gather: async (measurer) => ({ ...(await records.gather(measurer)), ...(await scores.gather(measurer)) }),
      },
      earlier: index === 0 ? checkpoints.slice(0, -1).map(plan) : [],
      final: plan(finalOf(study)),
      once: joined(ANALYSES.map((analysis) => analysis.planFinal?.(study, reporter))),
      controls: joined(ANALYSES.map((analysis) => analysis.planControls?.(study, reporter))),
    };
  });
}

export function partNames({ base, checkpoints }: OpenStudy): string[] {
  return [...checkpoints.map(({ name }) => name), base.name];
}

/** One for each checkpoint, and one for the base and what is measured only once. */
export function partsOf(plans: Plan[]): Part[] {
  const works = [
    ...plans[0].earlier.map(({ own, swaps }) => [own, swaps]),
    plans.flatMap(({ final }) => [final.own, final.swaps]),
    plans.flatMap(({ base, once, controls }) => [base, once, controls]),
  ];
  return partNames(plans[0].study).map((name, index) => ({ name, requests: requestsOf(works[index]) }));
}

/** The first is enough for a report. The second has the final checkpoint's swaps, and each other one a checkpoint. */
export function partsInTurn(plans: Plan[]): Part[] {
  return [
    {
      name: "the base and the final checkpoint",
      requests: requestsOf(plans.flatMap(({ final, base, once }) => [final.own, base, once])),
    },
    { name: "the swaps", requests: requestsOf(plans.flatMap(({ final, controls }) => [final.swaps, controls])) },
    ...partsOf(plans).slice(0, -2),
  ];
}

function requestsOf(works: Work<unknown>[]): WorkRequest[] {
  return merged(works.flatMap(({ requests }) => requests));
}

function joined<Records>(works: (Work<Partial<Records>> | undefined)[]): Work<Partial<Records>> {
  return {
    requests: works.flatMap((work) => work?.requests ?? []),
    async gather(measurer) {
      const records: Partial<Records> = {};
      for (const work of works) Object.assign(records, await work?.gather(measurer));
      return records;
    },
  };
}

function planModel(study: TargetStudy, model: StoredModel, reporter: Reporter): Work<ModelRecords> {
  const { requests, gather } = joined(ANALYSES.map((analysis) => analysis.planModel?.(study, model, reporter)));
  return {
    requests,
    gather: async (measurer) => ({
      name: model.name,
      source: model.checkpoint.source,
      weightsDigest: await weightsDigest(model),
      tokenizerDigest: model.tokenizer.digest,
      addsBos: model.tokenizer.addsBos,
      ...(await gather(measurer)),
    }),
  };
}

function planCheckpoint(study: TargetStudy, { model, step }: StudyCheckpoint, reporter: Reporter): CheckpointPlan {
  const [records, scores] = [planModel(study, model, reporter), study.suite.plan(model)];
  const swaps = planVariants(study, model).map(({ model: hybrid, ...variant }) => ({
    variant,
    ...study.suite.plan(hybrid, { isQuick: isSweep(variant.kind) }),
  }));
  const itself: Variant = { kind: "cpt", take: "", layers: [], parameters: 0 };
  return {
    own: {
      requests: [...records.requests, ...scores.requests],
      gather: async (measurer) => ({
        ...((await records.gather(measurer)) as CheckpointRecords),
        step,
        variants: [{ ...itself, ...(await scores.gather(measurer)) }],
      }),
    },
    swaps: {
      requests: swaps.flatMap(({ requests }) => requests),
      async gather(measurer) {
        const variants = [];
        for (const { variant, gather } of swaps) variants.push({ ...variant, ...(await gather(measurer)) });
        return variants;
      },
    },
  };
}
