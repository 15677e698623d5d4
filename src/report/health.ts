// A health check in words and in a table, for every command that shows one.

import type { Check, Health, ModelHealth } from "../scoring/health.js";
import type { Outcome } from "../scoring/kind.js";
import { traitsOf } from "../scoring/outcomes.js";
import { listText } from "../support/lists.js";
import { COUNT, type Quantity, quantity, unitsOf } from "./numbers.js";
import { type Columns, type Table, tableOf } from "./sections.js";

interface Row {
  label: string;
  /** The check of the files has none. */
  outcome?: Outcome;
  check: Check;
}

function rowsOf({ outcomes }: Health, { checks }: ModelHealth): Row[] {
  const rows = outcomes.flatMap((outcome) =>
    checks[outcome.id] ? { label: outcome.label, outcome, check: checks[outcome.id] } : [],
  );
  return [{ label: "Files", check: checks.files }, ...rows];
}

export function namesWith(health: Health, model: ModelHealth, status: Check["status"]): string[] {
  return rowsOf(health, model).flatMap(({ label, check }) =>
    check.status === status ? label[0].toLowerCase() + label.slice(1) : [],
  );
}

/** One sentence. It names the best only where there are several. */
export function healthSummary(health: Health): string {
  const { models, best } = health;
  const last = models[models.length - 1];
  const [broken, worse] = [namesWith(health, last, "broken"), namesWith(health, last, "worse")];
  const state = !last.ok
    ? `is broken (${broken.join(", ")})`
    : `is not broken${worse.length > 0 ? `, but is worse than the base in ${listText(worse)}` : ""}`;
  if (models.length === 1) return `${last.name} ${state}.`;
  const choice =
    best === null
      ? `so are the others, so none is the best`
      : best === last.name
        ? `it is the best of the ${models.length}`
        : `the best of the ${models.length} is ${best}`;
  return `${last.name} ${state}; ${choice}.`;
}

const unitOf = ({ outcome }: Row) => (outcome ? unitsOf(outcome).score : COUNT);
const unitName = ({ outcome }: Row): string => (outcome ? (traitsOf(outcome).unit ?? "%") : "faults");

/** The value of a model's check in the row of another's, after any status but `fine`. */
function valueCell(row: Row, model: ModelHealth): Quantity | null {
  const check = model.checks[row.outcome?.id ?? "files"];
  const cell = quantity(check?.value, unitOf(row));
  return cell && { ...cell, text: (check.status === "fine" ? "" : `${check.status} `) + cell.text };
}

/** A row for each check, and a column for the base and for each model, under these `headings`. */
export function healthSideBySide(health: Health, [base, ...headings]: string[]): Table[] {
  const about = { name: "health", title: "Health", caption: "A value with no word before it is fine." };
  const columns = health.models.map((model, index) => [headings[index], (row: Row) => valueCell(row, model)]);
  return tableOf<Row>(about, rowsOf(health, health.models[0]), {
    Check: ({ label, check }) => (check.isJudged ? label : `${label}, not judged`),
    [base]: (row) => quantity(row.check.base, unitOf(row)),
    ...Object.fromEntries(columns),
    Unit: unitName,
  });
}

/** For one model a row is a check. For several it is a model, with each check's value and any status but `fine`. */
export function healthTable(health: Health): Table[] {
  const { models } = health;
  const about = { name: "health", title: "Health" };
  if (models.length === 1) {
    const asked = health.outcomes.some(({ kind }) => kind === "chat");
    const caption = `Intervals are 95%, and paired with the base item by item.${asked ? " Any --chat model is the base of the chat checks." : ""}`;
    return tableOf({ ...about, caption }, rowsOf(health, models[0]), {
      Check: ({ label }) => label,
      Status: ({ check }) => (check.isJudged ? check.status : "not judged"),
      Base: (row) => quantity(row.check.base, unitOf(row)),
      Model: (row) => quantity(row.outcome ? row.check : row.check.value, unitOf(row)),
      Unit: unitName,
    });
  }
  // A model that cannot be run has the check of its files alone.
  const checks = models.map((model) => rowsOf(health, model)).reduce((a, b) => (b.length > a.length ? b : a));
  const columns: Columns<ModelHealth | null> = { Model: (model) => model?.name ?? "base" };
  for (const row of checks) {
    columns[row.label] = (model) => {
      const cell = model ? valueCell(row, model) : quantity(row.check.base, unitOf(row));
      return cell && { ...cell, text: cell.text + (unitName(row) === "%" ? "%" : "") };
    };
  }
  columns.Status = (model) => model && (model.ok ? (model.name === health.best ? "best" : "not broken") : "broken");
  const units = checks.flatMap((row) => (unitName(row) === "%" ? [] : `${row.label}: ${unitName(row)}.`));
  const unjudged = checks.flatMap(({ label, check }) => (check.isJudged ? [] : label));
  const note = unjudged.length > 0 ? [`Not judged, since the base itself fails: ${unjudged.join(", ")}.`] : [];
  return tableOf({ ...about, caption: [...units, ...note].join(" ") }, [null, ...models], columns);
}

/** Of the last model unless another is given: each check that is not fine, with its cause and remedy, the broken first. */
export function healthFaults(health: Health, model = health.models[health.models.length - 1]): string[] {
  const checks = rowsOf(health, model).map(({ check }) => check);
  return ["broken", "worse"].flatMap((status) => checks.flatMap((own) => (own.status === status ? own.text : [])));
}
