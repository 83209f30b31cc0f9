// What the adapters share.

export const asText = (value) => (typeof value === "string" ? value : JSON.stringify(value));
export const asDataUrl = (file) => `data:${file.media_type};base64,${file.data}`;
export const isImage = (file) => file.media_type.startsWith("image/");
export const describeError = (error) => asText(error?.message ?? error) || "the tool failed";

/** Returns a tool's result as the JSON that it spells, since some frameworks keep only the text. */
export function parseResult(result) {
  if (typeof result !== "string" || !/^\s*[[{]/.test(result)) return result;
  try {
    return JSON.parse(result);
  } catch {
    return result;
  }
}

/**
 * Returns an envelope's `usage`, which is a lower bound, since a tool may call a model without the framework's
 * knowledge. A framework counts zero for a model that tells it nothing, so that is left out.
 */
export function toUsage(input, output) {
  return input ? { input_tokens: input, output_tokens: output, at_least: true } : undefined;
}

/** Sends each run of the tool, which is `tool[method](args, ...)`, through `intercept`. */
export function interceptMethod(tool, method, name, intercept) {
  const real = tool[method];
  tool[method] = function (args, ...rest) {
    return intercept(name, args, () => real.call(this, args, ...rest));
  };
}

export function refusePause(reason) {
  throw new Error(`the agent paused for ${reason}, so it has no final answer. Name a function that resumes it`);
}

export function refuseStream() {
  throw new TypeError("the answer is not text or JSON: a stream. Return its whole text, or name the agent itself");
}
