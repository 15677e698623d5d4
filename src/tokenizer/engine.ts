// Encodes and decodes with Hugging Face's Rust library.
import { Tokenizer as RustTokenizer } from "tokenizers";
import { InputError, messageOf } from "../support/errors.js";
import { hazardIn } from "./hazards.js";
import { modelTokens, type Pipeline } from "./pipeline.js";

/** An encoding takes about a hundred bytes for each token, so long lists go in batches. */
const BATCH_SIZE = 512;

export class Engine {
  private readonly rust: RustTokenizer;
  /** With the ids that the library gave to added tokens: the next free ones, whatever the file says. */
  readonly pipeline: Pipeline;

  constructor(
    pipeline: Pipeline,
    private readonly path: string,
  ) {
    const hazard = hazardIn(pipeline);
    if (hazard) throw this.failure(hazard);
    const added = pipeline.added_tokens.filter((token) => token.content !== "");
    // Dropout would make the ids random.
    const model = { ...pipeline.model, dropout: undefined };
    try {
      const numbered = added.map((token) => ({ ...token, id: token.id ?? 0 }));
      this.rust = RustTokenizer.fromString(
        JSON.stringify({ ...pipeline, model, added_tokens: numbered, post_processor: null }),
      );
    } catch (error) {
      throw this.failure(error);
    }
    this.pipeline = { ...pipeline, added_tokens: added.map((token) => ({ ...token, id: this.idOf(token.content) })) };
  }

  async encode(texts: readonly string[]): Promise<number[][]> {
    const ids: number[][] = [];
    try {
      for (let start = 0; start < texts.length; start += BATCH_SIZE) {
        const encodings = await this.rust.encodeBatch(texts.slice(start, start + BATCH_SIZE), {
          addSpecialTokens: false,
        });
        for (const encoding of encodings) ids.push(encoding.getIds());
      }
    } catch (error) {
      throw this.failure(error);
    }
    return ids;
  }

  /** The stretches within which the model merges. */
  splitIntoWords(text: string): string[] {
    const normalized = this.rust.getNormalizer()?.normalizeString(text) ?? text;
    return (
      this.rust
        .getPreTokenizer()
        ?.preTokenizeString(normalized)
        .map(([word]) => word) ?? [normalized]
    );
  }

  decode(ids: readonly number[], skipSpecial: boolean): Promise<string> {
    return this.rust.decode(Array.from(ids), skipSpecial);
  }

  idOf(token: string): number | undefined {
    return this.rust.tokenToId(token) ?? undefined;
  }

  tokenOf(id: number): string | undefined {
    return this.rust.idToToken(id) ?? undefined;
  }

  vocabulary(): Map<string, number> {
    const vocabulary = new Map(modelTokens(this.pipeline));
    for (const { content, id } of this.pipeline.added_tokens) if (id !== undefined) vocabulary.set(content, id);
    return vocabulary;
  }

  private failure(error: unknown): InputError {
    const cause = messageOf(error).replace(/ at line \d+ column \d+/, "");
    return new InputError(`${this.path} is not a working tokenizer: ${cause}. Copy it again, or save it again.`);
  }
}
