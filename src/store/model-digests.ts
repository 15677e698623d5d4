// The digests of a command's models, which are found one model after another while the arithmetic goes on.
import { awaitedLater } from "../backend/backend.js";
import type { Tensor } from "../checkpoint/tensor.js";
import { type Model, weightsDigest } from "../model/model.js";

export class ModelDigests {
  private readonly ofModels = new WeakMap<Model, Promise<string>>();
  /** Those found so far. */
  private readonly ofTensors = new WeakMap<Tensor, string>();
  private readonly numbers = new Map<object, number>();
  private last: Promise<unknown> = Promise.resolve();
  private waiting = 0;
  private isStopped = false;

  get isIdle(): boolean {
    return this.waiting === 0;
  }

  start(models: readonly Model[]): void {
    for (const model of models) this.of(model);
  }

  of(model: Model): Promise<string> {
    const known = this.ofModels.get(model);
    if (known) return known;
    const digestOf = async (tensor: Tensor): Promise<string> => {
      if (this.isStopped) throw new Error("The command has ended.");
      const digest = this.ofTensors.get(tensor) ?? (await tensor.digest());
      this.ofTensors.set(tensor, digest);
      return digest;
    };
    this.waiting++;
    const digest = this.last.then(() => weightsDigest(model, digestOf)).finally(() => this.waiting--);
    this.last = digest.catch(() => {});
    this.ofModels.set(model, awaitedLater(digest));
    return digest;
  }

  stop(): void {
    this.isStopped = true;
  }

  /** Equal for the very same object. */
  numbersOf(objects: readonly object[]): number[] {
    return objects.map((object) => this.numbers.get(object) ?? this.numbers.set(object, this.numbers.size).size - 1);
  }

  /** Tensors that are known to be equal become one object, so that variants share the work of what training left alone. */
  sharing(models: readonly Model[]): Model[] {
    const first = new Map<string | Tensor, Tensor>();
    const shared = (tensor: Tensor): Tensor => {
      const key = this.ofTensors.get(tensor) ?? tensor;
      return first.get(key) ?? (first.set(key, tensor) && tensor);
    };
    return models.map((model) => ({
      ...model,
      tensors: new Map([...model.tensors].map(([name, own]) => [name, shared(own)])),
    }));
  }
}
