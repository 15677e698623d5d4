// An item and its shots as one prompt, in plain text or as a conversation.
import { SPACES } from "../support/python-text.js";
import type { Chat, Message } from "../tokenizer/chat-template.js";
import type { Example, TaskSource } from "./task-source.js";

/** `after` follows it in plain text. */
type Turn = Message & { after: string };

function needsSpace(before: string, after: string): boolean {
  return before !== "" && after !== "" && !SPACES.includes(before.slice(-1)) && !SPACES.includes(after[0]);
}

function turnsOf(question: string, prefix: string, answer: string, between: string, after: string): Turn[] {
  const isParted = prefix ? needsSpace(question, prefix) : answer !== "";
  const asked = { role: "user", content: question, after: isParted ? between : "" };
  const content = prefix + (needsSpace(prefix, answer) ? " " : "") + answer;
  return content ? [asked, { role: "assistant", content, after: answer ? after : "" }] : [asked];
}

/** `context` takes the place of the item's text, where each choice is a context. */
export function promptOf(source: TaskSource, item: Example, shots: Example[], chat?: Chat, context?: string): string {
  const { targetDelimiter, delimiter } = source.shots;
  const turns = [
    ...(item.description ? [{ role: "system", content: item.description, after: "" }] : []),
    ...shots.flatMap(({ text, prefix = "", answers, ending }) =>
      turnsOf(text, prefix, ending ?? answers[0], targetDelimiter, delimiter),
    ),
    ...turnsOf(context ?? item.text, item.prefix ?? "", "", context === undefined ? source.targetDelimiter : "", ""),
  ];
  if (chat) return chat(turns.map(({ role, content }) => ({ role, content })));
  return turns.map(({ content, after }) => content + after).join("");
}

/** What stands between the prompt and a choice. A turn of a conversation starts without it. */
export function delimiterOf({ targetDelimiter }: TaskSource, { prefix }: Example, chat?: Chat): string {
  return !chat || (prefix && !SPACES.includes(prefix.slice(-1))) ? targetDelimiter : "";
}
