// The models among which a repair chooses. Each is named by a selector, and is exactly what `swap --take` makes of that,
// with the same `--add`. So with a chat model, the blends run from its sum with the checkpoint's change back to itself.
import type { Tensor } from "../../checkpoint/tensor.js";
import { isChatModel } from "../../measure/decoding.js";
import { hybridOf, openPair, Path, withEndRow } from "../../model/hybrid.js";
import type { Slot } from "../../model/layout.js";
import { type Model, openModel, type StoredModel } from "../../model/model.js";
import { END_TOKEN, selectorOfShares, selectShares } from "../../model/selector.js";
import { type AddChange, changeOfThirdModel } from "../../model/third-model.js";
import { InputError } from "../../support/errors.js";
import type { Reporter } from "../../support/reporter.js";
import type { CheckedSettings } from "./settings.js";

/** `base` and `model` are the two ends, which every blend is held against. */
export interface Blends {
  base: Model;
  model: Model;
  sources: { base: StoredModel; model: StoredModel; add?: StoredModel };
  add: AddChange;
}

/** `scratch` is an empty folder for a sum's tokenizer, which must stay as long as the blends are used. */
export async function openBlends(settings: CheckedSettings, scratch: string, reporter: Reporter): Promise<Blends> {
  const { base, model } = await openPair(settings, reporter);
  if (settings.add === undefined) return { base, model, sources: { base, model }, add: (blend) => blend };
  const chat = await openModel(settings.add, { base, reporter });
  if (!(await isChatModel(chat))) {
    throw new InputError(
      `${chat.name} is no chat model: it has no chat template, or does not stop where a turn ends. Give --add a model ` +
        `that was tuned to chat from ${base.name}, or add any other change with "cptscope swap --add".`,
    );
  }
  const add = await changeOfThirdModel(model, base, chat, scratch, reporter);
  const whole = { ...add(model), name: `${model.name} + ${chat.name}` };
  return { base: chat, model: whole, sources: { base, model, add: chat }, add };
}

export function blendOf({ sources, model, add }: Blends, take: string): Model {
  if (take === "") return model;
  const hybrid = hybridOf(sources.base, sources.model, selectShares(sources.model.architecture, take));
  return { ...add(hybrid), name: "the blend" };
}

/** How far back to the base each tensor goes, in the order of `slots`, and the end token's row where it goes on its own. */
export interface Shares {
  tensors: readonly number[];
  endRow?: number;
}

/** Blends by their shares, which is how the fit sees them. */
export class BlendSpace {
  /** Those of the tensors that training changed. */
  readonly slots: Slot[];
  /** From the one end to the other. */
  readonly change: ReadonlyMap<string, Tensor>;
  private readonly path: Path;

  constructor(
    readonly blends: Blends,
    moved: ReadonlySet<string>,
  ) {
    this.path = new Path(blends.sources.base, blends.sources.model, moved);
    this.slots = this.path.slots.filter(({ name }) => this.path.change.has(name));
    this.change = new Path(blends.base, blends.model, new Set(this.path.change.keys())).change;
  }

  /** Rounded. Blends are scored by their selectors, so that a selector gives exactly the model that was scored. */
  takeOf({ tensors, endRow }: Shares): string {
    const taken = this.slots.map((slot, index) => ({ ...slot, share: rounded(tensors[index]) }));
    const take = selectorOfShares(this.path.model.architecture, taken);
    return [take, endRow === undefined ? "" : `${END_TOKEN}:${rounded(endRow)}`].filter(Boolean).join("+");
  }

  /** Rounded, as it would be written. */
  written(shares: Shares): Model {
    return blendOf(this.blends, this.takeOf(shares));
  }

  /** Unrounded, in its shares and in its weights. */
  at({ tensors, endRow }: Shares): Model {
    const { sources, add } = this.blends;
    const shares = new Map(this.slots.map(({ name }, index) => [name, tensors[index]]));
    const blend = this.path.at((name) => shares.get(name) ?? 0);
    return add(withEndRow(blend, sources.base, sources.model, endRow));
  }
}

export function rounded(share: number): number {
  return Number(share.toFixed(2));
}
