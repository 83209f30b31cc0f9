// Lets the worker call a framework's own agent, and read a framework's result that the user's function returns.
//
// An adapter exports `title`, `isAgent(value)`, `isResult(value)`, `readResult(result)`, which gives an envelope,
// and `open(agent, file, key)`, where `key` chooses an agent if the adapter's `holdsAgents(value)` is true.
// That gives `startSession(history, isConversation)`; `answer(session, input, files)`, which returns the `envelope`
// and the next `session`; and `interceptTools(intercept)`, which returns the names of the tools that it reached.
import * as aiSdk from "./ai_sdk.mjs";
import { asText } from "./common.mjs";
import * as langGraph from "./langgraph.mjs";
import * as mastra from "./mastra.mjs";
import * as openAiAgents from "./openai_agents.mjs";

const ADAPTERS = [mastra, aiSdk, openAiAgents, langGraph];
const isObject = (value) => typeof value === "object" && value !== null;

export const FRAMEWORKS = ADAPTERS.map((adapter) => adapter.title).join(", ");
export const findAdapter = (value) => isObject(value) && ADAPTERS.find((adapter) => adapter.isAgent(value));

/** Returns the envelope for a framework's result, also one under `output`. Any other value stays as it is. */
export function unwrapResult(value) {
  const read = (result) => isObject(result) && ADAPTERS.find((one) => one.isResult(result))?.readResult(result);
  const envelope = read(value);
  if (envelope) return envelope;
  const inner = read(value?.output);
  return inner ? { ...inner, ...value, output: inner.output } : value;
}

/** A framework's agent. A worker serves one trial at a time, so only that trial's session is kept. */
export class FrameworkAgent {
  #opened;
  #trial;
  /** The session as it is before each turn, by the length of its history, so that a turn can be retried. */
  #sessions = new Map();
  #interceptedTools;

  constructor(opened) {
    this.#opened = opened;
  }

  /** Returns the names of the tools whose runs go through `intercept` from now on. */
  async interceptTools(intercept) {
    return (this.#interceptedTools ??= await this.#opened.interceptTools(intercept));
  }

  /** Returns the envelope of one turn. `history` is null unless the case is a conversation. */
  async answer(input, history, trial) {
    if (trial.id !== this.#trial) this.#sessions.clear();
    this.#trial = trial.id;
    const messageCount = history?.length ?? 0;
    const kept = this.#sessions.get(messageCount);
    const earlier = kept ?? (await this.#startSession(history));
    const { envelope, session } = await this.#opened.answer(earlier, input, kept ? [] : trial.attachments);
    this.#sessions.delete(messageCount - 2);
    this.#sessions.set(messageCount + 2, session);
    return envelope;
  }

  #startSession(history) {
    const messages = (history ?? []).map(({ role, content }) => ({ role, content: asText(content) }));
    return this.#opened.startSession(messages, history !== null);
  }
}
