// Cells of the paper's tables, as they read after a trip through a spreadsheet.
import { type Row, shown } from "../../data/columns.js";
import { InputError } from "../../support/errors.js";

const NO_VALUE = /^(|-|–|—|na|n\/a|#n\/a|nan|null|none)$/i;
const DECIMAL = /^[+-]?(\d+[.,]?\d*|[.,]\d+)(e[+-]?\d+)?$/i;
const GROUPED_WHOLE = /^[1-9]\d{0,2}([, '’_]\d{3})+$/;
const MAX_CELL_LENGTH = 1000;

/** As a cell reads. A name from elsewhere needs this too, to be found in the tables. */
export function tidied(text: string): string {
  return text
    .replace(/[\u00A0\u202F]/g, " ")
    .replace(/[\u200B\uFEFF]/g, "")
    .normalize("NFC")
    .trim();
}

export class Cells {
  constructor(
    private readonly row: Row,
    /** Names the file and the row. */
    readonly place: string,
  ) {}

  /** Without the apostrophe that keeps a spreadsheet from running the text as a formula. */
  private raw(column: string): string {
    const text = String(this.row[column] ?? "");
    if (text.length > MAX_CELL_LENGTH) throw this.refusal(column, `at most ${MAX_CELL_LENGTH} characters long`);
    return tidied(text.replace(/^\s*'(?=[=+\-@\t\r])/, ""));
  }

  private refusal(column: string, wanted: string): InputError {
    return new InputError(
      `${this.place}: ${column} must be ${wanted}, but it is ${shown(this.row[column])}. Mend or remove the row.`,
    );
  }

  name(column: string): string {
    const text = this.raw(column);
    if (text === "") throw this.refusal(column, "a name");
    return text;
  }

  /** One of our own words, in any case. */
  word(column: string, allowed?: readonly string[]): string {
    const word = this.name(column).normalize("NFKC").toLowerCase();
    if (allowed && !allowed.includes(word)) throw this.refusal(column, `one of ${allowed.join(", ")}`);
    return word;
  }

  whole(column: string): number {
    const text = this.raw(column);
    // `1.000` is one in some countries and a thousand in others.
    if (/^[1-9]\d{0,2}\.\d{3}$/.test(text)) throw this.refusal(column, "written without a point, which is ambiguous");
    const value = GROUPED_WHOLE.test(text) ? Number(text.replace(/\D/g, "")) : decimalOf(text);
    if (!Number.isSafeInteger(value) || value < 0) throw this.refusal(column, "a whole number");
    return value;
  }

  /** Null for an empty cell. None of these figures reaches a thousand, so a comma is a decimal mark. */
  figure(column: string, least: number, most: number): number | null {
    const text = this.raw(column);
    if (NO_VALUE.test(text)) return null;
    const value = text.endsWith("%") ? decimalOf(text.slice(0, -1).trim()) / 100 : decimalOf(text);
    if (!(value >= least && value <= most)) throw this.refusal(column, `a number from ${least} to ${most}`);
    return value;
  }
}

function decimalOf(text: string): number {
  const plain = text.normalize("NFKC").replaceAll("−", "-");
  return DECIMAL.test(plain) ? Number(plain.replace(",", ".")) : Number.NaN;
}
