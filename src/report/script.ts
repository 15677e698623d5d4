// The page's only script. These functions run in the browser from their own source text, so they may use nothing
// from outside this file, and each must be listed in PAGE_SCRIPT. Users' text goes in as text nodes, never as HTML.
// None declares a named inner function, which some compilers would wrap in a helper that the page lacks.
import type { Figure } from "./sections.js";

/** `answer` is the index of a choice, or generated text. `score` is for a task without right and wrong. */
type Answer = [correct: 0 | 1, answer: number | string, gap: number | null, logLikelihoods: number[], score?: string];

interface BrowserItem {
  text: string;
  choices: string[];
  gold: number | null;
  /** Whether the checkpoint's answer is wrong, also where answers have scores. */
  isWrong: boolean;
  /** In the order of the task's variants. */
  answers: Answer[];
}

export interface BrowserTask {
  variants: { id: string; label: string }[];
  items: BrowserItem[];
  /** The gap that fills a bar, the same for all items. */
  fullGap: number;
}

interface BrowserState {
  task: BrowserTask;
  /** For each item, its text as the search sees it. */
  searchable: string[];
  matches: number[];
  page: number;
}

function find<Found extends Element = HTMLElement>(selector: string, within: ParentNode = document): Found {
  const found = within.querySelector<Found>(selector);
  if (!found) throw new Error(`The page has no ${selector}.`);
  return found;
}

function make(tag: string, className: string, ...children: (Node | string)[]): HTMLElement {
  const element = document.createElement(tag);
  if (className) element.className = className;
  element.append(...children);
  return element;
}

function dataIn<Data>(holder: ParentNode): Data {
  return JSON.parse(find("script[type='application/json']", holder).textContent ?? "");
}

function startSlider(figure: Element): void {
  const slider = find<HTMLInputElement>("input", figure);
  const frames = dataIn<NonNullable<Figure["frames"]>>(figure);
  slider.addEventListener("input", () => {
    const { label, fills, values } = frames[slider.valueAsNumber];
    find("output", figure).textContent = label;
    slider.setAttribute("aria-valuetext", label);
    for (const drawing of figure.querySelectorAll("svg")) {
      drawing.querySelectorAll("rect").forEach((cell, index) => {
        cell.setAttribute("fill", fills[index]);
        const title = find("title", cell);
        title.textContent = (title.textContent ?? "").replace(/[^:]*$/, ` ${values[index]}`);
      });
    }
  });
}

function folded(text: string): string {
  return text.normalize("NFD").replace(/\p{M}/gu, "").toLowerCase();
}

function signed(value: number): string {
  return value.toFixed(2).replace("-", "−");
}

function answerCells(
  [correct, answer, gap, logLikelihoods, score]: Answer,
  item: BrowserItem,
  fullGap: number,
): HTMLElement[] {
  const given = typeof answer === "number" ? item.choices[answer] : answer;
  const mark = score ? make("b", "", `${score} `) : make("span", correct ? "good" : "bad", correct ? "✓ " : "✕ ");
  const said = make("td", "long", mark, make("bdi", "", given));
  if (gap === null) return [said];
  const bar = make("span", "bar");
  bar.style.width = `${gap > 0 ? 100 * Math.min(1, gap / fullGap) : 0}%`;
  const values = logLikelihoods.map((value, at) =>
    make("td", at === answer ? "number chosen" : "number", signed(value)),
  );
  return [said, make("td", "number", signed(gap)), make("td", "track", bar), ...values];
}

function itemCard({ variants, items, fullGap }: BrowserTask, index: number): HTMLElement {
  const item = items[index];
  const scored = item.answers.some(([, , gap]) => gap !== null);
  const ofScores = scored ? ["Gap", "", ...item.choices.map((_, choice) => `log p(${choice + 1})`)] : [];
  const columns = ["Model", "Answer", ...ofScores];
  const head = make("tr", "", ...columns.map((label, column) => make("th", column < 2 ? "text" : "number", label)));
  const choices = item.choices.map((choice, position) => {
    const right = item.gold === null || position === item.gold;
    return make(
      "li",
      right ? "gold" : "",
      scored ? `${position + 1}. ` : "",
      make("bdi", "", choice),
      right ? " ✓" : "",
    );
  });
  const rows = item.answers.map((answer, variant) => {
    const cells = [make("td", "text", variants[variant].label), ...answerCells(answer, item, fullGap)];
    for (const [column, cell] of cells.entries()) cell.dataset.column = columns[column];
    return make("tr", "", ...cells);
  });
  const prompt = make("p", "prompt", item.text);
  prompt.dir = "auto";
  return make(
    "article",
    "item",
    make("h4", "", `Item ${index + 1}`),
    prompt,
    make("ul", "choices", ...choices),
    make("div", "rows", make("table", "", make("thead", "", head), make("tbody", "", ...rows))),
  );
}

function showPage(state: BrowserState, page: number): void {
  const pageSize = 5;
  const { task, matches } = state;
  state.page = page;
  const shown = matches.slice(page * pageSize, (page + 1) * pageSize);
  const [first, last] = [page * pageSize + 1, page * pageSize + shown.length];
  find("#item-count").textContent = shown.length > 0 ? `${first} to ${last} of ${matches.length}` : "No item matches.";
  find<HTMLButtonElement>("#item-previous").disabled = page === 0;
  find<HTMLButtonElement>("#item-next").disabled = last >= matches.length;
  find("#item-list").replaceChildren(...shown.map((index) => itemCard(task, index)));
  fitTables(find("#item-list"));
}

/** `filter` is `all`, `disagree`, `wrong` or `broke`; or a variant's position, alone or after `broke-`. */
function passes({ answers, isWrong }: BrowserItem, filter: string, { variants }: BrowserTask): boolean {
  const own = answers[variants.findIndex(({ id }) => id === "cpt")];
  if (filter === "all") return true;
  if (filter === "disagree") return answers.some(([, answer]) => answer !== own[1]);
  if (filter === "wrong") return isWrong;
  // Swaps are held against the checkpoint under their own shots.
  const paired = answers[variants.findIndex(({ id }) => id === "cpt-shared")] ?? own;
  if (!filter.startsWith("broke"))
    return answers[Number(filter)][1] !== (variants[Number(filter)].id === "base" ? own : paired)[1];
  const suspects = answers.filter((_, place) =>
    filter === "broke" ? !["base", "cpt"].includes(variants[place].id) : filter === `broke-${place}`,
  );
  return !!paired[0] && suspects.some(([correct]) => !correct);
}

function applyFilters(state: BrowserState, page = 0): void {
  const filter = find<HTMLSelectElement>("#item-filter").value;
  const query = folded(find<HTMLInputElement>("#item-search").value.trim());
  state.matches = state.task.items.flatMap((item, index) =>
    passes(item, filter, state.task) && state.searchable[index].includes(query) ? [index] : [],
  );
  showPage(state, page);
}

function chooseTask(state: BrowserState, task: BrowserTask, kept: string, page = 0): void {
  state.task = task;
  state.searchable = task.items.map(({ text, choices, answers }) => {
    const generated = answers.map(([, answer]) => (typeof answer === "string" ? answer : ""));
    return folded([text, ...choices, ...generated].join("\n"));
  });
  const others = task.variants
    .map((variant, place) => ({ ...variant, place }))
    .filter(({ id }) => id !== "cpt" && id !== "cpt-shared");
  const swaps = others.filter(({ id }) => id !== "base");
  const filter = find<HTMLSelectElement>("#item-filter");
  filter.replaceChildren(
    new Option("All items", "all"),
    new Option("Any two models disagree", "disagree"),
    new Option("The checkpoint is wrong", "wrong"),
    ...(swaps.length > 0 ? [new Option("Any swap broke it", "broke")] : []),
    ...swaps.map(({ label, place }) => new Option(`${label} broke it`, `broke-${place}`)),
    ...others.map(({ label, place }) => new Option(`${label} differs from the checkpoint`, `${place}`)),
  );
  filter.value = kept;
  if (filter.selectedIndex < 0) filter.value = "all";
  applyFilters(state, page);
}

function startBrowser(browser: Element): void {
  const tasks = dataIn<BrowserTask[]>(browser);
  const state: BrowserState = { task: tasks[0], searchable: [], matches: [], page: 0 };
  const [taskChoice, filter] = ["#item-task", "#item-filter"].map((id) => find<HTMLSelectElement>(id));
  const search = find<HTMLInputElement>("#item-search");
  taskChoice.addEventListener("change", () => chooseTask(state, tasks[taskChoice.selectedIndex], filter.value));
  filter.addEventListener("change", () => applyFilters(state));
  search.addEventListener("input", () => applyFilters(state));
  find("#item-previous").addEventListener("click", () => showPage(state, state.page - 1));
  find("#item-next").addEventListener("click", () => showPage(state, state.page + 1));

  // A browser refills some controls after Back, and fires no event. So that is turned off, and the history holds them.
  for (const type of ["change", "input", "click", "hashchange"]) {
    addEventListener(type, () =>
      history.replaceState([taskChoice.selectedIndex, filter.value, search.value, state.page], ""),
    );
  }
  const [task, kept, query, page] = history.state ?? [0, "all", "", 0];
  taskChoice.selectedIndex = task < tasks.length ? task : 0;
  search.value = query;
  chooseTask(state, tasks[taskChoice.selectedIndex], kept, page);
}

function startCopying(button: HTMLElement): void {
  const code = find("code", button.parentNode ?? document);
  button.hidden = false;
  button.addEventListener("click", async () => {
    try {
      await navigator.clipboard.writeText(code.textContent ?? "");
      button.textContent = "Copied";
    } catch {
      // Pages from plain HTTP have no clipboard, and a browser may refuse it. The reader then copies the selection.
      getSelection()?.selectAllChildren(code);
      button.textContent = "Selected";
    }
    setTimeout(() => button.replaceChildren("Copy"), 1500);
  });
}

/** A table that is too wide puts its intervals under their values, and if that is not enough, stacks its rows. */
function fitTables(within: ParentNode): void {
  const tables = [...within.querySelectorAll(".rows")];
  for (const table of tables) table.className = "rows";
  for (const layout of ["tight", "stacked"]) {
    for (const table of tables.filter((own) => own.scrollWidth > own.clientWidth)) table.classList.add(layout);
  }
}

function startPage(): void {
  for (const figure of document.querySelectorAll("figure")) if (figure.querySelector("input")) startSlider(figure);
  for (const button of document.querySelectorAll<HTMLElement>("button.copy")) startCopying(button);
  fitTables(document);
  // A phone's height changes while it scrolls.
  let width = innerWidth;
  addEventListener("resize", () => {
    if (innerWidth !== width) fitTables(document);
    width = innerWidth;
  });
  for (const details of document.querySelectorAll("details"))
    details.addEventListener("toggle", () => fitTables(details));
  const browser = document.querySelector("#browser");
  if (browser) startBrowser(browser);
}

export const PAGE_SCRIPT: string = [
  '"use strict"; {',
  ...[find, make, dataIn, startSlider, folded, signed, answerCells, itemCard, showPage, passes, applyFilters],
  ...[chooseTask, startBrowser, startCopying, fitTables, startPage],
  `${startPage.name}(); }`,
].join("\n");
