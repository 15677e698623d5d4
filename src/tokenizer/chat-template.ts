import { MEBI } from "../data/text-file.js";
import { InputError, messageOf } from "../support/errors.js";
import { isRecord } from "../support/files.js";
import { pythonStrip } from "../support/python-text.js";
import type { Reporter } from "../support/reporter.js";
import {
  DEFAULT_TEMPLATE,
  jsonIn,
  readTokenizerFiles,
  SETTINGS_FILE,
  type TokenizerFiles,
  templatesIn,
} from "./folder.js";

/** Marks where an unfinished answer ends. Its last space shows whether the template trims what it is given. */
const ANSWER_END = "\u{10FFFD}end ";

export interface Message {
  role: string;
  content: string;
}

export interface Chat {
  /** The prompt for the assistant's next turn, or for the rest of its last one if that ends the conversation. */
  (messages: Message[]): string;
  /** The tag that closes an answer, such as `<|im_end|>`. */
  turnEnd?: string;
}

/** That of the first of these tokenizers' folders that has one. */
export async function openChat(directories: string[], reporter: Reporter): Promise<Chat> {
  for (const directory of directories) {
    const files = await readTokenizerFiles(directory);
    const source = templatesIn(files).get(DEFAULT_TEMPLATE)?.toString().replaceAll("\r\n", "\n");
    if (source === undefined) continue;
    if (source.length > MEBI)
      throw new InputError(`The chat template in ${directory} has over ${MEBI} characters, the limit.`);
    if (directory !== directories[0])
      reporter.notice(`${directories[0]} has no chat template, so that of ${directory} is used.`);
    return chatOf(source, files, directory, reporter);
  }
  throw new InputError(
    `There is no chat template in ${[...new Set(directories)].join(" or ")}. Leave out --chat-template, or save one there as ${DEFAULT_TEMPLATE}.`,
  );
}

async function chatOf(source: string, files: TokenizerFiles, directory: string, reporter: Reporter): Promise<Chat> {
  const { Template } = await import("@huggingface/jinja");
  const settings = { ...jsonIn(files, "special_tokens_map.json"), ...jsonIn(files, SETTINGS_FILE) };
  const tokens = Object.entries(settings)
    .map(([key, value]) => [key, isRecord(value) ? value.content : value] as const)
    .filter(([key, text]) => key.endsWith("_token") && typeof text === "string");
  let template: InstanceType<typeof Template> | undefined;
  const render = (messages: Message[]): string => {
    template ??= new Template(source);
    const last = messages[messages.length - 1];
    const isBegun = last.role === "assistant";
    const text = template.render({
      ...Object.fromEntries(tokens),
      messages: isBegun ? messages.with(-1, { ...last, content: last.content + ANSWER_END }) : messages,
      add_generation_prompt: !isBegun,
      tools: null,
      documents: null,
      enable_thinking: false,
    });
    // Some templates open a reasoning block whatever they are told, and an answer would be scored as a thought.
    if (!isBegun) return text.replace(/<think>\s*$/, "<think>\n\n</think>\n\n");
    const end = text.lastIndexOf(ANSWER_END.trim());
    if (end < 0) throw new Error("it drops the start of the answer");
    return text.startsWith(ANSWER_END, end) ? text.slice(0, end) : pythonStrip(text.slice(0, end), undefined, "end");
  };
  const attempt = (messages: Message[]): string | Error => {
    try {
      return render(messages);
    } catch (error) {
      return new InputError(
        `The chat template in ${directory} failed (${messageOf(error)}). Mend it, or leave out --chat-template.`,
      );
    }
  };
  const chat: Chat = (messages) => {
    const [first, second, ...rest] = messages;
    let text = attempt(messages);
    const shows = (own: string | Error): boolean => typeof own === "string" && own.includes(pythonStrip(first.content));
    if (first.role === "system" && second && !shows(text)) {
      const joined = attempt([{ ...second, content: first.content + second.content }, ...rest]);
      if (typeof text !== "string" || shows(joined)) {
        text = joined;
        reporter.notice(
          `The chat template in ${directory} takes no system message, so the task's description opens the first ` +
            "question. lm-evaluation-harness would lose it, so its score will differ.",
        );
      }
    }
    if (typeof text === "string") return text;
    throw text;
  };
  const turns = ["user", "assistant", "user"].map((role) => ({
    role,
    content: role === "user" ? "?" : ANSWER_END.trim(),
  }));
  chat.turnEnd = /^\s*(<[^\s<>]+>)/.exec(String(attempt(turns)).split(ANSWER_END.trim())[1] ?? "")?.[1];
  return chat;
}
